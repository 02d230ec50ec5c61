"""The table of the trials that each became the best so far, and what they changed."""

from ktui.core.formatting import clock, duration
from ktui.core.schedule import describe, differences
from ktui.core.study.candidate import Candidate
from ktui.core.study.wording import ratio_text
from ktui.ui.model.session import Session
from ktui.ui.text import Span
from ktui.ui.widgets.grid import grid
from ktui.ui.widgets.panel import Card
from ktui.ui.widgets.progress_charts import chart_data

HEADINGS = ("at", "trial", "id", "time", "gain", "what changed")


def best_steps_card(session: Session, width: int, height: int) -> Card:
    """The steps to the best, the latest first."""
    data = session.analyses.get(chart_data, session.shape)
    records = data.records if data else []
    earlier: list[Candidate | None] = [None, *records]
    rows = [_row(record, former) for record, former in zip(records, earlier, strict=False)]
    latest_first = rows[::-1][:height]
    lines = grid(HEADINGS, latest_first, ">><>><") if rows else []
    return Card(lines, session.labelled("Steps to the best"), "on the search's samples")


def _row(record: Candidate, former: Candidate | None) -> list[Span]:
    gain = ""
    changes = record.config
    if former:
        gain = ratio_text(former.median_ms / record.median_ms)
        changes = differences(record.config, former.config)
    return [
        (clock(record.trial.elapsed_s), "dim"),
        (f"{record.number:,}", "dim"),
        (record.id[:8], "dim"),
        (duration(record.median_ms), "text"),
        (gain, "good"),
        (describe(changes), "second" if former else "dim"),
    ]
