"""Reading a JSON list of results, such as `tune_kernel` returns. It is a table, with an object for each row."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from ktui.core.errors import InputError
from ktui.core.problem.recording import Recording
from ktui.formats.recordings import common
from ktui.formats.recordings.csv.columns import find_columns
from ktui.formats.recordings.csv.layout import make_table
from ktui.formats.recordings.csv.reader import read_table


def listed_in(document: Any) -> list[Any] | None:
    """The list that this document is, or that it holds as those of Google Benchmark and hyperfine do."""
    if isinstance(document, list):
        return document
    for key, mark in (("benchmarks", "name"), ("results", "command")):
        if isinstance(found := document.get(key), list) and found and isinstance(found[0], dict) and mark in found[0]:
            return found
    return None


def read(document: list[Any], path: Path, knobs: Sequence[str]) -> list[Recording]:
    results, environment = document, {}
    if len(document) == 2 and isinstance(document[0], list) and isinstance(document[1], dict):
        results, environment = document  # Both of the values that `tune_kernel` returns.
    if not all(isinstance(result, dict) for result in results):
        raise InputError(f"{path} is a JSON list, but not of results. Each needs its knobs and a time, by name.")
    if not results:
        raise common.no_results(path)
    rows = list(map(_cells, results))
    headings = list(dict.fromkeys(key for row in rows for key in row))
    if (columns := find_columns(headings)) is None:
        raise InputError(f"No result in {path} has a time. Name it like time_ms; ktui replays no other objective.")
    if headings[columns.time] == "time" and (environment or "benchmark_time" in headings):
        columns = replace(columns, ms_per_unit=1.0)  # Kernel Tuner's.
    numbered = [(number, [row.get(key, "") for key in headings]) for number, row in enumerate(rows, 1)]
    found = read_table(make_table(",", headings, columns, numbered, path, knobs, "result"), path)
    device, size = str(environment.get("device_name", "")), environment.get("problem_size")
    return [
        structs.replace(r, device=r.device or device, shape=common.size_shape(size, r.knobs) | r.shape) for r in found
    ]


def _cells(result: dict[str, Any]) -> dict[str, str]:
    """A result's values as text. The members of an inner object, such as "config", count as the result's own."""
    groups = (value if isinstance(value, dict) else {key: value} for key, value in result.items())
    return {
        key: value if isinstance(value, str) else "" if value is None else json.dumps(value)
        for group in groups
        for key, value in group.items()
    }
