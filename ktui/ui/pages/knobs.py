"""The knobs page: the cost of every value, one knob's values in detail, and a map of two knobs."""

from textual.app import ComposeResult
from textual.containers import Horizontal

from ktui.analysis.subsample import thin
from ktui.analysis.value_costs import Cost, KnobCosts, knob_costs, pair_costs
from ktui.core.formatting import duration
from ktui.core.schedule import Value
from ktui.core.study.state import StudyState
from ktui.ui.model.session import Session
from ktui.ui.pages.base import ListPage
from ktui.ui.text import BLANK, Line, Span, cells_in, fit, notice, width_of
from ktui.ui.widgets.charts import PLOTTED, Series, bar, sample_histograms
from ktui.ui.widgets.grid import grid
from ktui.ui.widgets.heat_map import UNTRIED, WIDEST_LABEL, MapAxis, around, cost_span, heat_map
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.row_list import ListRow, RowList

RATIO_WIDTH = len("failed")
MOST_VALUES_SIZED = 64
ROOM_FOR_IDS = 60
ROOM_FOR_LEGEND = 46


def times_by_value(state: StudyState, shape: str, knob: str) -> dict[Value, list[float]]:
    """The times of an even sample of the passing schedules, by their value of a knob."""
    times: dict[Value, list[float]] = {}
    for candidate in thin(state.revision.ranking(shape), 4 * PLOTTED):
        times.setdefault(candidate.config.get(knob, ""), []).append(candidate.median_ms)
    return times


