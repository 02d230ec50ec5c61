"""For each knob value, the share of its schedules that are in one group of failures."""

import itertools
from collections import Counter
from collections.abc import Sequence

from ktui.core.schedule import Value
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Pruned
from ktui.core.study.state import StudyState
from ktui.ui.text import Line, cells_in, fit, flow
from ktui.ui.widgets.charts import gauge

ValueCounts = dict[str, Counter[Value]]
"""By knob, how many schedules have each value."""
MOST_VALUES = 12
SHORT_GAUGE = 6
FRACTION_WIDTH = 9


def count_values(state: StudyState, outcomes: Sequence[Candidate | Pruned]) -> ValueCounts:
    counts = {}
    for knob, values in state.revision.values.items():
        found = Counter(outcome.config.get(knob) for outcome in outcomes)
        counts[knob] = Counter({value: found[value] for value in values if found[value]})
    return counts


def all_value_counts(state: StudyState) -> ValueCounts:
    """The knob values of all schedules that were tried or pruned."""
    return count_values(state, [*state.revision.trials, *state.revision.pruned.values()])


def share_lines(in_group: ValueCounts, in_all: ValueCounts, width: int, height: int) -> list[Line]:
    """A gauge for each value, under its knob's name. They share lines where room is short."""
    knobs = {knob: counts for knob, counts in in_all.items() if len(counts) > 1}
    tall_height = sum(min(len(counts), MOST_VALUES) + 1 for counts in knobs.values())
    gauge_width = width // 2 if tall_height <= height else SHORT_GAUGE
    lines: list[Line] = []
    for knob, counts in knobs.items():
        gauges = _gauges(in_group.get(knob, Counter()), counts, gauge_width)
        lines += [[(knob, "title")], *flow(width, gauges, "")]
    return lines


def _gauges(in_group: Counter[Value], in_all: Counter[Value], gauge_width: int) -> list[Line]:
    label_width = min(max(5, *(cells_in(str(value)) for value in in_all)), 12)
    gauges: list[Line] = []
    for value, count in itertools.islice(in_all.items(), MOST_VALUES):
        share = in_group[value] / count
        label = f"{fit(str(value), label_width, '>')} "
        fraction = f" {in_group[value]:,}/{count:,}".ljust(FRACTION_WIDTH)
        role = "text" if share else "dim"
        gauges.append([(label, role), *gauge(share, gauge_width, "bad"), (fraction, role)])
    return gauges
