"""Diffs of the user's files that keep each file's encoding, line ends and byte-order mark."""

import bisect
import codecs
import difflib
import io
import os
import re
import tokenize
from collections.abc import Iterable

from ktui.formats.export.patch.edits import Edit, edited
from ktui.formats.files import read_bytes

NO_FINAL_NEWLINE = b"\n\\ No newline at end of file\n"
NEEDS_QUOTING = re.compile(rb'["\\\x00-\x1f]')


class UserFile:
    """A source file as it is on the disk. Edits are placed by offsets into `text`."""

    def __init__(self, path: str, is_python: bool) -> None:
        self.path = path
        self._data = bytes(read_bytes(path))
        self._encoding = "utf-8"
        if is_python:
            self._encoding, _ = tokenize.detect_encoding(io.BytesIO(self._data).readline)
        if self._data.startswith(codecs.BOM_UTF8):
            self._encoding = "utf-8-sig"
        self._raw_text = self._data.decode(self._encoding, "surrogateescape")
        self.text = re.sub(r"\r\n?", "\n", self._raw_text)

    def diff(self, edits: Iterable[Edit], folder: str) -> bytes:
        """The edits as a unified diff, with the file's path from `folder`. Empty for no change.

        It has no `diff --git` line. With one, git takes paths from the top of the repository, and
        in a subfolder skips the file without a word.
        """
        raw_text = edited(self._raw_text, self._with_own_line_ends(edits))
        new_data = raw_text.encode(self._encoding, "surrogateescape")
        name = os.fsencode(os.path.relpath(os.path.realpath(self.path), folder))
        lines = difflib.diff_bytes(
            difflib.unified_diff,
            io.BytesIO(self._data).readlines(),
            io.BytesIO(new_data).readlines(),
            _label(b"a/" + name),
            _label(b"b/" + name),
        )
        return b"".join(map(_terminated, lines))

    def _with_own_line_ends(self, edits: Iterable[Edit]) -> list[Edit]:
        """The edits, placed in and written for the text whose line ends may be CRLF."""
        first_line_end = re.search(r"\r\n?|\n", self._raw_text)
        line_end = first_line_end[0] if first_line_end else "\n"
        pairs = re.finditer("\r\n", self._raw_text)
        pair_offsets = [pair.start() - count for count, pair in enumerate(pairs)]

        def raw_offset(offset: int) -> int:
            return offset + bisect.bisect_left(pair_offsets, offset)

        placed = []
        for span, text, knob in edits:
            raw_span = span._replace(start=raw_offset(span.start), end=raw_offset(span.end))
            placed.append(Edit(raw_span, text.replace("\n", line_end), knob))
        return placed


def _label(name: bytes) -> bytes:
    """A file's name as git reads it in a diff's header."""
    if NEEDS_QUOTING.search(name):
        return b'"%s"' % NEEDS_QUOTING.sub(lambda byte: b"\\%03o" % ord(byte[0]), name)
    if b" " in name:
        return name + b"\t"
    return name


def _terminated(line: bytes) -> bytes:
    return line if line.endswith(b"\n") else line + NO_FINAL_NEWLINE
