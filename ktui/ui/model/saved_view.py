"""What a viewer was looking at, kept in the study's folder so that the next one finds it in place."""

import contextlib
import os
import threading
from pathlib import Path

import msgspec
from msgspec import Struct

from ktui.core.errors import InputError
from ktui.core.versions import refuse_newer
from ktui.formats.files import read_json, write_whole

FILE, VERSION = "view.json", 1
MAX_BYTES = 2**23


class Bookmark(Struct, frozen=True):
    version: int = VERSION
    shape: str = ""
    filter: str = ""
    sort: str = ""
    descending: bool = False
    marks: list[str] = []


class BookmarkFile:
    """`wanted` is set on the app's thread, and `save` may be called from any."""

    def __init__(self, study: Path) -> None:
        self._path, self._saving, self._is_newer = study / FILE, threading.Lock(), False
        self.wanted = self._saved = Bookmark()

    def load(self) -> Bookmark:
        """Raises InputError for a damaged file, which the next save replaces, and for a newer one, which stays."""
        if not os.path.isfile(self._path):
            return Bookmark()
        document = read_json(self._path, MAX_BYTES)
        try:
            refuse_newer(FILE, document.get("version") if isinstance(document, dict) else None, VERSION)
        except InputError:
            self._is_newer = True
            raise
        try:
            return msgspec.convert(document, Bookmark)
        except msgspec.ValidationError as error:
            raise InputError(f"{FILE} is damaged: {error}.") from None

    def assume(self, bookmark: Bookmark) -> None:
        """Take this as saved, so that only a change is written."""
        self.wanted = self._saved = bookmark

    def save(self) -> None:
        with self._saving, contextlib.suppress(InputError):  # A study that is not ours to write can still be viewed.
            if self.wanted != self._saved and not self._is_newer:
                self._saved = self.wanted
                write_whole(self._path, msgspec.json.encode(self._saved).decode() + "\n")
