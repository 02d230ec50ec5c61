"""Where studies are kept on disk, and how to find and list them."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

import platformdirs
from msgspec import Struct, structs

from ktui.core.errors import InputError
from ktui.core.states import Phase
from ktui.core.study.events import Opened, Started, Stopped
from ktui.formats.privacy import is_for_group, make_private_folder
from ktui.storage.event_log import DATABASE, last_event
from ktui.storage.lease import holder

StrPath = str | os.PathLike[str]


class StudySummary(Struct, frozen=True):
    """One row of `ktui ls`. It is quick to read however large the study is."""

    study: str
    state: str
    """"running", "finished", "stopped", "failed", "dead" (its engine vanished) or "unreadable"."""
    host: str
    pid: int | None
    name: str = ""
    problem: str = ""
    device: str = ""
    timing: str = ""
    updated_at: float = 0.0


def studies_folder() -> Path:
    return (
        Path(os.environ.get("KTUI_HOME") or platformdirs.user_data_dir("ktui")).absolute()
        / "studies"
    )


def captures_folder() -> Path:
    return studies_folder().with_name("captures")


def close_default_folders() -> None:
    """Keep other users out of the folders of studies and captures, whoever made them and with
    whatever umask.
    """
    for folder in (studies_folder(), captures_folder()):
        if folder.is_dir() and not is_for_group(folder):
            folder.chmod(0o700)


def default_folder(name: str, identity: str) -> Path:
    stem = re.sub(r"[^\w-]+", "_", name.partition(".")[0])[:60] or "study"
    return studies_folder() / f"{stem}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:6]}"


def folder_for(problem_file: Path) -> Path:
    return default_folder(problem_file.name, str(problem_file.expanduser().resolve()))


def register(folder: Path) -> None:
    """Link a study that lies elsewhere, so that it is listed with the rest."""
    with contextlib.suppress(OSError):
        close_default_folders()
        if folder.parent != studies_folder():
            make_private_folder(studies_folder())
            default_folder(folder.name, str(folder)).symlink_to(folder)


def is_study(path: Path) -> bool:
    return (path / DATABASE).is_file()


def find_study(given: StrPath) -> Path:
    """The folder of a study, given that folder, its name in `ktui ls`, or its problem file."""
    path = Path(given).expanduser()
    for folder in (
        path,
        path.parent if path.name == DATABASE else path,
        studies_folder() / path,
        folder_for(path),
    ):
        if is_study(folder):
            return folder.resolve()
    names = {link.name.lower(): link.name for link in studies_folder().glob("*") if is_study(link)}
    close = get_close_matches(path.name.lower(), names, cutoff=0.5)
    hint = f"Did you mean {names[close[0]]}?" if close else "`ktui ls` lists them."
    raise InputError(f"There is no study at {given}. {hint}")


def run_state(folder: Path, stopped: Stopped | None) -> str:
    if holder(folder):
        return "running"
    return stopped.reason.phase if stopped else Phase.DEAD


def latest_run(folder: Path) -> tuple[Started | None, Stopped | None]:
    """The latest engine's start, and its stop if it has one. The rest of the log is not read."""
    if not is_study(folder):
        return None, None
    started = last_event(folder, "started")
    stopped = last_event(folder, "stopped")
    if not isinstance(started, Started):
        return None, None
    if isinstance(stopped, Stopped) and stopped.at >= started.at:
        return started, stopped
    return started, None


def summarize(folder: Path) -> StudySummary:
    engine = holder(folder)
    updated_at = (folder / DATABASE).stat().st_mtime
    try:
        started, stopped = latest_run(folder)
        opened = last_event(folder, "opened")
    except InputError:
        return StudySummary(str(folder), "unreadable", "", None, updated_at=updated_at)
    if engine:
        entry = StudySummary(str(folder), "running", engine.host, engine.pid, updated_at=updated_at)
    else:
        state = run_state(folder, stopped)
        host = started.host if started else ""
        entry = StudySummary(str(folder), state, host, None, updated_at=updated_at)
    if not isinstance(opened, Opened):
        return entry
    device = opened.device
    return structs.replace(
        entry, name=opened.name, problem=opened.path, device=device.name, timing=device.timing
    )


def list_studies() -> list[StudySummary]:
    """All of the user's studies."""
    folders = {
        link.resolve() for link in studies_folder().glob("*") if os.access(link / DATABASE, os.R_OK)
    }
    return in_listing_order(map(summarize, folders))


def in_listing_order(entries: Iterable[StudySummary]) -> list[StudySummary]:
    """Running studies first, then the most recent."""
    return sorted(entries, key=lambda entry: (entry.state != "running", -entry.updated_at))
