import shlex

import pytest

from ktui.analysis.advice import advise
from ktui.analysis.roofline import roofline
from ktui.cli.main import group
from ktui.client.validate_action import validate_action
from ktui.core.device_info import Peaks
from ktui.core.problem.kernel import Cuda
from ktui.core.problem.program import Program
from ktui.core.study import actions as a
from ktui.core.study.events import Calibrated, Steered
from ktui.core.study.state import StudyState
from tests.analysis.studies import BEST, KNOBS, SHAPE, Story, bowl, device, schedules, tuned

FASTEST_FIRST = sorted(schedules(), key=bowl)


def gaining(ratio):
    return Story().search(lambda c: bowl(c, depth=(ratio - 1) / 5)).finish(reason="exhausted")


def edited(times):
    story = tuned()
    for _ in range(times - 1):
        story.revise().search(configs=[BEST]).finish().judge("tied", 1.0)
    return story.revise().search(lambda _: "broken", [BEST])


def at_share(share, **work):
    """The best takes 1 ms, and the peaks are 1e12 of each."""
    return tuned(**work or {"flops": f"{share} * 1e9", "bytes": "N"}).add(
        Calibrated(Peaks(1e12, 1e12, "made up"))
    )


def with_metrics(gpu_bytes=80e9, **metrics):
    return Story(device=device(memory_bytes=int(gpu_bytes))).search(metrics=metrics).finish()


def larger_is_faster(**problem):
    return tuned(lambda c: bowl(c | {"BM": 64}) * 256 / c["BM"], **problem)


def with_block(threads):
    return larger_is_faster(program=Program([Cuda("k.cu", "k", block=threads)]))


def with_knob(cost):
    return tuned(lambda c: bowl(c) * (1 + cost * c["X"]), knobs=KNOBS | {"X": [0, 1]}, default=None)


FIRES_AND_NOT = [
    ("empty", Story, tuned),
    (
        "failures",
        *(lambda b=b: tuned(lambda c: "bad" if c["BM"] >= b else bowl(c)) for b in (64, 128)),
    ),
    ("small_gain", lambda: gaining(1.08), lambda: gaining(1.12)),
    ("fair_gain", lambda: gaining(1.12), lambda: gaining(1.08)),
    ("fair_gain", lambda: gaining(1.48), lambda: gaining(1.52)),
    ("large_gain", lambda: gaining(1.52), lambda: gaining(1.48)),
    ("plateau", lambda: edited(5), lambda: edited(4)),
    (
        "plateau",
        lambda: edited(5),
        lambda: edited(5).revise().search().finish().judge("faster", 0.8),
    ),
    (
        "converged",
        lambda: Story().search(configs=FASTEST_FIRST),
        lambda: Story().search(configs=FASTEST_FIRST[::-1]),
    ),
    (
        "improving",
        *(
            lambda r=r: Story().search(configs=FASTEST_FIRST[::-1]).finish(reason=r)
            for r in ("time", "exhausted")
        ),
    ),
    ("roofline", lambda: at_share(0.93), lambda: at_share(0.87)),
    ("roofline", lambda: at_share(0, flops="N", bytes="0.95e9"), lambda: at_share(3)),
    ("above_roofline", lambda: at_share(3), lambda: at_share(1.05)),
    ("memory", lambda: with_metrics(memory_bytes=11e9), lambda: with_metrics(memory_bytes=9e9)),
    (
        "memory",
        lambda: with_metrics(8e9, memory_bytes=7e9),
        lambda: with_metrics(8e9, memory_bytes=6e9),
    ),
    ("edge", larger_is_faster, tuned),
    ("edge", larger_is_faster, lambda: larger_is_faster(rules=["BM <= 256"])),
    ("edge", larger_is_faster, lambda: larger_is_faster().add(Steered(a.ExcludeRule("BM > 256")))),
    ("edge", larger_is_faster, lambda: larger_is_faster(knobs=KNOBS | {"BM": [16, 32, 64]})),
    ("edge", lambda: with_block("BM * 2"), lambda: with_block("BM * 4")),
    (
        "edge",
        lambda: tuned(lambda c: bowl(c) * c["TN"]),
        lambda: tuned(lambda c: bowl(c) * c["VEC"]),
    ),
    (
        "edge",
        larger_is_faster,
        lambda: tuned(lambda c: 0.9 if c == BEST | {"BM": 256, "N": 64} else bowl(c)),
    ),
    ("idle_knob", lambda: with_knob(0), lambda: with_knob(0.05)),
    ("idle_knob", lambda: with_knob(0), lambda: with_knob(0).add(Steered(a.Hold("X", [0])))),
    ("spills", lambda: with_metrics(spill_bytes=48), lambda: with_metrics(spill_bytes=0)),
    ("occupancy", lambda: with_metrics(occupancy=0.125), lambda: with_metrics(occupancy=0.5)),
    ("noise", lambda: Story().search(scatter=0.2), lambda: Story().search(scatter=0.01)),
]


