"""Text files as people save them, and files written whole or not at all."""

import codecs
import json
import os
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
    """The text of a file, plain or gzip, in UTF-8, UTF-16, UTF-32 or Windows-1252, with `\\n` ending its lines."""
    text, whole = read_text_so_far(path, max_bytes)
    if not whole:
        raise InputError(f"{path} is a gzip file that was cut off. Copy it again.")
    return text


def read_text_so_far(path: str | Path, max_bytes: int = MAX_BYTES) -> tuple[str, bool]:
    """`read_text`, but a gzip file that was cut off gives what it holds, and False."""
    data, whole = bytearray(), True
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise _too_large(path, max_bytes)
            for chunk in _chunks(file):
                data += chunk
                if len(data) > max_bytes:
                    raise _too_large(path, max_bytes)
                if len(data) == len(chunk):
                    _require_text(path, chunk)
    except EOFError:
        whole = False
    except (BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file in it.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    text = _decode(data).lstrip("\ufeff")
    return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text), whole


def _chunks(file: BufferedReader) -> Iterator[bytes]:
    source = GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    # read1 hands over what a gzip stream has yielded before it raises on a missing end.
    while chunk := source.read1(_CHUNK_BYTES):
        yield chunk


def _too_large(path: str | Path, max_bytes: int) -> InputError:
    return InputError(f"{path} holds more than {max_bytes / 2**20:,.0f} MB, which is the limit. Split it or trim it.")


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


def _decode(data: bytearray) -> str:
    if encoding := _wide_encoding(data):
        return data.decode(encoding, "replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        cut_inside_a_character = error.reason == "unexpected end of data"
        return data.decode(
            "utf-8" if cut_inside_a_character or data.startswith(codecs.BOM_UTF8) else "cp1252", "replace"
        )


def read_json(path: str | Path, max_bytes: int = MAX_BYTES) -> Any:
    return parse_json(read_text(path, max_bytes), path)


def parse_json(text: str, path: str | Path) -> Any:
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Check the path, or write the file again.")
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    try:
        # Slower, but it reads the NaN and Infinity that Python programs write, and places an error by line.
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(
            f"{path} is not valid JSON at {where}: {error.msg.removesuffix(' at')}. Mend it there."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or holds a number too long, to be a file for ktui.") from None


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
