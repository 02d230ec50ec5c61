"""The knobs page: each knob's importance, the effect of its values, and a heat map of two knobs."""

from bisect import bisect_left
from functools import partial
from typing import TypeVar

from ktui.analysis.knob_effects import KnobEffect, knob_effects
from ktui.core.formatting import counted
from ktui.core.schedule import Value
from ktui.core.study.state import StudyState
from ktui.ui.formatting import ratio_text
from ktui.ui.pages.base import ListPage
from ktui.ui.theme import HEAT
from ktui.ui.widgets.cell_grid import Sheet, cells_in, fit
from ktui.ui.widgets.charts import bar

T = TypeVar("T")
HEAT_STEPS = (1.02, 1.1, 1.3, 2.0)
"""The ratios to the best at which a cell takes the next colour."""
CELL = 7


def heat(ratio: float) -> str:
    return HEAT[bisect_left(HEAT_STEPS, ratio)]


def best_by_pair(state: StudyState, shape: str, down: str, across: str) -> dict[tuple[Value, Value], float | None]:
    """The fastest time with each pair of values; None where all that were tried failed."""
    found: dict[tuple[Value, Value], float | None] = {}
    for candidate in state.revision.by_shape[shape].values():
        pair = candidate.config.get(down, ""), candidate.config.get(across, "")
        known = found.setdefault(pair, None)
        if candidate.ok and (known is None or candidate.median_ms < known):
            found[pair] = candidate.median_ms
    return found


class Knobs(ListPage[KnobEffect]):
    hints = (("down", "knob"), ("right", "the map's other knob"), "hold", "exclude_rule", "back")
    _across = ""

    @property
    def knob(self) -> str:
        return self.items[self.index].knob if self.items else ""

    def draw(self, sheet: Sheet) -> None:
        self.set_items(self.session.analyses.get(knob_effects, self.session.shape), lambda effect: effect.knob)
        if not self.items:
            sheet.box("Importance").notice("The effect of each knob shows here once a few trials have passed.")
            return
        left, pairs = sheet.beside(sheet.width // 2)
        longest = min(max(len(effect.values) for effect in self.items) + 2, left.height // 2)
        importance, values = left.above(min(max(len(self.items) + 2, left.height // 2), left.height - longest))
        self._draw_importance(importance)
        effect = self.items[self.index]
        self._draw_values(values, effect)
        self._draw_map(pairs, effect.knob)

    def _draw_importance(self, sheet: Sheet) -> None:
        inside, session = sheet.box("Importance", "best value", margin=0), self.session
        names = min(max(len(effect.knob) for effect in self.items), inside.width // 2) + 1
        room, most = max(inside.width - names - 15, 1), self.items[0].importance or 1
        # The cursor covers the name alone: where it is reverse video, it would turn the bar inside out.
        for index, name in self.visible(inside.part(width=names + 2), len(self.items)):
            effect, row = self.items[index], inside.part(2, index - self.top, height=1)
            row.on_click(partial(self.click, index))
            name.part(width=names - 1).put(0, 0, effect.knob)
            share = [(bar(effect.importance / most, room), "accent"), (f"{effect.importance:5.0%}", "dim")]
            x = row.line(0, share, names)
            held = "held " * (effect.knob in session.state.steering.holds)
            value = session.best.config.get(effect.knob, "") if session.best else ""
            row.part(x=x + 1, width=row.width - x - 2).right(0, [(held, "warn"), (str(value), "good")])

    def _draw_values(self, sheet: Sheet, effect: KnobEffect) -> None:
        inside = sheet.box(f"Effect of {effect.knob}", "time, others equal")
        values = _around(effect.values, [value.value for value in effect.values].index(effect.best), inside.height)
        names = min(max(cells_in(str(value.value)) for value in values), 14)
        room, worst = max(inside.width - names - 20, 1), max(value.ratio for value in values)
        for y, (value, ratio, trials) in enumerate(values):
            role = "good" if value == effect.best else "second"
            inside.part(width=names).right(y, [(str(value), "text")])
            figures = [(f" {ratio_text(ratio):>5}", "text"), (f" {counted(trials, 'trial'):>11}", "dim")]
            inside.line(y, [(bar(ratio / worst, room), role), *figures], names + 1)

    def _draw_map(self, sheet: Sheet, down: str) -> None:
        session, others = self.session, self._others()
        if not others or session.best is None:
            sheet.box("Heat map").notice(session.why_no_best if others else "A heat map takes two knobs that vary.")
            return
        across = self._across if self._across in others else others[0]
        times = session.analyses.get(best_by_pair, session.shape, down, across)
        legend = "fastest with both, over the best" if sheet.width > 50 else "ratio to the best"
        inside = sheet.box(f"{down} down, {across} across", foot=[(f"{legend}; · untried", "dim")])
        if not times:
            return
        knobs, best = session.state.revision.values, session.best.config
        names = min(max(cells_in(str(value)) for value in knobs[down]), 12) + 1
        rows = _around(knobs[down], knobs[down].index(best[down]), inside.height - 1)
        columns = _around(knobs[across], knobs[across].index(best[across]), (inside.width - names) // CELL)
        if len(rows) < len(knobs[down]) or len(columns) < len(knobs[across]):
            inside.put(0, 0, "…", "accent")  # Only the values around the best's fit.
        width = min((inside.width - names) // len(columns), CELL + 3)
        height = 3 if inside.height > 3 * len(rows) else 1
        fastest = min((ms for ms in times.values() if ms), default=1.0)
        for place, column in enumerate(columns):
            inside.put(names + place * width, 0, fit(str(column), width - 1, "^"), "dim")
            for line, value in enumerate(rows):
                if ms := times.get((value, column)):
                    text, role = ratio_text(ms / fastest), heat(ms / fastest)
                else:
                    text, role = ("failed", "bad") if (value, column) in times else ("·", "dim")
                cell = inside.part(names + place * width, 1 + line * height, width, height)
                cell.clear(role)
                cell.put(0, height // 2, fit(text, width, "^"), role)
        for line, value in enumerate(rows):
            inside.part(width=names - 1).right(1 + line * height + height // 2, [(str(value), "dim")])

    def _others(self) -> list[str]:
        return [effect.knob for effect in self.items if effect.knob != self.knob]

    def move_across(self, step: int) -> None:
        if others := self._others():
            at = others.index(self._across) if self._across in others else 0
            self._across = others[(at + step) % len(others)]


def _around(values: list[T], index: int, count: int) -> list[T]:
    start = max(min(index - count // 2, len(values) - count), 0)
    return values[start : start + max(count, 1)]
