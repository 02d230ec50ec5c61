"""Text files as people save them, and files written whole or not at all."""

import codecs
import json
import os
import re
import secrets
import stat
import zlib
from collections.abc import Iterator
from contextlib import suppress
from gzip import BadGzipFile, GzipFile
from io import BufferedReader
from pathlib import Path
from typing import Any

import msgspec

from ktui.core.errors import InputError

MAX_BYTES = 1 << 29
"""After unpacking. A recording of 100,000 schedules with 32 samples each takes about 110 MB."""

_CHUNK_BYTES = 1 << 22
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRAY_BYTES = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(256)}
_HALF_CHARACTER = re.compile(r"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w))", re.IGNORECASE)
"""Group 1 is a lone surrogate, which is how Python writes a stray byte in JSON. No study could store one."""
_NOT_TEXT = {
    b"PK\x03\x04": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet. Save it as CSV",
    b"\xfd7zXZ": "is packed with xz. Unpack it, or pack it with gzip",
    b"BZh91AY": "is packed with bzip2. Unpack it, or pack it with gzip",
    b"\x28\xb5\x2f\xfd": "is packed with zstd. Unpack it, or pack it with gzip",
    b"SQLite format 3": "is a database. For a study, name its folder",
    b"version https://git-lfs": "is a Git LFS pointer. Run `git lfs pull` to get the file itself",
}


def read_text(path: str | Path, max_bytes: int = MAX_BYTES) -> str:
    """The text of a file, plain or gzip, however it was saved: see `decode`."""
    return decode(read_bytes(path, max_bytes))


def read_bytes(path: str | Path, max_bytes: int = MAX_BYTES) -> bytearray:
    data, whole = read_bytes_so_far(path, max_bytes)
    if not whole:
        raise InputError(f"{path} is a gzip file that was cut off. Copy it again.")
    return data


def read_bytes_so_far(path: str | Path, max_bytes: int = MAX_BYTES) -> tuple[bytearray, bool]:
    """What a text file holds, unpacked. A gzip file that was cut off gives what it can, and False."""
    data = bytearray()
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise _too_large(path, max_bytes)
            for chunk in _chunks(file):
                if not data:
                    _require_text(path, chunk)
                data += chunk
                if len(data) > max_bytes:
                    raise _too_large(path, max_bytes)
    except EOFError:
        return data, False
    except (BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file in it.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    return data, True


def decode(data: bytearray, encoding: str = "utf-8") -> str:
    """Text with `\\n` ending its lines, and no byte-order mark.

    UTF-16 and UTF-32 are told from the bytes. A byte that `encoding` has no place for is read as Windows-1252, which
    also serves a file that is all Latin-1.
    """
    if wide := _wide_encoding(data):
        text = data.decode(wide, "replace")
    else:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            text = data.decode(encoding, "surrogateescape").translate(_STRAY_BYTES)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _chunks(file: BufferedReader) -> Iterator[bytes]:
    source = GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    # read1 hands over what a gzip stream has yielded before it raises on a missing end.
    while chunk := source.read1(_CHUNK_BYTES):
        yield chunk


def _too_large(path: str | Path, max_bytes: int) -> InputError:
    return InputError(f"{path} holds more than {max_bytes >> 20:,} MiB, which is the limit. Split it or trim it.")


def _require_text(path: str | Path, start: bytes) -> None:
    for magic, what in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"{path} {what}.")
    if _wide_encoding(start) is None and b"\0" in start[:64]:
        raise InputError(f"{path} is not a text file. Check the path.")


def _wide_encoding(data: bytes | bytearray) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:16:2], data[1:16:2]
    if all(even) and odd and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if all(odd) and odd and not any(even) else None


def read_json(path: str | Path, max_bytes: int = MAX_BYTES) -> Any:
    return parse_json(read_text(path, max_bytes), path)


def parse_json(text: str, path: str | Path) -> Any:
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Check the path, or write the file again.")
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    try:
        # Slower, but it reads the NaN and Infinity that Python programs write, and places an error by line.
        return json.loads(_HALF_CHARACTER.sub(lambda found: r"\ufffd" if found[1] else found[0], text))
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path} is not valid JSON at {where}: {_json_fault(error)}. Mend it there.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or holds a number too long, to be a file for ktui.") from None


def _json_fault(error: json.JSONDecodeError) -> str:
    if error.doc.startswith(("//", "/*", "#"), error.pos):
        return "JSON has no comments"
    if error.doc.startswith(("}", "]"), error.pos) and error.doc[: error.pos].rstrip().endswith(","):
        return "a comma stands before the closing bracket"
    return error.msg.removesuffix(" at")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another place.") from None


def write_whole(path: str | Path, text: str) -> None:
    """Replace `path` in one step, so that a reader or a crash finds the old file or the new one, never a part."""
    data = text.encode("utf-8", "backslashreplace")
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is not None and not stat.S_ISREG(mode):
            Path(path).write_bytes(data)  # A device or a pipe, such as /dev/stdout, must not be replaced.
        else:
            _replace(Path(os.path.realpath(path)), data, mode)
    except FileNotFoundError:
        raise InputError(f"Cannot write {path}: its folder does not exist. Create it, or choose another.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _replace(target: Path, data: bytes, mode: int | None) -> None:
    partial = target.with_name(f".ktui-{secrets.token_hex(6)}.tmp")
    try:
        with open(partial, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