def advice_on(story, topic, study="STUDY"):
    return next((item for item in advise(story.state, SHAPE, study) if item.topic == topic), None)


@pytest.mark.parametrize(
    ("topic", "fires", "quiet"), FIRES_AND_NOT, ids=[case[0] for case in FIRES_AND_NOT]
)
def test_advice_fires_on_its_evidence_alone(topic, fires, quiet, tmp_path):
    story = fires()
    item = advice_on(story, topic, str(story.save(tmp_path / "a study")))
    assert item and item.evidence and not advice_on(quiet(), topic)
    if item.action:
        assert type(validate_action(story.state, item.action)) is type(item.action)
    if item.command:
        _, name, *words = shlex.split(item.command)
        assert group.get_command(None, name).make_context(name, words).params


def test_actions_do_what_the_text_says():
    broken = tuned(lambda c: "bad" if c["BM"] >= 64 else bowl(c))
    assert advice_on(broken, "failures").action == a.ExcludeRule("BM >= 64")
    assert advice_on(broken.add(Steered(a.ExcludeRule("BM >= 64"))), "failures").action is None
    assert advice_on(larger_is_faster(), "edge").action == a.Widen("BM", [512])
    assert advice_on(Story().search(configs=FASTEST_FIRST), "converged").action == a.Finish()
    assert advice_on(Story().search(configs=FASTEST_FIRST).finish(), "converged").action is None
    gains = [
        advice_on(Story().search().finish(baseline_ms=ms), "large_gain").text for ms in (0.5, 2.0)
    ]
    assert "baseline is still 2.00x as fast" in gains[0] and "baseline" not in gains[1]
    before, after = (
        advice_on(story, "large_gain") for story in (Story().search(), Story().search().finish())
    )
    assert "Export" not in before.text and before.command is None and "export" in after.command
    assert advise(StudyState(), "")[0].topic == "empty"


def test_a_point_is_made_once():
    story = Story(flops="0.95e9", bytes="N").search(configs=FASTEST_FIRST)
    assert advice_on(story, "converged")
    story.add(Calibrated(Peaks(1e12, 1e12, "made up")))
    assert advice_on(story, "roofline") and not advice_on(story, "converged")


def test_advice_on_failures_speaks_of_its_own_shape():
    story = tuned(
        lambda c: {64: "too small", 128: "too large"}.get(c["N"]), shapes=[{"N": 128}, {"N": 64}]
    )
    assert advice_on(story, "failures").evidence == "60 of 60 trials failed; 60 like: too small"


@pytest.mark.parametrize(
    ("moved", "bound", "share"), [("1e8", "compute", 0.5), ("8e8", "memory", 0.8)]
)
def test_roofline_takes_the_lower_roof(moved, bound, share):
    state = at_share(0, flops="5e8", bytes=moved).state
    roof = roofline(state, state.best(SHAPE))
    assert (roof.bound, roof.share_of_peak, roof.flops_per_s) == (
        bound,
        pytest.approx(share, 0.01),
        pytest.approx(5e11, 0.01),
    )


def test_roofline_claims_no_more_than_it_knows():
    state = Story(flops="2e9").search().finish(baseline_ms=3.0).state
    assert roofline(state, state.best(SHAPE)).describe() == "2 TFLOP/s, 3.00x the baseline's speed"
    for state in (tuned().state, tuned(flops="1 / (N - 64)").state):
        assert roofline(state, state.best(SHAPE)) is None
