"""The progress page: charts of the best time, all times, predictions and errors."""

from collections.abc import Iterator

from textual.app import ComposeResult
from textual.containers import Horizontal

from ktui.core.study.results import time_spent
from ktui.ui.model.session import Session
from ktui.ui.pages.base import Page
from ktui.ui.shell import Hint
from ktui.ui.widgets.error_chart import SpeedAgainstError
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.progress_charts import BestSoFar, Predictions, TimeSpread

ROOM_FOR_THREE = 110


class Progress(Page):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._predictions = Predictions(session)
        self._errors = SpeedAgainstError(session)
        self._errors_first = False
        self._time_line = Panel(self._draw_time_line, id="time-spent")

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield BestSoFar(self.session, "Best by trial", scatter=True)
            yield BestSoFar(self.session, "Best by the clock", by_time=True)
        yield Horizontal(TimeSpread(self.session), self._predictions, self._errors)
        yield self._time_line

    def catch_up(self) -> None:
        """In a narrow window the last two charts take turns. An empty one gives up its room."""
        is_wide = self.app.size.width >= ROOM_FOR_THREE
        has_predictions = self._predictions.has_predictions
        is_errors_turn = is_wide or self._errors_first or not has_predictions
        self._errors.display = self._errors.has_errors and is_errors_turn
        self._predictions.display = has_predictions and (is_wide or not self._errors.display)
        self._time_line.display = time_spent(self.session.state, self.session.activity) is not None

    def footer(self) -> Iterator[Hint]:
        has_both = self._errors.has_errors and self._predictions.has_predictions
        if has_both and not (self._errors.display and self._predictions.display):
            yield "right", "predictions" if self._errors.display else "errors"
        if self._errors.display:
            yield "down", "absolute" if self._errors.is_relative else "relative"
        yield from ("extend", "strategy", "finish", "pause", "export", "back")

    def move_across(self, step: int) -> None:
        self._errors_first = not self._errors_first

    def move_to(self, index: int) -> None:
        self._errors.is_relative = not self._errors.is_relative

    def _draw_time_line(self, width: int, height: int) -> Card:
        """One line that says where the run's time goes, with the largest share picked out."""
        spent = time_spent(self.session.state, self.session.activity)
        shares = spent.shares() if spent else {}
        line = [(" Time", "title")]
        for activity, share in shares.items():
            role = "strong" if share == max(shares.values()) else "dim"
            line.append((f"  {share:.0%} {activity}", role))
        return Card([line])
