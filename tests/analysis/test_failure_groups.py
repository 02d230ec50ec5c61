import random

import pytest

from ktui.analysis.failure_groups import failure_groups
from ktui.core.expression import parse
from ktui.core.study.state import StudyState
from tests.analysis.studies import BEST, KNOBS, Story, bowl, schedules

WIDE = KNOBS | {"BN": [16, 32, 64, 128], "layout": ["nn", "nt", "it's"], "pad": [False, True]}


def failing(rule, **problem):
    return (
        Story(**problem)
        .search(lambda values: "bad" if parse(rule).holds(values) else bowl(values))
        .state
    )


@pytest.mark.parametrize(
    "rule",
    [
        "TN == 16",
        "BM >= 128",
        "BM >= 128 and VEC == 4",
        "BM * BN >= 8192",
        "TN % VEC != 0",
        "BM in [16, 128]",
        'layout == "it\'s" and pad == True',
        "BM == 256 and TN <= 4 and layout == 'nt'",
    ],
)
def test_finds_the_rule_behind_the_failures(rule):
    knobs = WIDE | {"TN": [2, 4, 6, 8, 16], "VEC": [1, 2, 3, 4]} if "%" in rule else WIDE
    [group] = failure_groups(failing(rule, knobs=knobs), sample=5000)
    assert group.pattern == rule


@pytest.mark.parametrize("rule", ["A != B", "A > B", "A <= B"])
def test_finds_a_relation_between_two_knobs_in_sixteen_trials(rule):
    knobs = {"A": [1, 2, 3, 4], "B": [1, 2, 3, 4]}
    story = Story(knobs=knobs, default=None)
    story.search(lambda values: "bad" if parse(rule).holds(values) else 1.0, schedules(knobs))
    assert failure_groups(story.state)[0].pattern == rule


def test_a_sample_finds_it_too():
    assert (
        failure_groups(failing("BM >= 128 and VEC == 4", knobs=WIDE), sample=100)[0].pattern
        == "BM >= 128 and VEC == 4"
    )


def test_a_pattern_can_use_the_shape_but_never_bars_a_whole_shape():
    shapes = [{"N": 64}, {"N": 100}]
    assert (
        failure_groups(failing("N == 100 and VEC == 4", shapes=shapes))[0].pattern
        == "VEC == 4 and N == 100"
    )
    assert failure_groups(failing("N == 100", shapes=shapes))[0].pattern is None


def test_random_failures_are_hardly_ever_given_a_pattern():
    claims = 0
    for seed in range(150):
        configs = schedules(WIDE, seed)[: random.Random(seed).choice([15, 40, 120])]
        unlucky = configs[: 3 + seed % 4]
        story = Story(knobs=WIDE).search(
            lambda v, bad=unlucky: "bad" if {k: v[k] for k in WIDE} in bad else 1.0, configs
        )
        claims += failure_groups(story.state)[0].pattern is not None
    assert claims <= 3


def test_thin_evidence_makes_no_pattern():
    configs = [c for c in schedules() if c["TN"] == 16][:3] + [
        c for c in schedules() if c["TN"] != 16
    ][:2]
    story = Story().search(lambda c: "bad" if c["TN"] == 16 else 1.0, configs)
    assert failure_groups(story.state)[0].pattern is None


@pytest.mark.parametrize(("stray_ms", "pattern"), [(9.0, "TN == 16"), (0.1, None)])
def test_a_slow_survivor_is_tolerated_and_a_leader_is_not(stray_ms, pattern):
    stray = BEST | {"TN": 16, "BN": 32}

    def time(values):
        return (
            bowl(values)
            if values["TN"] != 16
            else stray_ms
            if stray.items() <= values.items()
            else "bad"
        )

    assert (
        failure_groups(Story(knobs=KNOBS | {"BN": [16, 32, 64]}).search(time).state)[0].pattern
        == pattern
    )


def test_reasons_that_differ_in_numbers_make_one_group():
    story = Story().search(
        lambda c: f"{c['BM']} values off" if c["VEC"] == 4 else "hung" if c["BM"] == 16 else 1.0
    )
    assert [(g.cause, len(g.members)) for g in failure_groups(story.state)] == [
        ("64 values off", 20),
        ("hung", 8),
    ]
    assert failure_groups(StudyState()) == []
