"""Where studies are kept, and finding them again."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

import platformdirs
from msgspec import Struct, structs

from ktui.core.errors import InputError, did_you_mean
from ktui.core.states import Phase
from ktui.core.study.events import Opened, Started, Stopped
from ktui.storage.event_log import DATABASE, last_event
from ktui.storage.lease import holder


class StudySummary(Struct, frozen=True):
    """A study at a glance, which is quick to read however large the study is."""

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
    return Path(os.environ.get("KTUI_HOME") or platformdirs.user_data_dir("ktui")).absolute() / "studies"


def default_folder(name: str, identity: str) -> Path:
    stem = re.sub(r"[^\w-]+", "_", name.partition(".")[0])[:60] or "study"
    return studies_folder() / f"{stem}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:6]}"


def folder_for(problem_file: Path) -> Path:
    return default_folder(problem_file.name, str(problem_file.expanduser().resolve()))


def register(folder: Path) -> None:
    """Link a study that lies elsewhere, so that it is listed with the rest."""
    if folder.parent != studies_folder():
        with contextlib.suppress(OSError):
            studies_folder().mkdir(parents=True, exist_ok=True)
            default_folder(folder.name, str(folder)).symlink_to(folder)


def is_study(path: Path) -> bool:
    return (path / DATABASE).is_file()


def find_study(given: str | os.PathLike[str]) -> Path:
    """The study that is meant by its folder, its name as listed, or its problem file."""
    path = Path(given).expanduser()
    for folder in (path, path.parent if path.name == DATABASE else path, studies_folder() / path, folder_for(path)):
        if is_study(folder):
            return folder.resolve()
    hint = did_you_mean(path.name, (link.name for link in studies_folder().glob("*") if is_study(link)))
    raise InputError(f"There is no study at {given}. {hint if hint.startswith('Did') else '`ktui ls` lists them.'}")


def run_state(folder: Path, stopped: Stopped | None) -> str:
    if holder(folder):
        return "running"
    return stopped.reason.phase if stopped else Phase.DEAD


def latest_run(folder: Path) -> tuple[Started | None, Stopped | None]:
    """How the latest engine began, and how it ended if it did, without reading the whole log."""
    started, stopped = (last_event(folder, tag) if is_study(folder) else None for tag in ("started", "stopped"))
    if not isinstance(started, Started):
        return None, None
    return started, stopped if isinstance(stopped, Stopped) and stopped.at >= started.at else None


def listing(folder: Path) -> StudySummary:
    engine, updated_at = holder(folder), (folder / DATABASE).stat().st_mtime
    try:
        (started, stopped), opened = latest_run(folder), last_event(folder, "opened")
    except InputError:
        return StudySummary(str(folder), "unreadable", "", None, updated_at=updated_at)
    state = "running" if engine else run_state(folder, stopped)
    host = engine.host if engine else started.host if started else ""
    entry = StudySummary(str(folder), state, host, engine.pid if engine else None, updated_at=updated_at)
    if not isinstance(opened, Opened):
        return entry
    device = opened.device
    return structs.replace(entry, name=opened.name, problem=opened.path, device=device.name, timing=device.timing)


def list_studies() -> list[StudySummary]:
    """Running studies first, then the most recent."""
    folders = {link.resolve() for link in studies_folder().glob("*") if os.access(link / DATABASE, os.R_OK)}
    return sorted(map(listing, folders), key=lambda entry: (entry.state != "running", -entry.updated_at))
