"""Exporting every trial of a revision as CSV or as a pandas DataFrame.

The columns are `trial`, `id`, `shape`, one for each knob, `status`, `reason`, `median_ms`,
`p95_ms`, `samples`, the trial's origin, labels and metrics, and `ktui_format`. A knob that shares a
column's name gets the prefix `knob_`. In CSV, text that a spreadsheet would run as a formula gets
an apostrophe in front.
"""

import csv
import io
import re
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
AFTER = (
    *RESULT,
    "origin",
    "predicted_ms",
    "pinned",
    "excluded",
    "twin",
    "elapsed_s",
    "device",
    "timing",
)
FORMULA_STARTS = ("=", "+", "-", "@")
_ESCAPE = re.compile(r"\\(?:x(?:[0189][0-9a-f]|7f|5c)|u202[89a-e]|u206[6-9])")
_ESCAPED = re.compile(rf"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|(?={_ESCAPE.pattern})\\")
"""The control characters, and a backslash that would otherwise be read back as the start of one."""


def write(state: StudyState) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [as_text(cell) for cell in row] for row in _table(state)
    )
    return text.getvalue()


def trial_frame(state: StudyState) -> "pd.DataFrame":
    import pandas as pd

    columns, *rows = _table(state)
    return pd.DataFrame(rows, columns=columns).astype(
        dict.fromkeys(("median_ms", "p95_ms", "predicted_ms"), float)
    )


def as_text(cell: object) -> object:
    """The cell with control characters escaped, and an apostrophe before a formula."""
    if not isinstance(cell, str):
        return cell
    text = _ESCAPED.sub(_escape, cell)
    if text.startswith(FORMULA_STARTS) and isinstance(parse_value(text), str):
        return f"'{text}"
    return text


def from_text(cell: str) -> str:
    """The text that `as_text` wrote as this cell."""
    if cell.startswith("'") and cell.startswith(FORMULA_STARTS, 1):
        cell = cell[1:]
    return _ESCAPE.sub(lambda found: chr(int(found[0][2:], 16)), cell)


def _escape(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def _table(state: StudyState) -> Iterator[list[object]]:
    revision = state.revision
    device = state.revision.problem.device
    knobs = list(revision.problem.knobs)
    metrics = sorted({name for candidate in revision.trials for name in candidate.trial.metrics})
    taken = {*BEFORE, *AFTER, *metrics, VERSION_COLUMN}
    shapes = {key: describe(fields, ",") for key, fields in revision.fields.items()}
    yield [
        *BEFORE,
        *(f"knob_{knob}" if knob in taken else knob for knob in knobs),
        *AFTER,
        *metrics,
        VERSION_COLUMN,
    ]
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
