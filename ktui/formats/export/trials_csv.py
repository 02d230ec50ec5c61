"""Exporting every trial of a revision as CSV or as a pandas DataFrame."""

import csv
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ktui.core.schedule import describe, parse_value
from ktui.core.study.state import StudyState

if TYPE_CHECKING:
    import pandas as pd

VERSION = 1
VERSION_COLUMN = "ktui_format"
BEFORE = ("trial", "id", "shape")
RESULT = ("status", "reason", "median_ms", "p95_ms", "samples")
AFTER = (*RESULT, "origin", "predicted_ms", "pinned", "excluded", "twin", "elapsed_s", "device", "timing")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write(state: StudyState) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([as_text(cell) for cell in row] for row in _table(state))
    return text.getvalue()


def trial_frame(state: StudyState) -> "pd.DataFrame":
    import pandas as pd

    columns, *rows = _table(state)
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(("median_ms", "p95_ms", "predicted_ms"), float))


def as_text(cell: object) -> object:
    """The cell, with an apostrophe before any text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and isinstance(parse_value(cell), str)
    return f"'{cell}" if risky else cell


def _table(state: StudyState) -> Iterator[list[object]]:
    revision, device = state.revision, state.revision.problem.device
    knobs = list(revision.problem.knobs)
    metrics = sorted({name for candidate in revision.trials for name in candidate.trial.metrics})
    taken = {*BEFORE, *AFTER, *metrics, VERSION_COLUMN}
    shapes = {key: describe(fields, ",") for key, fields in revision.fields.items()}
    yield [*BEFORE, *(f"knob_{knob}" if knob in taken else knob for knob in knobs), *AFTER, *metrics, VERSION_COLUMN]
    for c in revision.trials:
        trial = c.trial
        times = (c.median_ms, c.p95_ms, len(c.samples_ms)) if c.ok else (None, None, 0)
        yield [
            *(c.number, c.id, shapes[c.shape]),
            *map(c.config.get, knobs),
            *(str(c.status), c.reason, *times, str(trial.origin), trial.predicted_ms),
            *(c.id in state.steering.pins, state.is_excluded(c), trial.same_binary_as),
            *(trial.elapsed_s, device.name, device.timing),
            *map(trial.metrics.get, metrics),
            VERSION,
        ]
