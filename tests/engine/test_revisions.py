"""A result is never reused under conditions that it was not measured in, and always reused under
those it was.
"""

import os
import shutil

import numpy as np
import pytest

import ktui as api
from ktui.core.study.results import gain_over_revision
from ktui.core.study.revision_verdict import best_revision, better_revision_warning, verdict
from tests.support import ktui, wait_for
from tests.toy import QUICK, edit, exported, fresh, write_toy

ONE = {"space": {"US": [400], "TAG": [0]}}


def tune(problem, **options):
    quick = {"strategy": "exhaustive", "samples": 3, "final_samples": 5}
    return api.tune(problem, study=problem.parent.parent / "study", **quick | options).state


@pytest.mark.slow
def test_every_change_that_matters_starts_a_revision(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    problem = write_toy(folder, **ONE)
    np.save(folder / "offset.npy", np.float32(0))
    edit(
        problem, "dtype=np.float32)", f"dtype=np.float32) + np.load({str(folder / 'offset.npy')!r})"
    )
    changes = {
        "source": lambda: edit(folder / "scale.h", "2", "2.0f"),
        "flags": lambda: edit(problem, "-O1", "-O2"),
        "compiler": lambda: monkeypatch.setenv("CC", "cc -fno-common"),
        "arguments": lambda: edit(problem, "standard_normal", "random"),
        "reference": lambda: edit(problem, "2 * x", "x + x"),
        "tolerance": lambda: edit(problem, "args=args", "args=args, rtol=1e-3"),
        "environment variables": lambda: monkeypatch.setenv("OMP_NUM_THREADS", "3"),
        "files that were read": lambda: np.save(folder / "offset.npy", np.float32(1)),
    }
    tune(problem)
    for number, (what, change) in enumerate(changes.items(), 2):
        change()
        state = tune(problem)
        assert state.revision.number == number and len(state.revision.trials) == 1
        assert state.notes[-1].text == f"Changed: {what}; starting revision {number}."
        assert (state.revision.judged is None) == (what == "environment variables")
    assert exported(tmp_path / "study")["environment"]["OMP_NUM_THREADS"] == "3"


@pytest.mark.slow
def test_results_outlive_new_values_comments_a_move_and_an_undone_edit(tmp_path):
    problem = write_toy(tmp_path / "old", space={"US": [200, 400], "TAG": [0]})
    first = [c.trial for c in tune(problem).revision.trials]
    edit(problem, "[200, 400]", "[100, 200, 400]")
    edit(problem, "def args", "# A comment.\n\ndef args")
    problem = shutil.move(tmp_path / "old", tmp_path / "new") / "toy.py"
    state = tune(problem)
    assert [c.trial for c in state.revision.trials[:2]] == first and state.best("n=64").config[
        "US"
    ] == 100

    edit(problem, "[100, 200, 400]", "[200, 400]")
    assert tune(problem).best("n=64").config["US"] == 200
    edit(problem, "-O1", "-O2")
    assert tune(problem).revision.number == 2
    edit(problem, "-O2", "-O1")
    state = tune(problem)
    assert (state.revision.number, len(state.revision.trials)) == (1, 3)


@pytest.mark.slow
def test_the_edit_loop_keeps_a_faster_edit_reverts_a_slower_and_survives_a_broken_one(tmp_path):
    problem = write_toy(
        tmp_path / "project", cost="US * 4", space={"US": [100, 200, 400], "TAG": [0]}
    )
    source = problem.with_suffix(".c")
    tune(problem)
    edit(source, "US * 4", "US * 1")
    state = tune(problem)
    assert [c.trial.origin for c in state.revision.trials[:2]] == ["default", "revision"]
    assert (
        state.revision.judged.interleaved and state.revision.judged.comparisons["n=64"].ratio < 0.5
    )
    edit(source, "US * 1", "US * 2")
    assert tune(problem).revision.judged.against == 2
    edit(source, "US * 2", "US *")
    with pytest.raises(api.KtuiError, match="compile_error"):
        tune(problem)
    study = api.Study(tmp_path / "study")
    assert [verdict(r) for r in study.state.revisions.values()] == [
        "kept",
        "kept",
        "reverted",
        "failed",
    ]
    assert "--revision 2" in ktui("export", study.folder, status=1).stderr
    assert exported(study.folder, "--revision", 2)["winners"][0]["config"]["US"] == 100
    assert better_revision_warning(study.state.at_revision(1)).startswith(
        "Revision 2 is faster at n=64."
    )
    assert not better_revision_warning(study.state.at_revision(2))


def test_an_edit_during_a_search_does_not_reach_it(running, tmp_path):
    (tmp_path / "scale.h").write_text("#define SCALE 3\n")
    os.unlink(tmp_path / "toy.c")
    count = fresh(running).revision.trial_count
    wait_for(lambda: fresh(running).revision.trial_count > count + 6)
    assert all(candidate.ok for candidate in running.state.revision.trials)


@pytest.mark.slow
def test_an_old_winner_whose_arguments_are_gone_is_judged_by_its_stored_samples(tmp_path):
    problem = write_toy(tmp_path / "project", **ONE)
    edit(problem, 'flags=["-O1"]', 'flags=["-O1"], args=["y", "x", "n"]')
    tune(problem)
    edit(problem, '"x", "n"]', '"x", "count"]')
    edit(problem, '"n": np.int32', '"count": np.int32')
    assert not tune(problem).revision.judged.interleaved


@pytest.mark.slow
def test_remembered_priors_and_shapes_can_be_left_behind(tmp_path):
    problem = write_toy(tmp_path / "project", **ONE)
    tune(problem, shape="n=8")
    prior = shutil.copytree(tmp_path / "study", tmp_path / "prior")
    state = tune(problem, prior=prior)
    assert state.shapes == ["n=8"] and "--shape file" in state.notes[-1].text
    shutil.rmtree(prior)
    state = tune(problem, shape="file")
    assert state.shapes == ["n=64"] and "without its priors" in state.notes[-1].text


@pytest.mark.slow
def test_a_gain_that_comes_with_another_winner_is_not_put_down_to_the_edit(tmp_path):
    problem = write_toy(tmp_path, cost="US * 5", space={"US": [400, 100], "TAG": [0]})
    ktui("run", problem, *QUICK, "--trials", 1)
    edit(tmp_path / "scale.h", "2", "2.0f")
    assert "may be the search's" in ktui("run", problem, "--trials", 2).stdout


@pytest.mark.slow
def test_a_file_that_the_flags_name_belongs_to_the_revision_and_to_the_cached_build(tmp_path):
    problem = write_toy(
        folder := tmp_path / "project", "extern float gain; if (US < 400) y[0] *= gain;"
    )
    edit(problem, '"-O1"', f'"-O1", {str(folder / "gain.c")!r}')
    (folder / "gain.c").write_text('#include "gain.h"\nfloat gain = GAIN;')
    (folder / "gain.h").write_text("#define GAIN 1")
    assert tune(problem).best("n=64").config["US"] == 100
    edit(folder / "gain.h", "1", "5")
    state = tune(problem)
    assert (state.revision.number, state.best("n=64").config["US"]) == (2, 400)
    assert any(note.text.startswith("Changed: linked files") for note in state.notes)


@pytest.mark.slow
def test_an_edit_that_slows_one_shape_is_not_kept_and_the_export_says_so(tmp_path):
    problem = write_toy(
        folder := tmp_path / "project", cost="1000", shapes=[{"n": n} for n in (8, 16, 32)], **ONE
    )
    tune(problem, shape_policy="first")
    assert exported(tmp_path / "study")["warnings"] == []
    edit(folder / "toy.c", "(1000)", "(n == 16 ? 9000 : 200)")
    assert (
        "The source has changed since these results (toy.c)"
        in exported(tmp_path / "study")["warnings"][0]
    )
    assert verdict(tune(problem, shape_policy="first").revision) == "reverted"
    [warning] = exported(tmp_path / "study")["warnings"]
    assert warning.startswith("Revision 1 is faster at n=16. `--revision 1`")


@pytest.mark.parametrize(
    ("flaw", "stricter", "reason"),
    [
        ("y[0] *= 1.01f;", "rtol=1e-5", "1 of 64"),
        ("if (n % 2) y[0] = 0;", "rtol=0.1, edge_shapes=[{'n': 7}]", "n=7"),
    ],
)
@pytest.mark.slow
def test_a_slower_correction_is_kept_where_the_earlier_winner_fails_its_check(
    tmp_path, flaw, stricter, reason
):
    problem = write_toy(tmp_path / "project", flaw, cost="US * 1", rtol=0.1, **ONE)
    tune(problem)
    edit(problem.with_suffix(".c"), flaw, "end += 3000;")
    edit(problem, "rtol=0.1", stricter)
    state = tune(problem)
    assert verdict(state.revision) == "kept" and reason in state.revision.judged.outdated
    assert best_revision(state).number == 2 and not better_revision_warning(state)


@pytest.mark.slow
def test_a_stricter_check_of_the_same_kernel_is_no_regression(tmp_path):
    space = {"US": [400, 4000], "TAG": [0]}
    problem = write_toy(
        tmp_path / "project", "if (US == 400) y[0] *= 1.01f;", space=space, rtol=0.1
    )
    assert tune(problem).best("n=64").config["US"] == 400
    edit(problem, "rtol=0.1", "rtol=1e-5")
    state = tune(problem)
    assert verdict(state.revision) == "kept" and "same kernel" in state.revision.judged.outdated
    assert state.best("n=64").config["US"] == 4000 and gain_over_revision(state, "n=64") is None
    assert [best_revision(state.at_revision(number)).number for number in (1, 2)] == [1, 2]


@pytest.mark.slow
def test_a_shape_that_the_best_revision_skipped_is_judged_against_one_that_has_it(tmp_path):
    problem = write_toy(
        folder := tmp_path / "project", cost="2000", shapes=[{"n": 8}, {"n": 16}], **ONE
    )
    tune(problem)
    edit(folder / "toy.c", "(2000)", "(n == 16 ? 9000 : 700)")
    assert verdict(tune(problem, shape="n=8").revision) == "kept"
    edit(folder / "toy.c", ": 700", ": 100")
    state = tune(problem, shape="file")
    assert verdict(state.revision) == "reverted"
    assert better_revision_warning(state).startswith("Revision 1 is faster at n=16")


def test_stored_times_on_other_inputs_are_no_evidence(tmp_path):
    (problem := tmp_path / "project/p.py").parent.mkdir()
    problem.write_text(
        "import ktui, numpy as np\ndef kernel(y, x, V): y[:] = 2 * x\n"
        "def args(rng): return {'y': ktui.Output(9000, float), 'x': rng.random(9000)}\n"
        "problem = ktui.Problem(ktui.Python(kernel), {'V': [0]}, args, reference=lambda x: 2 * x)"
    )
    tune(problem)
    edit(problem, "9000", "90")
    edit(problem, "= 2 * x", "= x + x")
    assert "timed on other inputs" in tune(problem).revision.judged.outdated
