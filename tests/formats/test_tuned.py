"""`tuned.json`: what it holds, how it reads, and which files it refuses."""

import codecs
import json

import pytest
from msgspec import structs

import ktui
from ktui.formats.tuned.layout import tuned_kernel
from ktui.formats.tuned.reading import load_kernels, read_tuned
from ktui.formats.tuned.writing import tuned_text
from ktui.formats.winners_reader import LeftKey, Winner, Winners
from tests.support import ROOT

STORED = ROOT / "tests/stored/v1-tuned/tuned.json"
TEXT = STORED.read_text()
WINNER_LINE = next(line for line in TEXT.splitlines() if '"n": 1024' in line)


def test_the_stored_file_reads_and_is_written_again_to_the_byte():
    double, negate = load_kernels(STORED)
    assert double.config(n=1024)["BLOCK"] == 256
    (winner,) = negate.winners
    assert (winner.config["BLOCK"], winner.authors_best["BLOCK"]) == (256, 64)
    assert tuned_text(reversed(read_tuned(STORED))) == TEXT


def test_times_warnings_and_the_order_of_the_search_leave_no_trace():
    def winner(n, median_ms):
        config = {"BLOCK": 64, "num_warps": 4}
        return Winner({"n": n}, config, median_ms, authors_best=config)

    first = Winners(
        [winner(1024, 1.0), winner(96, 2.0)],
        device={"name": "GPU", "uuid": "GPU-1"},
        triton={"kernel": "double", "digest": "code"},
        left_to_triton=[LeftKey({"n": 8}, "3 of 4 configs are untimed")],
        ruled_out=[{"BLOCK": 256}, {"BLOCK": 32}],
    )
    second = structs.replace(
        first,
        winners=[winner(96, 2.5), structs.replace(winner(1024, 0.9), failed_shapes=[{"n": 96}])],
        device={"name": "GPU", "uuid": "GPU-2"},
        left_to_triton=[LeftKey({"n": 8}, "1 of 4 configs is untimed")],
        ruled_out=[{"BLOCK": 32}, {"BLOCK": 256}],
        warnings=["/home/user/app.py has changed."],
    )
    text = tuned_text([tuned_kernel(first)])
    assert text == tuned_text([tuned_kernel(second)])
    (kernel,) = json.loads(text)["kernels"]
    assert [entry["key"]["n"] for entry in kernel["winners"]] == [96, 1024]
    assert kernel["left_to_triton"] == [{"key": {"n": 8}}]


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        json.dumps(json.loads(TEXT), indent="\t", sort_keys=True).encode(),
    ],
    ids=["crlf", "bom", "powershell", "reformatted"],
)
def test_it_reads_the_same_however_it_was_saved(data, tmp_path):
    (tmp_path / "tuned.json").write_bytes(data)
    assert load_kernels(tmp_path / "tuned.json") == load_kernels(STORED)


def with_kernels_twice():
    document = json.loads(TEXT)
    document["kernels"] *= 2
    return json.dumps(document)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace(WINNER_LINE, f"<<<<<<< HEAD\n{WINNER_LINE}"), "line 13.*merge conflict"),
        (TEXT[: len(TEXT) // 2], "not valid JSON"),
        ("", "is empty"),
        ('{"1": {"BLOCK_SIZE_M": 16}}', "not a tuned.json of ktui's"),
        ("[]", "not a tuned.json of ktui's"),
        (TEXT.replace('"version": 1', '"version": 2'), "needs a newer ktui"),
        (TEXT.replace('"fallback"', '"fallbak"'), "damaged.*fallbak"),
        (TEXT.replace('"BLOCK": 256', '"BLOCK": null'), "damaged.*config"),
        (TEXT.replace('"n": 1024', '"n": NaN'), "damaged.*finite"),
        (TEXT.replace('"rtol": 0.001', '"rtol": Infinity'), "damaged.*finite"),
        (TEXT.replace('"double"', '""'), "damaged.*no name"),
        (TEXT.replace('"check":', '"rules": ["BLOCK <"], "check":'), "damaged.*BLOCK <"),
        (TEXT.replace(WINNER_LINE, f"{WINNER_LINE},{WINNER_LINE}"), "two entries for .*n=1024"),
        (with_kernels_twice(), "two entries for double"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_or_foreign_file_is_refused_with_the_cause(text, message, tmp_path):
    path = tmp_path / "tuned.json"
    path.write_text(text)
    for read in (ktui.apply, read_tuned):
        with pytest.raises(ktui.InputError, match=message):
            read(path)


def test_load_winners_says_what_reads_it():
    with pytest.raises(ktui.InputError, match=r"ktui\.apply"):
        ktui.load_winners(STORED)
