"""One build is timed on all the shapes that share it, where the device has time to spare."""

from collections import defaultdict

import pytest

from ktui.client.study import Study
from tests.support import ktui
from tests.toy import edit, write_toy

SLOW_COMPILER = '#!/bin/sh\nsleep 0.3\nexec cc "$@"\n'


@pytest.mark.slow
def test_a_fast_schedule_runs_on_the_shapes_that_share_its_build(tmp_path, monkeypatch):
    compiler = tmp_path / "slow-cc"
    compiler.write_text(SLOW_COMPILER)
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("KTUI_CACHE", str(tmp_path / "cache"))
    problem = write_toy(
        tmp_path,
        then="tag = WIDTH;",
        space={"US": [400], "TAG": list(range(8))},
        shapes=[{"n": 64, "WIDTH": 1}, {"n": 32, "WIDTH": 1}, {"n": 16, "WIDTH": 2}],
    )
    edit(problem, "def args(rng, n)", "def args(rng, n, WIDTH)")
    edit(problem, "flags=", "defines=['US', 'TAG', 'WIDTH'], flags=")
    options = ["--time", "1h", "--samples", 3, "--final-samples", 3, "--finalists", 1]
    ktui("run", problem, "--study", tmp_path / "study", "--strategy", "random", *options)

    revision = Study(tmp_path / "study").state.revision
    shared_by_width = defaultdict(int)
    for candidate in revision.trials:
        if candidate.trial.origin == "cross":
            shared_by_width[revision.fields[candidate.shape]["WIDTH"]] += 1
    assert shared_by_width[1] >= 2 and shared_by_width[2] == 0
