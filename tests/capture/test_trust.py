"""Who may win a captured kernel's key, and which launches then get the winner."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import ktui
from tests import support

pytestmark = pytest.mark.slow
QUICK = ("--samples=3", "--final-samples=9", "--finalists=3", "--strategy=exhaustive")
PROBLEM = "kernels/double.py"
PROGRAM = ("--", sys.executable, "paced.py")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("programs") / "paced.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")


def tune(*options):
    return support.ktui("-o", "kernels", *QUICK, *options, *PROGRAM, 64).stdout


def applied(*sizes):
    """Each launch's size, block and warps.

    A negative size sets a constexpr that the capture did not see.
    """
    lines = support.ktui("apply", "kernels", *PROGRAM, *sizes).stdout.splitlines()
    assert all(line.endswith("right") for line in lines), lines
    return [tuple(map(int, line.split()[:3])) for line in lines]


def exported():
    return ktui.Study(PROBLEM).winners()


def test_another_tile_is_a_proposal_until_it_is_approved(monkeypatch):
    monkeypatch.setenv("PACE", "{128: 0, 64: 20}.get(BLOCK, 40) + 20 * (num_warps != 4)")
    summary = tune()
    assert "Proposal at" in summary and "passed on:" in summary and "ktui approve" in summary
    [proposal] = exported()["proposals"]
    assert (proposal["knobs"], proposal["config"]["BLOCK"], proposal["final"]) == (
        ["BLOCK"],
        128,
        True,
    )
    assert applied(64) == [(64, 64, 4)]
    assert "BLOCK?" in support.ktui("approve", PROBLEM, "BLOK", status=2).stderr

    assert "BLOCK=128" in support.ktui("approve", PROBLEM, "BLOCK").stdout
    assert applied(64, 65, -64) == [(64, 128, 4), (65, 64, 4), (-64, 64, 4)]
    [kernel] = json.loads(support.ktui("verify", "kernels", "--json", *PROGRAM, 64, 64).stdout)[
        "kernels"
    ]
    assert (kernel["compared"], kernel["mismatches"]) == (2, 0) and kernel["after_ms"] < kernel[
        "before_ms"
    ]

    problem = Path(PROBLEM)
    text = problem.read_text()
    problem.write_text(text.replace("64, 128]", "64]"))
    assert applied(64) == [(64, 64, 4)], "the problem file no longer has it"
    problem.write_text(text)

    support.ktui("undo", PROBLEM)
    assert (exported()["approved"], exported()["winners"][0]["config"]["BLOCK"]) == ([], 64)
    support.ktui("exclude", PROBLEM, "BLOCK == 64")
    assert applied(64, 65) == [(64, 32, 4), (65, 32, 4)]


def test_other_warps_win_unasked_and_so_does_a_value_that_the_user_adds(monkeypatch):
    monkeypatch.setenv("BLOCKS", "64")
    monkeypatch.setenv("PACE", "{256: 0, 64: 20}.get(BLOCK, 40) + 20 * (num_warps != 8)")
    tune()
    assert applied(64, 65, -64) == [(64, 64, 8), (65, 64, 4), (-64, 64, 4)]
    support.ktui("widen", PROBLEM, "BLOCK", 256)
    ktui.Study(PROBLEM).wait()
    assert exported()["winners"][0]["config"]["BLOCK"] == 256


def test_a_key_is_left_to_triton_until_all_the_authors_configs_are_timed(monkeypatch):
    monkeypatch.setenv("BLOCKS", "8 16 32 64")
    assert "has yet to time 2 of the author's 4 configs" in tune("--trials=2")
    assert exported()["winners"] == []
    assert "Left to Triton at n=64" in support.ktui("apply", "kernels", *PROGRAM, 64).stderr


def test_a_majority_outvotes_the_config_that_the_capture_ran(monkeypatch):
    monkeypatch.setenv("BLOCKS", "64 32 16")
    monkeypatch.setenv("WRONG", "64")
    summary = tune("--trials=5")
    assert "The program seems to have a bug" in summary and "BLOCK=64" in summary
    assert [config["BLOCK"] for config in exported()["ruled_out"]] == [64]
    assert {block for _, block, _ in applied(64, 65)} <= {16, 32}


def test_with_no_majority_nobody_is_blamed_and_triton_chooses(monkeypatch):
    monkeypatch.setenv("WRONG", "64")
    summary = tune("--trials=4")
    assert "none has a clear majority" in summary and "wrong" not in summary
    document = exported()
    assert (document["winners"], document["ruled_out"]) == ([], [])
    assert document["left_to_triton"][0]["configs_disagree"]


def test_a_faster_config_may_not_lose_the_repeatability_of_the_authors_best(monkeypatch):
    monkeypatch.setenv("BLOCKS", "64")
    monkeypatch.setenv("PACE", "20 * (BLOCK != 128) + 20 * (num_warps != 4)")
    monkeypatch.setenv("JITTERY", "128")
    tune()
    support.ktui("approve", PROBLEM, "BLOCK")
    document = exported()
    assert document["winners"][0]["config"]["BLOCK"] == 64
    assert any(
        "may not win: its results' bits differ" in warning for warning in document["warnings"]
    )


def test_an_approval_lapses_when_the_kernel_is_edited():
    tune("--trials=2")
    support.ktui("approve", PROBLEM, "BLOCK")
    program = Path("paced.py")
    program.write_text(program.read_text().replace("values = -values", "values = 0 - values"))
    assert "your approval of BLOCK has lapsed" in support.ktui("run", PROBLEM).stderr
    assert exported()["approved"] == []
