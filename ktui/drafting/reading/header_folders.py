"""Looks in the usual places of a project for the headers that its build would give with -I."""

from collections.abc import Iterator
from pathlib import Path

from ktui.devices.source.read_sources import find_header, included, read_source
from ktui.formats.files import full_path

MOST_LEVELS_UP = 4
HEADER_FOLDER_NAMES = (".", "include", "inc", "common", "Common")


def missing_header_folders(source: Path, given: list[str]) -> list[str]:
    """The nearest folder with each of a source's headers that is not beside it or in `given`."""
    folder = Path(full_path(source)).parent
    found: list[str] = []
    for quoted, angled, _ in included(read_source(str(source))):
        name = quoted or angled
        if not name or any(find_header(name, [str(folder), *given, *found])):
            continue
        for candidate in _project_folders(folder):
            if (candidate / name).is_file():
                found.append(str(candidate))
                break
    return found


def _project_folders(start: Path) -> Iterator[Path]:
    """The usual folders for headers, from `start` up to the root of its project."""
    for level in [start, *start.parents][:MOST_LEVELS_UP]:
        if len(level.parts) <= 2 or level == Path.home():  # Such as /usr, which is no project.
            return
        yield from (level / name for name in HEADER_FOLDER_NAMES)
        if (level / ".git").exists():
            return
