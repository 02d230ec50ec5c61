"""The dialog that edits a schedule's knobs and queues the result as the next trial."""

from collections.abc import Callable
from functools import partial

from ktui.client.validate_action import validate_action
from ktui.core.errors import InputError
from ktui.core.expression import parse
from ktui.core.schedule import Config, Value, schedule_id
from ktui.core.study.actions import Try
from ktui.ui.modals.base import panel
from ktui.ui.model.session import Session
from ktui.ui.widgets.base import Rows
from ktui.ui.widgets.cell_grid import Sheet, Span, cells_in, wrap

WIDTH = 68


class ScheduleEditor(Rows):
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
        text, role = self._preview()
        below.part(y=1).lines(wrap(text, below.width, role))

    def _preview(self) -> Span:
        session, id = self._session, schedule_id(self._config)
        if tried := session.state.revision.get(session.shape, id):
            return f"{id[:8]} has been tried: {session.time_text(tried) if tried.ok else tried.reason}.", "text"
        if pruned := session.state.revision.pruned.get((session.shape, id)):
            return f"{id[:8]} does not fit the device: {pruned.reason}.", "warn"
        return (refusal, "bad") if (refusal := self._refusal()) else (f"{id[:8]} is new.", "good")

    def _refusal(self) -> str:
        """Why the engine would refuse to try the schedule; empty if it would not."""
        session = self._session
        values = session.state.revision.fields[session.shape] | self._config
        if broken := [rule for rule in session.problem.rules if not parse(rule).holds(values)]:
            return f"This breaks the rule {broken[0]!r}."
        try:
            validate_action(session.state, Try([self._config], session.shape))
        except InputError as error:
            return str(error)
        return ""

    def _set(self, index: int, knob: str, value: Value) -> None:
        self.index, self._config[knob] = index, value

    def move_across(self, step: int) -> None:
        for knob, values in list(self._knobs.items())[self.index : self.index + 1]:
            self._config[knob] = values[(values.index(self._config[knob]) + step) % len(values)]

    def do_open(self) -> None:
        session, id, revision = self._session, schedule_id(self._config), self._session.state.revision
        is_new = not revision.get(session.shape, id) and (session.shape, id) not in revision.pruned
        if is_new:
            if self._refusal():
                return
            session.steer(Try([self._config], session.shape), f"Trying {id[:8]} next.")
        session.shell.dismiss()
        if not is_new or id in session.state.steering.pins:
            self._show(id)


def _width(value: Value) -> int:
    return cells_in(f"[{value}]")
