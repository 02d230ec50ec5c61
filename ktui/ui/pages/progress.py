"""The progress page: the best time so far, a histogram of all times, and predicted against measured times."""

import itertools
import math
from typing import NamedTuple

from ktui.analysis.best_so_far import progress
from ktui.analysis.knob_effects import prediction_quality
from ktui.analysis.subsample import thin
from ktui.core.formatting import clock, counted
from ktui.core.study.revision import Candidate
from ktui.core.study.state import StudyState
from ktui.ui.model.session import Session
from ktui.ui.pages.base import Page
from ktui.ui.widgets.cell_grid import Sheet
from ktui.ui.widgets.charts import Axis, Plot, Point, count_bins, draw_columns, draw_scale

PLOTTED = 500


class ChartData(NamedTuple):
    records: list[Candidate]
    """The trials that were the best so far when they ran."""
    others: list[Candidate]
    predictions: list[Point]


def chart_data(state: StudyState, shape: str) -> ChartData:
    tried = list(state.revision.by_shape[shape].values())
    records = [tried[step.trial - 1] for step in progress(state, shape)]
    predicted = ((c.median_ms, c.trial.predicted_ms) for c in reversed(tried) if c.trial.predicted_ms and c.ok)
    return ChartData(records, [c for c in thin(tried, PLOTTED) if c.ok], list(itertools.islice(predicted, PLOTTED)))


class Progress(Page):
    hints = ("extend", "strategy", "finish", "pause", "export", "back")

    def draw(self, sheet: Sheet) -> None:
        upper, lower = sheet.above(sheet.height // 2)
        by_trial, by_time = upper.beside(sheet.width // 2)
        spread, predictions = lower.beside(sheet.width // 2)
        draw_best_so_far(by_trial, self.session, self.labelled("Best ms by trial"), by_time=False, scatter=True)
        draw_best_so_far(by_time, self.session, self.labelled("Best ms by time"), by_time=True)
        self._draw_spread(spread)
        self._draw_predictions(predictions)

    def _draw_spread(self, sheet: Sheet) -> None:
        ranking = self.session.state.revision.ranking(self.session.shape)
        inside = sheet.box(self.labelled("All candidates"), f"{len(ranking):,} passed")
        if not ranking or inside.height < 3:
            inside.notice("No schedule has passed yet.")
            return
        times = [candidate.median_ms for candidate in thin(ranking, 4 * PLOTTED)]
        axis = Axis.of_times(ranking[0].median_ms, ranking[-1].median_ms)
        default = self.session.state.default(self.session.shape)
        columns, scale = inside.above(inside.height - 2)
        draw_columns(columns, count_bins(times, axis, inside.width, 2 if len(times) < 300 else 1), "accent")
        draw_scale(scale, axis, "ms")
        if default and default.ok:
            x = min(int(axis.share(default.median_ms) * inside.width), inside.width - 1)
            scale.put(*((x, 0, "▲ default") if x + 9 <= inside.width else (x - 8, 0, "default ▲")), "second")

    def _draw_predictions(self, sheet: Sheet) -> None:
        session = self.session
        data = session.analyses.get(chart_data, session.shape)
        quality = session.analyses.get(prediction_quality, session.shape)
        foot = [(f"rank correlation {quality.rank_correlation:.2f}", "dim")] if quality else []
        inside = sheet.box(f"Predicted ms against {session.timing_label or 'measured'}", foot=foot)
        if not data or not data.predictions:
            inside.notice("No prediction yet: the guided search makes them after its first trials.")
            return
        every = [ms for pair in data.predictions for ms in pair]
        axis = Axis.of_times(min(every), max(every))
        plot = Plot(inside, axis, axis, "ms")
        plot.diagonal("border")
        plot.points(data.predictions, "second")


def draw_best_so_far(sheet: Sheet, session: Session, title: str, by_time: bool, scatter: bool = False) -> None:
    data, trials = session.analyses.get(chart_data, session.shape), len(session.state.revision.trials)
    if not data or not data.records:
        sheet.box(title).notice("" if session.best else session.why_no_best)
        return
    last, now = data.records[-1], session.elapsed_s if by_time else trials
    steps = [(c.trial.elapsed_s if by_time else c.number, c.median_ms) for c in data.records]
    ago = clock(max(now - last.trial.elapsed_s, 0)) if by_time else counted(trials - last.number, "trial")
    foot = "the latest trial is the best" if trials == last.number else f"last gain {ago} ago"
    # The axis grows in strides, so that the curve is not sent again for every trial.
    across = Axis(0, _stride(now), label=clock if by_time else "{:,.0f}".format)
    others = data.others if scatter else []
    slowest = max(c.median_ms for c in data.records + others)
    plot = Plot(sheet.box(title, foot=[(foot, "dim")]), across, Axis.of_times(last.median_ms, slowest))
    plot.points(((c.number, c.median_ms) for c in others), "dim")
    plot.steps([*steps, (now, last.median_ms)], "good")


def _stride(value: float) -> float:
    power = 10 ** math.floor(math.log10(max(value, 10)))
    return next(float(step * power) for step in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if step * power >= value)
