"""Budgets, the final and its harder check."""

import itertools

import numpy as np
import pytest

import ktui as api
from ktui.core.problem.recording import Record, Recording
from tests.support import ktui, shared
from tests.toy import ENDLESS, QUICK, exported, rows, write_toy


def synthetic(times_ms, **options):
    records = [Record({"K": k}, time_ms=ms, samples_ms=[ms]) for k, ms in enumerate(times_ms)]
    return api.Problem.from_recording(
        Recording("toy", "", {"K": list(range(len(records)))}, records), **options
    )


def test_the_default_runs_first_and_the_winner_is_reported_from_fresh_samples(tmp_path):
    problem = write_toy(tmp_path, baseline="lambda x: sum(x)", flops="n", edge_shapes=[{"n": 3}])
    study = api.tune(problem, samples=4, final_samples=11)
    frame, winner = study.trials(), study.winners()["winners"][0]
    assert list(frame.columns[:10]) == [
        "trial",
        "id",
        "shape",
        "US",
        "TAG",
        "status",
        "reason",
        "median_ms",
        "p95_ms",
        "samples",
    ]
    assert list(frame.samples) == [4 + 11] * 4 and frame.US[0] == 400
    assert (winner["config"]["US"], winner["samples"], winner["verified"]) == (100, 11, "reference")
    assert winner["gain_over_default"] > 2 and winner["speedup_over_baseline"] > 0
    assert (
        winner["checked_shapes"] == [{"n": 64}, {"n": 3}]
        and "fresh random inputs, 3 times over" in winner["checks"]
    )
    assert study.state.revision.peaks.flops_per_s > 1e8


@pytest.mark.slow
def test_finalists_that_fail_the_harder_check_give_way_to_the_next(tmp_path):
    usual = np.random.default_rng(0).standard_normal(1, dtype=np.float32)[0]
    flaws = f"""
        if (US == 10 && n % 2) y[n - 1] = 0;
        if (US == 20 && fabsf(x[0] - {usual}) > 1e-6) y[0] += 1;
        if (US == 30 && fabsf(x[1]) > 100) y[1] = 100;
    """
    problem = write_toy(
        tmp_path,
        flaws,
        "US * 10",
        space={"US": [10, 20, 30, 60], "TAG": [0]},
        default=None,
        edge_shapes=[{"n": 7}],
    )
    ktui("run", problem, *QUICK, "--stress")
    reasons = {
        row["US"]: row["reason"].rpartition(", on ")[2]
        for row in rows(problem)
        if row["status"] == "wrong"
    }
    assert reasons.keys() == {"10", "20", "30"} and (reasons["10"], reasons["30"]) == (
        "the edge shape n=7",
        "large inputs",
    )
    winner = exported(problem)["winners"][0]
    assert winner["config"]["US"] == 60 and "tiny inputs" in winner["checks"]


def test_identical_binaries_share_their_first_timing(tmp_path):
    study = api.tune(
        write_toy(tmp_path, space={"US": [400], "TAG": [0], "IDLE": [0, 1, 2]}, default=None),
        final_samples=5,
    )
    first, *twins = (candidate.trial for candidate in study.state.revision.trials)
    assert [(twin.same_binary_as, twin.samples_ms) for twin in twins] == [
        (first.id, first.samples_ms)
    ] * 2


@pytest.mark.slow
def test_a_time_budget_keeps_room_for_the_final(tmp_path):
    ktui("run", problem := write_toy(tmp_path, **ENDLESS), "--time", "4s", "--strategy", "random")
    document = exported(problem)
    assert document["stop_reason"] == "time" and document["winners"][0]["final"]


def test_equal_schedules_tie_and_hopeless_ones_get_few_samples(tmp_path):
    study = api.tune(
        synthetic([1.0, 1.0, 1.04, 3.0], noise=0.03), study=tmp_path, strategy="exhaustive"
    )
    winner = study.winners()["winners"][0]
    assert {winner["config"]["K"], *(tie["config"]["K"] for tie in winner["ties"])} == {0, 1}
    assert len(study.state.revision.trials[3].trial.samples_ms) == 3
    assert study.winners()["timing_source"] == "synthetic"


@pytest.mark.parametrize(("drift", "noticed"), [(0.001, True), (0.0, False)])
def test_drift_is_noticed(tmp_path, drift, noticed):
    study = api.tune(
        synthetic([1.0] + [2.0] * 59, noise=0.01, drift=drift),
        study=tmp_path,
        strategy="exhaustive",
    )
    assert any(note.topic == "drift" for note in study.state.notes) == noticed