class Knobs(ListPage[KnobCosts]):
    hints = (
        ("down", "knob"),
        ("right", "the map's other knob"),
        "hold",
        "widen",
        "exclude_rule",
        "back",
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._across = ""
        # The cursor covers the name alone, so that the cells keep their colours.
        self._list = RowList(self, self._rows, tinted=1)
        self._costs = Panel(self._frame, self._list, id="costs", classes="framed flush")
        self._map = Panel(self._map_card, classes="framed")
        self._details = Horizontal(Panel(self._values_card, classes="framed"), self._map)

    def compose(self) -> ComposeResult:
        yield self._costs
        yield self._details

    def catch_up(self) -> None:
        knobs = self.session.analyses.get(knob_costs, self.session.shape)
        self.set_items(knobs if self.session.best else None, lambda entry: entry.knob)
        self.set_class(not self.items, "-empty")
        self._costs.styles.height = len(self.items) + 2 if self.items else "1fr"
        self._map.display = len(self.items) > 1

    @property
    def knob(self) -> str:
        return self.selected.knob if self.selected else ""

    def _best_value(self, knob: str) -> Value | None:
        return self.session.best.config.get(knob) if self.session.best else None

    def _in_sight(self, entry: KnobCosts, count: int) -> list[Value]:
        """`count` of a knob's values, around the best schedule's."""
        values = list(entry.costs)
        best = self._best_value(entry.knob)
        return around(values, values.index(best) if best in values else 0, count)

    def _frame(self, width: int, height: int) -> Card:
        title = "Cost of each value"
        if not self.items:
            text = "" if self.session.best else self.session.why_no_best
            return Card(notice(text, width, height), title)
        foot = [(f"{self.index + 1} of {len(self.items)}", "dim")]
        if self.items[0].importance is not None:
            foot.append((" · bars: each knob's share of the variation in time", "dim"))
        return Card((), title, "the fastest schedule that has it, over the best", foot)

    def _rows(self, width: int) -> list[ListRow]:
        longest_name = max((cells_in(entry.knob) for entry in self.items), default=0)
        name_width = min(longest_name, width // 4)
        longest_value = 1
        for entry in self.items:
            for value in self._in_sight(entry, MOST_VALUES_SIZED):
                longest_value = max(longest_value, cells_in(str(value)))
        value_width = min(longest_value, WIDEST_LABEL)
        rows: list[ListRow] = []
        for entry in self.items:
            start = self._name_and_importance(entry, name_width, width // 10)
            cells = self._cells(entry, value_width, width - width_of(start))
            rows.append([[*start, *cells]])
        return rows

    def _name_and_importance(self, entry: KnobCosts, name_width: int, bar_width: int) -> Line:
        name = (f"{fit(entry.knob, name_width)} ", "text")
        if entry.importance is None:
            return [name]
        share_of_top = entry.importance / (self.items[0].importance or 1)
        percent = f"{entry.importance:5.0%} "
        return [name, (bar(share_of_top, bar_width), "accent"), (percent, "dim")]

    def _cells(self, entry: KnobCosts, value_width: int, width: int) -> list[Span]:
        """As many of a knob's values as fit, each followed by its cost."""
        held = self.session.state.steering.holds.get(entry.knob)
        ending = [(" held", "warn")] if held else []
        cell_width = value_width + RATIO_WIDTH + 3
        values = self._in_sight(entry, (width - width_of(ending) - 2) // cell_width)
        line: list[Span] = []
        for value in values:
            text, role = cost_span(entry.costs[value])
            is_best = value == self._best_value(entry.knob)
            line.append((f" {fit(str(value), value_width, '>')} ", "strong" if is_best else "dim"))
            line.append((f" {fit('best' if is_best else text, RATIO_WIDTH)}", role))
        if len(values) < len(entry.costs):
            line.append((" …", "accent"))
        return line + ending

    def _values_card(self, width: int, height: int) -> Card:
        """A table of the selected knob's values, over the spread of the times that each gave."""
        entry = self.selected
        if entry is None:
            return Card()
        values = self._in_sight(entry, height - 1)
        headings = ["value", "cost", "tried", "failed", "fastest", "time"]
        columns = len(headings) if width >= ROOM_FOR_IDS else 4
        rows = [self._value_row(value, entry.costs[value])[:columns] for value in values]
        lines = grid(headings[:columns], rows, ">" * columns)
        spread = self._spread(entry.knob, values, width, height - len(lines) - 2)
        if spread:
            lines += [BLANK, [("All times with each value", "title")], *spread]
        return Card(lines, self.session.labelled(f"Values of {entry.knob}"))

    def _value_row(self, value: Value, cost: Cost) -> list[Span]:
        is_best = value == self._best_value(self.knob)
        cost_text, _ = cost_span(cost)
        row = [
            (str(value)[:WIDEST_LABEL], "good" if is_best else "text"),
            (cost_text, "good" if is_best else "text"),
            (f"{cost.trials:,}", "text"),
            (f"{cost.failures:,}", "bad" if cost.failures else "dim"),
        ]
        if cost.fastest is None:
            return [*row, ("", "dim"), ("", "dim")]
        time = duration(self.session.timed(cost.fastest).median_ms)
        return [*row, (cost.fastest.id[:8], "dim"), (time, "text")]

    def _spread(self, knob: str, values: list[Value], width: int, height: int) -> list[Line]:
        times = self.session.analyses.get(times_by_value, self.session.shape, knob) or {}
        series: list[Series] = []
        for value in values:
            if value in times:
                role = "good" if value == self._best_value(knob) else "accent"
                series.append((str(value)[:WIDEST_LABEL], times[value], role))
        if not series:
            return []
        return sample_histograms(series, width, height, same_height_scale=True)

    def _map_card(self, width: int, height: int) -> Card:
        session = self.session
        others = self._others()
        if not others or session.best is None:
            return Card()
        down = self.knob
        across = self._across if self._across in others else others[0]
        costs = session.analyses.get(pair_costs, session.shape, down, across)
        lines = []
        if costs:
            values = session.state.revision.values
            best = session.best.config
            rows = MapAxis(values[down], best[down])
            columns = MapAxis(values[across], best[across])
            lines = heat_map(costs, rows, columns, width, height)
        legend = "the fastest with both, over the best" if width > ROOM_FOR_LEGEND else "cost"
        foot = [(f"{legend}; {UNTRIED} untried", "dim")]
        return Card(lines, f"{down} down, {across} across", foot=foot)

    def _others(self) -> list[str]:
        return [entry.knob for entry in self.items if entry.knob != self.knob]

    def move_across(self, step: int) -> None:
        others = self._others()
        if others:
            at = others.index(self._across) if self._across in others else 0
            self._across = others[(at + step) % len(others)]
