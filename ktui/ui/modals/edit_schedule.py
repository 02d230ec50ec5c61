"""Editing a schedule's knobs, to try the result next."""

from collections.abc import Callable
from functools import partial

from ktui.client.validation import validate_action
from ktui.core.errors import InputError
from ktui.core.schedule import Config, Value, schedule_id
from ktui.core.study.actions import Try
from ktui.ui.modals.base import panel
from ktui.ui.model.session import Session
from ktui.ui.widgets.base import Rows
from ktui.ui.widgets.cell_grid import Sheet, Span, cells_in, wrap

WIDTH = 68


class Editor(Rows):
    hints = (("down", "knob"), ("right", "value"), ("open", "try it next"), ("back", "cancel"))

    def __init__(self, session: Session, start: Config, show: Callable[[str], None]) -> None:
        """`show` is given the id of the schedule, to put the cursor on where it has a row already."""
        self._session, self._start, self._show = session, start, show
        self._knobs = {name: values for name, values in session.problem.knobs.items() if len(values) > 1}
        self._config = {k: start[k] if start.get(k) in v else v[0] for k, v in session.problem.knobs.items()}
        self.count = len(self._knobs)

    def draw(self, sheet: Sheet) -> None:
        inside = panel(sheet, self._session.shell, "Edit and try", (WIDTH, len(self._knobs) + 3), self.hints)
        names, knobs = min(max(map(len, self._knobs), default=0), 28) + 2, list(self._knobs.items())
        rows, below = inside.above(inside.height - 3)
        for index, row in self.visible(rows, len(knobs)):
            knob, values = knobs[index]
            at, x = values.index(self._config[knob]), names
            row.part(width=names - 1).put(0, 0, knob, "text" if values[at] == self._start.get(knob) else "second")
            first = at
            while first and sum(map(_width, values[first - 1 : at + 2])) < row.width - names:
                first -= 1
            for value in values[first : at + 20]:
                row.part(x, 0, _width(value)).on_click(partial(self._set, index, knob, value))
                x = row.put(x, 0, *((f"[{value}]", "key") if value == values[at] else (f" {value} ", "dim")))
        text, role = self._outlook()
        below.part(y=1).lines(wrap(text, below.width, role))

    def _outlook(self) -> Span:
        session, id = self._session, schedule_id(self._config)
        if tried := session.state.revision.get(session.shape, id):
            return f"{id[:8]} has been tried: {session.time_text(tried) if tried.ok else tried.reason}.", "text"
        if pruned := session.state.revision.pruned.get((session.shape, id)):
            return f"{id[:8]} does not fit the device: {pruned.reason}.", "warn"
        try:
            validate_action(session.state, Try([self._config], session.shape))
        except InputError as error:
            broken = str(error).partition(" breaks ")[2]
            return f"This breaks {broken}" if broken else str(error), "bad"
        return f"{id[:8]} is new.", "good"

    def _set(self, index: int, knob: str, value: Value) -> None:
        self.index, self._config[knob] = index, value

    def _turn(self, step: int) -> None:
        for knob, values in list(self._knobs.items())[self.index : self.index + 1]:
            self._config[knob] = values[(values.index(self._config[knob]) + step) % len(values)]

    def do_right(self) -> None:
        self._turn(1)

    def do_left(self) -> None:
        self._turn(-1)

    def do_open(self) -> None:
        session, id, role = self._session, schedule_id(self._config), self._outlook()[1]
        if role == "bad":
            return
        session.shell.dismiss()
        if role == "good":
            session.steer(Try([self._config], session.shape), f"Trying {id[:8]} next.")
        self._show(id)


def _width(value: Value) -> int:
    return cells_in(f"[{value}]")
