"""Gathering what a program's processes recorded into one problem for each tunable kernel."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from ktui.capture.recording.store import Store
from ktui.capture.recording.tally import PLAIN, Entry, read_entries
from ktui.capture.records import SavedKernel, SavedLaunch
from ktui.capture.writing.problem_files import ProblemFiles
from ktui.capture.writing.selection import MOST_CONSTANTS, SavedKind, select
from ktui.core.formatting import counted
from ktui.core.schedule import Fields
from ktui.frontends.protocol import Reason

NO_OUTPUT = Reason(
    "has no output", "It writes to none of its tensors, so no schedule could be checked."
)
MORE_CONSTANTS = Reason(
    "too many constants",
    f"One key has more than {MOST_CONSTANTS} sets of constants. The {MOST_CONSTANTS} costliest "
    "are kept.",
)


class Seen(Struct):
    """A kernel that the program launched. `ktui capture --json` prints these fields."""

    name: str
    kind: str
    calls: int
    share: float
    """Of the time in all the kernels that were seen."""
    problem: str | None = None
    """Its problem file; None if it is not tunable."""
    shapes: list[Fields] = []
    notes: list[str] = []
    plain: bool = False
    """The program launches it with no autotuner."""
    why_not: str = ""
    """A few words on why it is not tunable, such as "loads addresses". `notes` say more."""
    seconds: float = 0.0
    """The time of all its calls."""


def write_problems(store: Store, folder: Path, failure: str = "") -> list[Seen]:
    """Write a problem file for each tunable kernel, and return all kernels, the costliest first.

    `failure` says how the program failed, if it did.
    """
    all_entries = list(read_entries(store.folder))
    total_s = sum(entry.seconds for entry in all_entries) or 1
    by_kernel: dict[tuple[str, str, str], list[Entry]] = {}
    for entry in all_entries:
        by_kernel.setdefault((entry.name, entry.kind, entry.kernel), []).append(entry)

    all_seen = []
    tunable = []
    for (name, kind, kernel_id), entries in by_kernel.items():
        calls = sum(entry.calls for entry in entries)
        seconds = sum(entry.seconds for entry in entries)
        launches = _selected_launches(store, entries)
        seen = Seen(name, kind, calls, seconds / total_s, plain=kind == PLAIN, seconds=seconds)
        _note_omissions(seen, entries, launches)
        all_seen.append(seen)
        if launches:
            kernel = store.kernel(kernel_id)
            kernel.identity = kernel_id
            kernel.launches = launches
            kernel.failure = failure
            reasons = [entry.authors_only for entry in entries if entry.authors_only]
            kernel.notes = list(dict.fromkeys(reasons))
            tunable.append((kernel, seen))
    _write_all(tunable, store, folder)
    return sorted(all_seen, key=lambda seen: (-seen.share, -seen.calls))


def _write_all(tunable: list[tuple[SavedKernel, Seen]], store: Store, folder: Path) -> None:
    files = ProblemFiles(folder, store, [kernel for kernel, _ in tunable])
    for kernel, seen in tunable:
        seen.shapes = kernel.weighted_shapes
        path, notes = files.write(kernel, seen.share)
        seen.problem = str(path)
        seen.notes += [*kernel.notes, *notes]


def _selected_launches(store: Store, entries: Sequence[Entry]) -> list[SavedLaunch]:
    """The launches that one kernel is tuned on, key by key."""
    by_shape: dict[str, list[Entry]] = {}
    for entry in entries:
        by_shape.setdefault(entry.shape, []).append(entry)
    launches = []
    for of_key in by_shape.values():
        saved = _saved_kinds(store, of_key)
        if saved:
            selected = select(saved, of_key)
            selected[0].kinds = sorted(kind.launch.id for kind in saved)
            launches += selected
    return launches


def _saved_kinds(store: Store, entries: Sequence[Entry]) -> list[SavedKind]:
    """The launches of these entries that were saved whole, and have an output to check."""
    # Several processes may have counted the same kind.
    by_launch = {entry.launch: entry for entry in entries if entry.launch}
    saved = []
    for entry in by_launch.values():
        launch = store.launch(entry.kernel, entry.launch)
        if launch and any(block.size for block in launch.outputs):
            saved.append(SavedKind(launch, entry))
    return saved


def _note_omissions(seen: Seen, entries: Sequence[Entry], launches: Sequence[SavedLaunch]) -> None:
    """Fill in why some or all of a kernel's calls are not in the capture."""
    for why, calls in _omitted_calls(entries, launches).most_common():
        if launches:
            seen.notes.append(f"Left out, with {counted(calls, 'call')}: {why.text}")
        else:
            seen.notes.append(why.text)
            seen.why_not = seen.why_not or why.label


def _omitted_calls(entries: Sequence[Entry], launches: Sequence[SavedLaunch]) -> Counter[Reason]:
    """The calls that are left out, by reason. A saved launch covers its key and constants."""
    chosen_ids = {launch.id for launch in launches}
    chosen = [entry for entry in entries if entry.launch in chosen_ids]
    shapes = {entry.shape for entry in chosen}
    constants = {(entry.shape, entry.constants) for entry in chosen}
    calls: Counter[Reason] = Counter()
    for entry in entries:
        if entry.launch in chosen_ids:
            continue
        if entry.left_out:
            calls[entry.left_out] += entry.calls
        elif entry.shape not in shapes:
            calls[NO_OUTPUT] += entry.calls
        elif (entry.shape, entry.constants) not in constants:
            calls[MORE_CONSTANTS] += entry.calls
    return calls
