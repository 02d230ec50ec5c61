"""The line above the footer: a message or the most pressing advice, and the steering in force."""

import re

from ktui.analysis.advice import Advice
from ktui.core.formatting import counted
from ktui.ui.actions.steer import describe_action
from ktui.ui.model.session import Session
from ktui.ui.pages.advice import advice_for
from ktui.ui.text import BLANK, Line, fitting, flow, spread, width_of
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.trial_table.table import Table

SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
ROOM_FOR_TWO_LINES = 20
"""The window's height from which advice may take a second line."""


class StatusLine(Panel):
    def __init__(self, session: Session, table: Table) -> None:
        super().__init__(id="status", link="show_advice")
        self._session = session
        self._table = table
        self.shows_advice = True
        self.advice: Advice | None = None
        """The advice in sight, which the `act` command carries out."""

    def card(self, width: int, height: int) -> Card:
        session = self._session
        message = (session.busy, "accent") if session.busy else session.shell.status
        room = width - width_of([message]) - 2 if message else width
        in_force = fitting(room, self._in_force()) if room > 16 else []
        right = [("  ", "text"), *in_force] if in_force else []
        advice = next((item for item in advice_for(session) if item.topic != "empty"), None)
        lines = self._advice_lines(advice, width, width - width_of(right)) if advice else []
        # The height follows the advice alone, so that the page does not jump with each message.
        self.styles.height = max(len(lines), 1)
        if lines and self.shows_advice and not session.shell.message and not session.busy:
            self.advice = advice
        else:
            self.advice = None
            lines = [[message] if message else BLANK]
        padding = [BLANK] * (height - len(lines))
        return Card([*padding, *lines[:-1], spread(lines[-1], right, width)])

    def _advice_lines(self, advice: Advice, width: int, last_width: int) -> list[Line]:
        """As many whole sentences as fit. The last line is shorter, since it shares its room."""
        key = self._session.shell.keymap.key
        most_lines = 2 if self.app.size.height >= ROOM_FOR_TWO_LINES else 1
        # An action says the remedy itself.
        sentences = SENTENCE_END.split(advice.finding if advice.action else advice.text)
        offer: list[Line] = []
        if advice.action:
            offer = [[(f" {key('act')}", "key"), (f" {describe_action(advice.action)}", "text")]]
        for count in range(len(sentences), -1, -1):
            words = " ".join(sentences[:count]).split()
            parts: list[Line] = [*([(word, "dim")] for word in words), *offer]
            if count < len(sentences):
                parts.append([(f" {key('show_advice')}", "key"), (" advice", "dim")])
            lines = flow(width, parts, " ")
            if width_of(lines[-1]) > last_width:
                lines.append(BLANK)
            if len(lines) <= most_lines:
                return lines
        return []

    def _in_force(self) -> list[Line]:
        """The filter, the marks and each kind of steering that is in force."""
        steering = self._session.state.steering
        holds = [f"{knob}={','.join(map(str, values))}" for knob, values in steering.holds.items()]
        exclusions = list(steering.rules)
        if steering.excluded:
            exclusions.append(counted(len(steering.excluded), "row"))
        parts = {
            "filter": self._table.rows.filter,
            "marked": str(len(self._table.marked()) or ""),
            "held": " ".join(holds),
            "excluded": "; ".join(exclusions),
            "approved": " ".join(steering.approved),
            "pinned": str(len(steering.pins) or ""),
        }
        return [[(f"{name} ", "dim"), (text, "second")] for name, text in parts.items() if text]
