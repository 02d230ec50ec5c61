"""Builds that are deferred, a replay's virtual clock and single samples, and a search that ends by
itself.
"""

import itertools
import json
import math
import shutil

import pytest

from ktui.client.study import Study
from ktui.core.study.events import Deferred
from ktui.storage.event_log import read_events
from tests.support import ktui
from tests.toy import exported, rows, write_toy

SIZES = [8, 16, 32, 64, 128, 256]


def write_table(folder, build_ms=lambda *_: 1000):
    lines = ["BM,BN,BK,TM,time_ms,compile_ms"]
    for knobs in itertools.product(SIZES, repeat=4):
        time_ms = 1 + 0.3 * sum(
            abs(math.log2(value / best))
            for value, best in zip(knobs, (64, 32, 16, 64), strict=True)
        )
        lines.append(",".join(map(str, (*knobs, time_ms, build_ms(*knobs)))))
    (folder / "table.csv").write_text("\n".join(lines))
    return folder / "table.csv"


def tried(study):
    return [candidate.config for candidate in Study(study).state.revision.trials]


@pytest.mark.slow
def test_a_compiler_that_takes_far_too_long_is_ended_and_its_schedule_is_built_later(
    tmp_path, monkeypatch
):
    log, compiler = tmp_path / "calls", tmp_path / "cc"
    hangs_once = (
        f'[ "$(wc -l < "{log}")" -ge 24 ] && mkdir "{tmp_path}/hung" 2>/dev/null && sleep 600'
    )
    compiler.write_text(
        f'#!/bin/sh\necho >> "{log}"\n{hangs_once}\nexec {shutil.which("cc")} "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    problem, study = (
        write_toy(tmp_path, space={"US": [100, 200, 400], "TAG": list(range(12))}),
        tmp_path / "study",
    )
    ktui("run", problem, "--study", study, "--samples", 3, "--final-samples", 5, "--finalists", 2)
    revision = Study(study).state.revision
    assert (tmp_path / "hung").exists() and revision.deferred_builds and not revision.still_deferred
    assert len(revision.trials) == revision.statuses["ok"] == 36
    assert all(candidate.trial.build_s > 0 for candidate in revision.trials)


@pytest.mark.slow
def test_a_virtual_clock_is_charged_the_recorded_costs_and_ends_the_search(tmp_path):
    table = write_table(
        tmp_path,
        lambda m, n, k, j: 90_000 if (m // 8 + n // 8 + k // 8 + j // 8) % 5 == 0 else 1000,
    )
    for name in ("study", "again"):
        printed = ktui(
            "run", table, "--study", tmp_path / name, "--virtual-clock", "--time", "5m"
        ).stdout
    state, events = Study(tmp_path / "study").state, list(read_events(tmp_path / "study"))
    deferred = [event.build_s for event in events if isinstance(event, Deferred)]
    charged = sum(deferred) + sum(c.trial.build_s + c.trial.run_s for c in state.revision.trials)
    assert state.stopped.reason == "time" and 255 <= charged == pytest.approx(
        state.revision.elapsed_s, abs=0.01
    )
    assert (
        deferred
        and "deferred" in printed
        and state.revision.statuses["ok"] == len(state.revision.trials)
    )
    assert tried(tmp_path / "study") == tried(tmp_path / "again")


def test_a_virtual_clock_is_refused_for_a_real_kernel(tmp_path):
    assert "recording" in ktui("run", write_toy(tmp_path), "--virtual-clock", status=2).stderr


@pytest.mark.slow
def test_until_settled_ends_early_on_the_best_and_extend_goes_on(tmp_path):
    table, study = write_table(tmp_path), tmp_path / "study"
    printed = ktui("run", table, "--study", study, "--until-settled").stdout
    document, count = exported(study), len(tried(study))
    assert (
        document["stop_reason"] == "settled"
        and document["winners"][0]["median_ms"] == 1
        and 20 < count < 150
    )
    assert "the search has settled" in printed and "More gain unlikely" in printed
    ktui("extend", study, "--trials", 3)
    Study(study).wait()
    assert len(tried(study)) == count + 3
    assert "--no-until-settled" in ktui("run", study, "--strategy", "random", status=2).stderr


def test_one_recorded_time_stays_one_sample_and_has_no_interval(tmp_path):
    (table := tmp_path / "table.csv").write_text("TILE,time_ms\n8,3.0\n16,1.5\n32,1.6\n")
    printed = ktui("run", table, "--study", study := tmp_path / "study").stdout
    (winner,) = exported(study)["winners"]
    assert (winner["config"], winner["samples"], winner["interval_ms"]) == ({"TILE": 16}, 1, None)
    assert "one sample" in printed and "interval" not in printed and not winner["too_close_to_call"]
    assert {row["samples"] for row in rows(study)} == {"1"}
    ktui("report", study, "-o", tmp_path / "report")
    assert '"interval_ms": null' in json.dumps(
        json.loads((tmp_path / "report" / "report.json").read_text())
    )