def test_one_seed_gives_one_sequence_on_a_replay(tmp_path):
    problem = synthetic([1 + abs(k - 40) / 9 + k % 3 for k in range(90)])
    runs = [
        api.tune(problem, study=tmp_path / str(n), trials=20, seed=seed).trials()
        for n, seed in enumerate((1, 1, 2))
    ]
    assert list(runs[0].id) == list(runs[1].id) != list(runs[2].id)


@pytest.mark.parametrize("strategy", ["guided", "de"])
def test_one_trial_and_one_schedule_are_enough(tmp_path, strategy):
    assert (
        len(
            api.tune(
                synthetic([2.0, 1.0]), study=tmp_path / "a", trials=1, strategy=strategy
            ).trials()
        )
        == 1
    )
    assert (
        api.tune(synthetic([2.0]), study=tmp_path / "b", strategy=strategy).winners()["stop_reason"]
        == "exhausted"
    )


def test_a_real_recording_is_replayed_and_labelled(tmp_path):
    recording = shared("data/spaces/convolution_A100.json.gz")
    assert "s recorded" in ktui("run", recording, "--trials", 30).stdout
    assert exported(recording)["timing_source"] == "recorded" and len(rows(recording)) == 30


def test_several_shapes_get_winners_a_best_single_and_a_smallest_set(tmp_path):
    # Schedule TAG is at its best where n / 64 == TAG, and TAG 0 is second best everywhere.
    shapes = [{"n": n + odd, "class": str(n)} for n, odd in itertools.product((64, 128), (0, 1))]
    cost = "TAG == 0 ? 600 : TAG == n / 64 ? 50 : 6000"
    problem = write_toy(
        tmp_path,
        cost=cost,
        space={"US": [400], "TAG": [0, 1, 2, 3]},
        shapes=shapes,
        rules=["TAG < 3 or n > 100"],
    )
    study = api.tune(problem, holdout=0.5, strategy="random", samples=5, final_samples=9, within=20)
    document = study.winners()
    assert [(w["shape"]["n"], w["config"]["TAG"]) for w in document["winners"]] == [
        (64, 1),
        (65, 1),
        (128, 2),
        (129, 2),
    ]
    assert [
        sum(w["held_out"] for w in document["winners"] if w["class"] == c) for c in ("64", "128")
    ] == [1, 1]
    assert document["best_single"]["config"]["TAG"] == 0
    assert sorted(s["config"]["TAG"] for s in document["smallest_set"]["schedules"]) == [1, 2]
    held_out = {shape.key for shape in study.state.revision.problem.shapes if shape.held_out}
    regrets = [document["best_single"]["regret_by_shape"][shape] for shape in held_out]
    assert (
        document["best_single"]["held_out_regret"] == pytest.approx(sum(regrets) / 2)
        and min(regrets) > 0
    )
    assert {c.trial.origin for c in study.state.revision.trials if c.shape in held_out} == {
        "default",
        "cross",
    }
    assert not [
        c
        for c in study.state.revision.trials
        if c.config["TAG"] == 3 and c.shape in ("n=64", "n=65")
    ]


def test_a_problem_built_in_python_reaches_its_runner(tmp_path):
    write_toy(tmp_path)
    size = 32
    problem = api.Problem(
        api.C(tmp_path / "toy.c", "toy"),
        {"US": np.array([100, 900]), "TAG": [0]},
        lambda rng: {"y": api.Output(size), "x": np.ones(size, np.float32), "n": np.int32(size)},
        reference=lambda x: 2 * x,
    )
    assert api.tune(problem, trials=2, final_samples=5).winners()["winners"][0]["config"] == {
        "US": 100,
        "TAG": 0,
    }


@pytest.mark.slow
def test_a_schedule_that_is_wrong_on_another_shape_wins_on_none(tmp_path):
    problem = write_toy(tmp_path, "if (US == 100 && n % 2) y[0] = 9;", shapes=[{"n": 64}, {"n": 7}])
    ktui("run", problem, *QUICK)
    assert [winner["config"]["US"] for winner in exported(problem)["winners"]] == [200, 200]
    assert any(row["reason"].endswith("on the shape n=7") for row in rows(problem))


@pytest.mark.slow
def test_heats_too_large_for_the_memory_limit_blame_no_schedule(tmp_path, monkeypatch):
    monkeypatch.setenv("KTUI_MEMORY_MB", "450")
    # The wait lets the engine see how much memory the runner holds.
    table = (
        "static char table[100 << 20]; if (!table[0]) { memset(table, 1, sizeof table); "
        "usleep(150000); }"
    )
    table += ' __asm__ volatile("" : : "r"(table) : "memory");'
    problem = write_toy(tmp_path, table, space={"US": [2000], "TAG": list(range(6))}, default=None)
    study = api.tune(problem, samples=3, final_samples=9, finalists=2)
    assert (
        list(study.trials().status) == ["ok"] * 6 and study.winners()["winners"][0]["samples"] == 9
    )
