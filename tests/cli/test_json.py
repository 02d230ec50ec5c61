"""--json, on a program whose times are made up."""

import json

import pytest

from tests.support import ktui

PROBLEM = """import ktui
command = ktui.Command("sh bench.sh {T}", time=r"t=(\\d+)", passed="OK", sources="bench.sh")
problem = ktui.Problem(command, {"T": [1, 2, 3]})
"""
BENCH = "[ $1 != 3 ] || { echo too wide; exit 1; }; echo t=$(($1 * COST)) OK\n"


@pytest.fixture
def problem(tmp_path):
    (tmp_path / "bench.sh").write_text(BENCH.replace("COST", "10"))
    (tmp_path / "p.py").write_text(PROBLEM)
    return tmp_path / "p.py"


def document(*words, status=0):
    return json.loads(ktui(*words, "--json", status=status).stdout)


@pytest.mark.slow
def test_each_command_prints_one_document(problem):
    ran = document("run", problem)
    assert (ran["best"]["config"], ran["best"]["median_ms"], ran["state"]) == (
        {"T": 1},
        10,
        "finished",
    )
    assert (ran["progress"]["trials"], ran["progress"]["failed"], ran["revision"]["verdict"]) == (
        3,
        1,
        "kept",
    )
    assert [(f["count"], f["config"], f["log"].strip()) for f in ran["failures"]] == [
        (1, {"T": 3}, "too wide")
    ]
    assert [(r["config"], r["median_ms"]) for r in document("try", problem, "T=2")["results"]] == [
        ({"T": 2}, 20)
    ]
    (retimed,) = document("retime", problem, "T == 2")["results"]
    assert (retimed["versus_best"]["verdict"], retimed["versus_best"]["ratio"]) == (
        "slower",
        pytest.approx(2),
    )

    problem.with_name("bench.sh").write_text("echo broken")
    (listed,) = document("ls")
    assert (
        listed["best"]["id"] == ran["best"]["id"] and "source has changed" in listed["warnings"][0]
    )
    assert (listed["study"], listed["problem"]) == (ran["study"], str(problem))
    broken = document("run", problem, status=1)
    assert (broken["best"], broken["revision"]["verdict"], broken["revision"]["regressed"]) == (
        None,
        "failed",
        True,
    )
    assert broken["error"] and broken["failures"][0]["status"] == "wrong"
    assert "T=7" in document("try", problem, "T=7", status=2)["error"]
    assert "no file" in document("run", problem.with_name("q.py"), status=2)["error"]
