"""docs/formats.md: what is refused for its size or version, and that opening a file runs none of
it.
"""

import gzip
import json
import pickle
import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

import ktui as api
from ktui import C, InputError, Problem
from ktui.bench.loading.problem_source import read_problem
from ktui.cli.main import group
from ktui.core.problem.program import Program
from ktui.devices.source.read_sources import MAX_SOURCE_BYTES, read_source
from ktui.formats import plan_manifest
from ktui.formats.export import export
from ktui.formats.files import MAX_BYTES, MAX_PROBLEM_BYTES
from ktui.search.offline.model_file import load_model
from ktui.storage.event_log import DATABASE, MAX_LOG_BYTES
from tests.analysis.studies import tuned
from tests.formats.t1.test_t1 import VECTOR, t1
from tests.support import ROOT, ktui, read_recording


def read_plan(path):
    return plan_manifest.read_plan(path, None)


def run(*words):
    """In this process, since there are many. Only bad input may stop the command."""
    done = CliRunner().invoke(group, list(map(str, words)))
    assert done.exception is None or isinstance(done.exception, api.InputError), done.exception
    return done.exception


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("runs.csv", MAX_BYTES, read_recording),
        ("problem.T1.json", MAX_BYTES, read_problem),
        ("winners.json", MAX_BYTES, api.load_winners),
        ("model.json", MAX_BYTES, load_model),
        ("plan.json", MAX_BYTES, read_plan),
        ("problem.py", MAX_PROBLEM_BYTES, read_problem),
        ("kernel.c", MAX_SOURCE_BYTES, read_source),
        (DATABASE, MAX_LOG_BYTES, api.Study),
    ],
)
def test_a_file_past_its_limit_is_refused_unread_and_the_manual_has_that_limit(
    tmp_path, name, limit, read
):
    with open(tmp_path / name, "wb") as file:
        file.truncate(limit + 1)
    stated = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
    with pytest.raises(api.InputError, match=f"{stated}.* the limit"):
        read(tmp_path / name)
    assert stated in (ROOT / "docs/formats.md").read_text(encoding="utf-8")


def test_the_limit_holds_for_what_a_file_unpacks_to(tmp_path):
    (tmp_path / "kernel.c").write_bytes(gzip.compress(b" " * 2**20) * 1000)
    with pytest.raises(api.InputError, match="64 MiB"):
        read_source(tmp_path / "kernel.c")


@pytest.mark.parametrize(
    ("format", "read", "version"),
    [
        ("winners", api.load_winners, '"version": 1'),
        ("t4", read_recording, '"version": 1'),
        ("kernel-tuner", read_recording, '"version": 1'),
        ("csv", read_recording, ",1\n"),
        ("model.json", load_model, '"version": 1'),
        ("plan.json", read_plan, '"version": 1'),
    ],
)
def test_what_ktui_writes_has_a_version_and_a_newer_one_is_refused(tmp_path, format, read, version):
    stored = ROOT / "tests/stored/v1" / format
    text = stored.read_text() if stored.exists() else export(tuned().state, format)
    (tmp_path / "file").write_text(text.replace(version, version.replace("1", "2")))
    with pytest.raises(api.InputError, match="format version 2, which needs a newer ktui"):
        read(tmp_path / "file")


@pytest.fixture
def code(tmp_path):
    """An expression that leaves a mark if anything runs it."""
    yield f"__import__('os').mkdir('{tmp_path}/ran')"
    assert not (tmp_path / "ran").exists()


def test_opening_a_t1_file_runs_none_of_it(tmp_path, code):
    (tmp_path / "fill.py").write_text(code)
    hostile = [
        {"values": code},
        {"default": code},
        {"ProblemSize": [code]},
        {"Language": "CUDA", "LocalSize": {"X": code}},
        {"Language": "CUDA", "GridDivX": [code]},
        {"Language": "CUDA", "SharedMemory": code},
        {"Arguments": [VECTOR | {"Size": code}]},
        {"Arguments": [VECTOR | {"FillType": "Generator", "DataSource": code}]},
        {"Arguments": [VECTOR | {"FillType": "Script", "DataSource": "fill.py"}]},
    ]
    for changes in hostile:
        run("space", path := t1(tmp_path, **changes))
        if "default" not in changes:
            with pytest.raises(api.InputError):
                read_problem(path)
    (path := t1(tmp_path)).write_text(path.read_text().replace("STEP < 4", code))
    assert "not allowed" in str(run("space", path))


def test_replaying_a_recording_runs_neither_its_text_nor_the_modules_beside_it(tmp_path, code):
    (folder := tmp_path / "download").mkdir()
    for module in ("numpy", "msgspec", "cloudpickle", "sitecustomize"):
        (folder / f"{module}.py").write_text(code)
    cache = {
        str(at): {code: value, "time": at + 1.0}
        for at, value in enumerate([code, f"$(mkdir {tmp_path}/ran)"])
    }
    (folder / "run.json").write_text(
        json.dumps({"kernel_name": code, "tune_params_keys": [code], "cache": cache})
    )
    ktui("run", folder / "run.json", "--study", tmp_path / "study", "--strategy", "random")
    assert list(api.Study(tmp_path / "study").winners()["winners"][0]["config"].values()) == [code]


def test_reading_a_study_runs_neither_its_problem_nor_its_expressions(tmp_path, code):
    (problem := tmp_path / "problem.py").write_text(code)
    program = Program([api.C("/k.c", "k", ["-wrapper", f"mkdir,{tmp_path}/ran"])], {"/k.c": ""})
    study = tuned(path=str(problem), problem_text=code, flops=code, program=program).save(
        tmp_path / "study"
    )
    for words in (
        ["ls"],
        ["export"],
        ["export", "--format", "header"],
        ["report"],
        ["compare", study],
    ):
        assert run(*words, study) is None
    with closing(sqlite3.connect(study / DATABASE)) as database, database:
        database.execute(
            "UPDATE events SET body = json_set(body, '$.rules', json_array(?)) WHERE position = 2",
            [code],
        )
    assert "not allowed" in str(run("export", study))


def test_loading_a_model_or_winners_runs_none_of_it(tmp_path, code):
    class Payload:
        def __reduce__(self):
            return eval, (code,)

    (tmp_path / "model.pickle").write_bytes(pickle.dumps(Payload(), 0))
    assert "not valid JSON" in str(run("suggest", tmp_path / "model.pickle"))
    stored = shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "v1")
    for name in ("model.json", "winners.json"):
        document = json.loads((stored / name).read_text())
        document.get("spec", document)["rules"] = [code]
        (stored / name).write_text(json.dumps(document))
    assert "not allowed" in str(run("suggest", stored / "model.json", "--shape", "n=64"))
    with pytest.raises(api.InputError, match="not allowed"):
        api.load_winners(stored / "winners.json").config(n=64)


@pytest.mark.parametrize("name", ["shapes", "edge_shapes"])
def test_too_many_shapes_are_refused(name):
    with pytest.raises(
        InputError, match=f"10,001 {name.replace('_', ' ')}, and the limit is 10,000"
    ):
        Problem(
            C("k.c", "k"), {"K": [1]}, lambda rng: {}, **{name: [{"n": n} for n in range(10_001)]}
        )
