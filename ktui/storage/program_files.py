"""Reading and writing the two files in which a capture's folder describes its whole program."""

import contextlib
import json
from pathlib import Path
from typing import TypeVar

import msgspec

from ktui.core.errors import InputError
from ktui.core.programs.record import VERSION, ProgramProgress, ProgramRecord
from ktui.core.versions import refuse_newer
from ktui.formats.files import read_json, write_whole
from ktui.formats.privacy import make_private_folder
from ktui.storage.catalog import captures_folder, default_folder

RECORD = "ktui-program.json"
"""Each capture writes this."""
PROGRESS = "ktui-progress.json"
"""The program's engine writes this, or else whoever holds the folder's lease."""
Stored = TypeVar("Stored", ProgramRecord, ProgramProgress)


def has_record(folder: Path) -> bool:
    return (folder / RECORD).is_file()


def read_record(folder: Path) -> ProgramRecord:
    return _read(folder / RECORD, ProgramRecord, "Capture the program again.")


def write_record(folder: Path, record: ProgramRecord) -> None:
    _write(folder / RECORD, record)
    _register(folder)


def read_progress(folder: Path) -> ProgramProgress:
    if not (folder / PROGRESS).exists():
        return ProgramProgress()
    return _read(folder / PROGRESS, ProgramProgress, "Delete it: the studies keep the results.")


def write_progress(folder: Path, progress: ProgramProgress) -> None:
    _write(folder / PROGRESS, progress)


def list_programs() -> list[Path]:
    """The folders of the user's captured programs, the most recent first."""
    records = {path.resolve() for path in captures_folder().glob(f"*/{RECORD}")}
    newest_first = sorted(records, key=lambda path: path.stat().st_mtime, reverse=True)
    return [path.parent for path in newest_first]


def _register(folder: Path) -> None:
    """Link a capture that lies elsewhere, so that it is listed with the rest."""
    if folder.parent == captures_folder():
        return
    with contextlib.suppress(OSError):
        make_private_folder(captures_folder())
        name = default_folder(folder.name, str(folder)).name
        (captures_folder() / name).symlink_to(folder)


def _read(path: Path, kind: type[Stored], remedy: str) -> Stored:
    try:
        document = read_json(path)
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None
    if isinstance(document, dict):
        refuse_newer(path, document.get("version"), VERSION)
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from None


def _write(path: Path, value: ProgramRecord | ProgramProgress) -> None:
    # Python's own encoder, since a command's words and a folder's name may not be valid UTF-8.
    write_whole(path, json.dumps(msgspec.to_builtins(value), indent=2) + "\n", private=True)
