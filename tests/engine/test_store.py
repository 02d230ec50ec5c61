"""Any log that an engine could write reads back as the same state."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from ktui.core import actions as a
from ktui.core import events as e
from ktui.core.device import DeviceInfo
from ktui.core.schedule import schedule_id
from ktui.core.settings import Settings
from ktui.core.shape import Shape
from ktui.core.study import StudyState
from ktui.engine.journal import Journal
from ktui.engine.store import read_events
from ktui.formats.exports import export

VALUES = [1, 2, 2.5, "x", "'; DROP TABLE events; --"]
OPENING = [e.Started(Settings(trials=10)), e.Opened(1, "key", "toy", {"K": VALUES}, [Shape()], DeviceInfo("c", "cpu"))]
configs = st.sampled_from(VALUES).map(lambda value: {"K": value})
samples = st.lists(st.sampled_from([1.0, 2.0]) | st.floats(1e-6, 1e6), min_size=1, max_size=4)
steering = st.one_of(
    st.builds(a.Pin, st.lists(configs), st.booleans()),
    st.builds(a.Exclude, st.lists(configs), st.booleans()),
    st.builds(a.ExcludeRule, st.sampled_from(["K == 1", "K > 1"]), st.booleans()),
    st.builds(a.AddBudget, st.integers(1, 9), st.just(0.0)),
    st.just(a.Undo()),
)
steps = st.lists(steering | st.tuples(configs, samples, st.none() | st.text()), max_size=20)


def event_for(state, step):
    if not isinstance(step, tuple):
        return e.Steered(step)
    config, samples_ms, reason = step
    if state.revision.get("", id := schedule_id(config)):
        return e.Sampled("", {id: samples_ms}, "retime") if reason is None else e.Rejected(id, "", "wrong", reason)
    return (
        e.Trial(id, "", config, samples_ms=samples_ms)
        if reason is None
        else e.Trial(id, "", config, "crash", reason=reason)
    )


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(steps)
def test_the_stored_log_folds_to_the_writers_state(steps):
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(Path(folder))
        journal.record(*OPENING)
        for step in steps:
            journal.record(event_for(journal.state, step))
            best = journal.state.best("")
            assert best is None or (best.ok and not journal.state.is_excluded(best))
        journal.close()
        written, read = journal.state, StudyState(read_events(Path(folder)))
    assert export(read, "csv") == export(written, "csv")
    assert (read.steering, read.budget) == (written.steering, written.budget)
    assert [c.id for c in read.revision.ranking("")] == [c.id for c in written.revision.ranking("")]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(steering), steering.filter(lambda action: action != a.Undo()))
def test_undo_restores_the_steering_before(earlier, last):
    before = StudyState([*OPENING, *map(e.Steered, earlier)])
    after = StudyState([*OPENING, *map(e.Steered, [*earlier, last, a.Undo()])])
    assert (after.steering, after.budget) == (before.steering, before.budget)


def test_rank_is_by_median_then_p95_then_schedule():
    timed = {"x": [1.0, 2.0, 3.0], 2: [1.0, 2.0, 3.0], 2.5: [2.0, 2.0, 2.0], 1: [0.1, 2.1, 2.1]}
    trials = [e.Trial(schedule_id({"K": k}), "", {"K": k}, samples_ms=ms) for k, ms in timed.items()]
    assert [c.config["K"] for c in StudyState(OPENING + trials).leaders("")] == [2.5, 2, "x", 1]
