"""The chart of each schedule's time against its largest error."""

import math
from typing import NamedTuple

from ktui.analysis.subsample import thin
from ktui.core.study.state import StudyState
from ktui.ui.formatting import error_text
from ktui.ui.model.session import Session
from ktui.ui.text import notice
from ktui.ui.widgets.charts import PLOTTED, Axis, Plot, Point
from ktui.ui.widgets.panel import Card, Panel


class ErrorPoints(NamedTuple):
    front: list[Point]
    """The error and time of the schedules that no other beats in both."""
    others: list[Point]


def error_points(state: StudyState, shape: str, metric: str) -> ErrorPoints:
    points = []
    for candidate in state.revision.ranking(shape):
        error = candidate.trial.metrics.get(metric, math.nan)
        if math.isfinite(error):
            points.append((error, candidate.median_ms))
    front: list[Point] = []
    for point in points:
        if not front or point[0] < front[-1][0]:
            front.append(point)
    return ErrorPoints(front, thin(points, PLOTTED))


class SpeedAgainstError(Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(classes="framed")
        self._session = session
        self.is_relative = True

    @property
    def has_errors(self) -> bool:
        """Whether the schedules differ in their errors. Otherwise the chart would say nothing."""
        fastest = self._session.fastest
        if fastest is None or "max_rel_error" not in fastest.findings:
            return False
        return "max_rel_error" not in self._session.constant_figures

    def card(self, width: int, height: int) -> Card:
        session = self._session
        metric = "max_rel_error" if self.is_relative else "max_abs_error"
        title = f"Time against {metric}"
        data = session.analyses.get(error_points, session.shape, metric)
        if not data or not data.front:
            return Card(
                notice("No schedule has this error recorded." if data else "", width, height), title
            )
        errors, times = zip(*data.front, *data.others, strict=True)
        nonzero = [error for error in errors if error]
        if not (nonzero):
            return Card(
                notice("Every schedule matches the reference exactly.", width, height), title
            )
        # The scale is logarithmic, so exact results lie at its left end, a decade below the rest.
        low = min(nonzero)
        has_exact = not all(errors)
        low /= 10 if has_exact else 1.5
        across = Axis(
            low,
            max(nonzero) * 1.5,
            True,
            lambda at: "0" if has_exact and at <= low else error_text(at),
        )
        plot = Plot(width, height, across, Axis.of_times(min(times), max(times)))
        plot.points(data.others, "dim")
        plot.points(data.front, "good")
        return Card(
            plot.lines(), title, session.timing_label, [("fastest for their error", "good")]
        )
