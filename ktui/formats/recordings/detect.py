"""Reading a file of recorded results, with its format detected from its contents."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from ktui.core.bulk_load import bulk_load
from ktui.core.errors import InputError
from ktui.core.formatting import listing
from ktui.core.problem.recording import NO_COLUMNS, Columns, Recording, listed_shapes
from ktui.core.schedule import describe
from ktui.formats.files import decode, parse_json, read_bytes_so_far
from ktui.formats.recordings import (
    cltune,
    cutlass,
    google_benchmark,
    helion,
    hyperfine,
    kernel_tuner,
    kernel_tuner_results,
    ktt,
    ktui_csv,
    nvbench,
    result_list,
    stored_results,
    t4,
    triton_cache,
)
from ktui.formats.recordings.building import merged_values, no_results
from ktui.formats.recordings.csv import plain
from ktui.formats.recordings.csv.table import Table, find_table
from ktui.formats.recordings.sweep import Sweep
from ktui.formats.recordings.truncated_json import parse_truncated

ToolResults = list[Recording] | Sweep
"""What a tool's reader returns: a Sweep where the format does not say which values are knobs."""


class _JsonFormat(NamedTuple):
    results_key: str
    marks: tuple[str, ...]
    """Keys that only this format has, beside its results or in its first result."""
    read: Callable[[dict[str, Any], Path], ToolResults]

    def matches(self, document: dict[str, Any]) -> bool:
        if self.results_key not in document:
            return False
        keys = set(document)
        match document[self.results_key]:
            case [dict(first_result), *_]:
                keys.update(first_result)
        return not keys.isdisjoint(self.marks)


_JSON_FORMATS = [
    _JsonFormat("cache", ("tune_params_keys", "tune_params"), kernel_tuner.read),
    _JsonFormat("data", ("tunable_parameters",), stored_results.read),
    _JsonFormat("configs_timings", ("key",), triton_cache.read),
    _JsonFormat("results", ("configuration", "schema_version"), t4.read),
    _JsonFormat("results", ("exit_codes", "user"), hyperfine.read_json),
    _JsonFormat("results", ("parameters",), cltune.read),
    _JsonFormat("Results", ("Configuration",), ktt.read),
    _JsonFormat("benchmarks", ("states",), nvbench.read_json),
    _JsonFormat("benchmarks", ("time_unit", "context"), google_benchmark.read_json),
]
_TABLE_FORMATS = (
    ktui_csv,
    helion,
    nvbench,
    google_benchmark,
    hyperfine,
    cutlass,
    ktt,
    kernel_tuner_results,
)
"""Modules that each have `is_table` and `read_table`."""
_OTHER_JSON_FILES = {
    "ConfigurationSpace": "a T1 problem, which holds no results. Run it, and use its study",
    "instances": "a plan. Measure it with `ktui run FILE --plan`",
    "total_bench_time_s": (
        "a cache of triton-dejavu, which keeps only each key's best config, and is no recording. "
        "Use the *.autotune.json files in Triton's own cache"
    ),
    "winners": "a winners file. Use the study that it came from",
}
"""Files that users may take for recordings, by the key that marks each."""
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cl", ".h", ".cuh")
_JSON_START = re.compile(
    r"""
    \s*+ (?: (?://|/\*|\#|```) .*+ \s*+ )*+   # Comments or a Markdown fence, for JSON to refuse.
    (?: \{ | \[ \s* [\[{"\]] )                # An object or a list, but no heading such as [ms].
    | \s*$                                    # An empty file.
    """,
    re.VERBOSE,
)
_JSON_LINES_START = re.compile(r"\s*\{.*\}\s*\n\s*\{")


@bulk_load()
def read_recordings(path: str | Path, columns: Columns = NO_COLUMNS) -> list[Recording]:
    """Read a file as one recording for each kernel, shape and device in it."""
    path = Path(path)
    document, is_whole = read_document(path)
    return _recordings_in(document, is_whole, path, columns)


def read_document(path: Path) -> tuple[Any, bool]:
    """Return a JSON file's value or a table's text, and whether the file was whole."""
    if path.suffix.lower() in _SOURCE_SUFFIXES:
        raise InputError(
            f"{path.name} is a kernel's source. "
            "Open the problem file that names it; see `ktui init`."
        )
    data, is_whole = read_bytes_so_far(path)
    text = decode(data, path)
    del data  # A large file is not held twice while it is parsed.
    if re.match(r"\s*<", text):
        raise InputError(
            f"{path} is XML or a web page. "
            "ktui reads JSON and CSV: for KTT, choose its JSON output."
        )
    if _JSON_START.match(text):
        return _parse_json_so_far(text, path)
    if is_whole:
        return text, True
    end_of_whole_lines = text.rfind("\n") + 1
    return text[:end_of_whole_lines], False


