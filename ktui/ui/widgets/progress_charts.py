"""The charts of the best time so far, the spread of all times, and predictions."""

import itertools
import math
from typing import NamedTuple

from ktui.analysis.best_so_far import progress
from ktui.analysis.knob_effects import prediction_quality
from ktui.analysis.subsample import thin
from ktui.core.formatting import clock, counted
from ktui.core.study.candidate import Candidate
from ktui.core.study.state import StudyState
from ktui.ui.model.session import Session
from ktui.ui.text import Line, notice
from ktui.ui.widgets.charts import PLOTTED, Axis, Plot, Point, count_bins, histogram, scale
from ktui.ui.widgets.panel import Card, Panel


class ChartData(NamedTuple):
    records: list[Candidate]
    """The trials that were the best so far when they ran."""
    others: list[Candidate]
    predictions: list[Point]


def chart_data(state: StudyState, shape: str) -> ChartData:
    tried = list(state.revision.by_shape[shape].values())
    records = [tried[step.trial - 1] for step in progress(state, shape)]
    predicted = (
        (c.median_ms, c.trial.predicted_ms)
        for c in reversed(tried)
        if c.trial.predicted_ms and c.ok
    )
    return ChartData(
        records,
        [c for c in thin(tried, PLOTTED) if c.ok],
        list(itertools.islice(predicted, PLOTTED)),
    )


class BestSoFar(Panel):
    """The best time as a step curve, by trial or `by_time`. `scatter` adds the other trials."""

    def __init__(
        self,
        session: Session,
        title: str,
        by_time: bool = False,
        scatter: bool = False,
        id: str | None = None,
        link: str = "",
    ) -> None:
        super().__init__(id=id, classes="framed", link=link)
        self._session = session
        self._heading = title
        self._by_time = by_time
        self._scatter = scatter
        self._latest: tuple[object, Card] = None, Card()

    def card(self, width: int, height: int) -> Card:
        session = self._session
        title = session.labelled(self._heading)
        data = session.analyses.get(chart_data, session.shape)
        if not data or not data.records:
            return Card(notice("" if session.best else session.why_no_best, width, height), title)
        trials = len(session.state.revision.trials)
        now = session.elapsed_s if self._by_time else trials
        inputs = (data, width, height, int(now), trials)
        if self._latest[0] != inputs:
            lines = self._plot(data, now, width, height).lines()
            foot = self._last_gain(data.records[-1], now, trials)
            self._latest = (inputs, Card(lines, title, foot=[(foot, "dim")]))
        return self._latest[1]

    def _plot(self, data: ChartData, now: float, width: int, height: int) -> Plot:
        best_ms = data.records[-1].median_ms
        others = data.others if self._scatter else []
        slowest_ms = max(candidate.median_ms for candidate in data.records + others)
        # The axis grows in strides, so that the curve is not sent again for every trial.
        across = Axis(0, _stride(now), label=clock if self._by_time else "{:,.0f}".format)
        plot = Plot(width, height, across, Axis.of_times(best_ms, slowest_ms))
        plot.points(((other.number, other.median_ms) for other in others), "dim")
        steps = [
            (record.trial.elapsed_s if self._by_time else record.number, record.median_ms)
            for record in data.records
        ]
        plot.steps([*steps, (now, best_ms)], "good")
        return plot

    def _last_gain(self, best: Candidate, now: float, trials: int) -> str:
        if trials == best.number:
            return "the latest trial is the best"
        if self._by_time:
            return f"last gain {clock(max(now - best.trial.elapsed_s, 0))} ago"
        return f"last gain {counted(trials - best.number, 'trial')} ago"


class TimeSpread(Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(classes="framed")
        self._session = session

    def card(self, width: int, height: int) -> Card:
        session = self._session
        ranking = session.state.revision.ranking(session.shape)
        title = session.labelled("All candidates")
        foot = [(f"how many of {len(ranking):,} took each time", "dim")]
        if not ranking or height < 3:
            return Card(
                notice("" if ranking else "No schedule has passed yet.", width, height), title
            )
        times = [candidate.median_ms for candidate in thin(ranking, 4 * PLOTTED)]
        axis = Axis.of_times(ranking[0].median_ms, ranking[-1].median_ms)
        default = session.state.default(session.shape)
        columns = histogram(
            count_bins(times, axis, width, 2 if len(times) < 300 else 1), height - 2, "accent"
        )
        ruler, labels = scale(axis, width)
        if default and default.ok and ruler:
            x = min(int(axis.share(default.median_ms) * width), width - 1)
            ruler = _mark_default(ruler, x)
        return Card([*columns, ruler, labels], title, foot=foot)


class Predictions(Panel):
    def __init__(self, session: Session) -> None:
        super().__init__(classes="framed")
        self._session = session

    @property
    def has_predictions(self) -> bool:
        data = self._session.analyses.get(chart_data, self._session.shape)
        return data is not None and bool(data.predictions)

    def card(self, width: int, height: int) -> Card:
        session = self._session
        data = session.analyses.get(chart_data, session.shape)
        quality = session.analyses.get(prediction_quality, session.shape)
        foot = [(f"rank correlation {quality.rank_correlation:.2f}", "dim")] if quality else []
        title = f"Predicted against {session.timing_label or 'measured'}"
        if not data or not data.predictions:
            return Card((), title)
        every = [ms for pair in data.predictions for ms in pair]
        axis = Axis.of_times(min(every), max(every))
        plot = Plot(width, height, axis, axis)
        plot.diagonal("border")
        plot.points(data.predictions, "second")
        return Card(plot.lines(), title, foot=foot)


def _mark_default(ruler: Line, x: int) -> Line:
    """The ruler with an arrow at `x`, and the word "default" on the side where it fits."""
    text, role = ruler[0]
    mark = "▲ default"
    if x + len(mark) > len(text):
        mark = "default ▲"
        x = max(x + 1 - len(mark), 0)
    return [(text[:x], role), (mark, "second"), (text[x + len(mark) :], role)]


def _stride(value: float) -> float:
    """The next round number from `value` up."""
    power = 10 ** math.floor(math.log10(max(value, 10)))
    ends = [float(step * power) for step in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10)]
    return next(end for end in ends if end >= value)
