"""Reading a file of recorded results, with its format detected from its contents."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from ktui.core.errors import InputError
from ktui.core.problem.recording import Recording, listed_shapes
from ktui.core.schedule import describe
from ktui.formats.files import decode, parse_json, read_bytes_so_far
from ktui.formats.recordings import cltune, kernel_tuner, ktt, result_list, stored_results, t4
from ktui.formats.recordings.common import merged_values
from ktui.formats.recordings.csv.reader import read_csv
from ktui.formats.recordings.truncated_json import parse_truncated

READERS: dict[str, Callable[[dict[str, Any], Path], Recording]] = {
    "cache": kernel_tuner.read,
    "results": t4.read,
    "Results": ktt.read,
}
"""The reader of each JSON format, by the top-level key that marks it."""

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cl", ".h", ".cuh")
_JSON_START = re.compile(r'\s*+(?:(?://|/\*|#|```).*+\s*+)*+(?:\{|\[\s*[\[{"\]])|\s*$')
"""Matches JSON even after a comment or a Markdown fence, so that such a file is not mistaken for a table."""
_OTHER_FILES = {
    "ConfigurationSpace": "a T1 problem, which holds no results. Run it, and use its study",
    "instances": "a plan. Measure it with `ktui run FILE --plan`",
    "winners": "a winners file. Use the study that it came from",
}


def read_recordings(path: str | Path, knobs: Sequence[str] = ()) -> list[Recording]:
    """One recording for each kernel, shape and device in the file. `knobs` names a table's knob columns."""
    return _recordings_in(*read_document(Path(path)), Path(path), knobs)


def read_document(path: Path) -> tuple[Any, bool]:
    """A JSON file's value or a table's text, and whether the file was whole."""
    if path.suffix.lower() in _SOURCE_SUFFIXES:
        raise InputError(f"{path.name} is a kernel's source. Open the problem file that names it; see `ktui init`.")
    data, whole = read_bytes_so_far(path)
    text = decode(data, path)
    del data  # A large file is not held twice while it is parsed.
    if re.match(r"\s*<", text):
        raise InputError(f"{path} is XML or a web page. ktui reads JSON and CSV: for KTT, choose its JSON output.")
    if not _JSON_START.match(text):
        return (text if whole else text.rpartition("\n")[0]), whole
    try:
        return parse_json(text, path), True
    except InputError:
        if (document := parse_truncated(text)) is None:
            raise
        return document, False


def _recordings_in(document: Any, whole: bool, path: Path, knobs: Sequence[str]) -> list[Recording]:
    if isinstance(document, str):
        found = read_csv(document, path, knobs)
    elif (results := result_list.listed_in(document)) is not None:
        found, knobs = result_list.read(results, path, knobs), ()
    elif "tunable_parameters" in document:
        found = stored_results.read(document, path)
    elif cltune.is_cltune(document):
        found = cltune.read(document, path)
    else:
        found = [_reader(document, path)(document, path)]
    if knobs and isinstance(document, dict):
        unused = f"{path.name} names its own knobs, so --knobs does not apply to it."
        found = [structs.replace(recording, warnings=[*recording.warnings, unused]) for recording in found]
    if whole:
        return found
    count = sum(len(recording.records) for recording in found)
    warning = f"{path.name} was cut off. It is read up to its last whole record, which gives {count:,} schedules."
    return [structs.replace(recording, warnings=[warning, *recording.warnings]) for recording in found]


def first_recording(document: Any, whole: bool, path: Path, knobs: Sequence[str] = ()) -> Recording:
    """The file's first kernel on its first device, with its other shapes there."""
    first, *others = _recordings_in(document, whole, path, knobs)
    if not others:
        return first
    several_kernels = first.name != others[0].name
    which = first.name if several_kernels else " on ".join(filter(None, [describe(first.shape, ","), first.device]))
    what = "kernels" if several_kernels else "shapes or devices"
    warning = f"{path.name} holds {len(others) + 1} {what}. Only the first ({which}) is used."
    alike = [r for r in others if (r.name, r.device, r.knobs.keys()) == (first.name, first.device, first.knobs.keys())]
    if alike:
        warning += f" --shape chooses another: {listed_shapes(alike)}."
    knobs_of_all = {
        name: merged_values(own, [v for r in alike for v in r.knobs[name]]) for name, own in first.knobs.items()
    }
    return structs.replace(first, knobs=knobs_of_all, other_shapes=alike, warnings=[*first.warnings, warning])


def _reader(document: Any, path: Path) -> Callable[[dict[str, Any], Path], Recording]:
    keys = document if isinstance(document, dict) else ()
    for key, reader in READERS.items():
        if key in keys:
            return reader
    for key, what in _OTHER_FILES.items():
        if key in keys:
            raise InputError(f"{path} is {what}.")
    raise InputError(
        f"{path} is JSON, but not a Kernel Tuner cache, a T1 problem, a list of results, or those of T4, KTT, CLTune, "
        "Google Benchmark or hyperfine."
    )