def _parse_json_so_far(text: str, path: Path) -> tuple[Any, bool]:
    """Parse one JSON value, or an object on each line, or else results that were cut off."""
    try:
        return parse_json(text, path), True
    except InputError:
        if _JSON_LINES_START.match(text):
            return _parse_json_lines(text, path), True
        document = parse_truncated(text)
        if document is None:
            raise
        return document, False


def _parse_json_lines(text: str, path: Path) -> list[Any]:
    results = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            results.append(parse_json(line, f"The result on line {number} of {path}"))
    return results


def first_recording(
    document: Any, is_whole: bool, path: Path, columns: Columns = NO_COLUMNS
) -> Recording:
    """Choose what a replay uses: the first kernel on the first device, with all of its shapes."""
    first, *others = _recordings_in(document, is_whole, path, columns)
    if not others:
        return first
    other_shapes = [other for other in others if _differ_only_in_shape(first, other)]
    knobs = first.knobs
    for other in other_shapes:
        knobs = {name: merged_values(values, other.knobs[name]) for name, values in knobs.items()}
    warning = _only_first_warning(first, others, path)
    if other_shapes:
        warning += f" --shape chooses another: {listed_shapes(other_shapes)}."
    return structs.replace(
        first, knobs=knobs, other_shapes=other_shapes, warnings=[*first.warnings, warning]
    )


def _differ_only_in_shape(one: Recording, other: Recording) -> bool:
    has_same_knobs = one.knobs.keys() == other.knobs.keys()
    return one.name == other.name and one.device == other.device and has_same_knobs


def _only_first_warning(first: Recording, others: list[Recording], path: Path) -> str:
    if first.name != others[0].name:
        kinds = "kernels"
        chosen = first.name
    else:
        kinds = "shapes or devices"
        chosen = " on ".join(filter(None, [describe(first.shape, ","), first.device]))
    return f"{path.name} holds {len(others) + 1} {kinds}. Only the first ({chosen}) is used."


def _recordings_in(document: Any, is_whole: bool, path: Path, columns: Columns) -> list[Recording]:
    if isinstance(document, str):
        recordings = _read_table(find_table(document, path), columns)
    elif isinstance(document, list):
        recordings = result_list.read(document, path, columns)
    else:
        results = _json_format(document, path).read(document, path)
        recordings = _tool_recordings(results, columns, path)
    if is_whole:
        return recordings
    count = sum(len(recording.records) for recording in recordings)
    warning = (
        f"{path.name} was cut off. "
        f"It is read up to its last whole record, which gives {count:,} schedules."
    )
    return [structs.replace(each, warnings=[warning, *each.warnings]) for each in recordings]


def _read_table(table: Table, columns: Columns) -> list[Recording]:
    for tool in _TABLE_FORMATS:
        if tool.is_table(table):
            return _tool_recordings(tool.read_table(table), columns, table.path)
    return plain.read(table, columns)


def _tool_recordings(results: ToolResults, columns: Columns, path: Path) -> list[Recording]:
    """Apply the user's options to a known tool's results, and warn of those that do not apply."""
    if isinstance(results, Sweep):
        recordings = results.recordings(columns)
        unused = ["--time-column"] if columns.time else []
    else:
        recordings = results
        unused = columns.options()
    if not unused:
        return recordings
    warning = f"{path.name} is read without {listing(unused)}, since its format settles that."
    return [structs.replace(each, warnings=[*each.warnings, warning]) for each in recordings]


def _json_format(document: dict[str, Any], path: Path) -> _JsonFormat:
    """Find the format of a JSON object, or raise an InputError that says what the file is."""
    for json_format in _JSON_FORMATS:
        if json_format.matches(document):
            return json_format
    for key, description in _OTHER_JSON_FILES.items():
        if key in document:
            raise InputError(f"{path} is {description}.")
    if any(document.get(json_format.results_key) == [] for json_format in _JSON_FORMATS):
        raise no_results(path)
    keys = listing([f"{key:.40}" for key in document])
    raise InputError(
        f"{path} is JSON in a format that ktui does not know. Its keys are: {keys}. "
        "ktui reads T1 problems, and the results of Kernel Tuner, T4, KTT, CLTune, Triton, "
        "nvbench, Google Benchmark and hyperfine. "
        "Save other results as a list with an object for each run, or as a table."
    )
