"""Reading text and JSON files, plain or gzip, and writing files atomically."""

import json
import math
import os
import secrets
import stat
import zlib
from gzip import BadGzipFile, GzipFile
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import msgspec

from ktui.core.errors import InputError
from ktui.formats.privacy import private_opener

MAX_PROBLEM_BYTES = 16 * 2**20
MAX_BYTES = 512 * 2**20
"""After unpacking. A recording of 100,000 schedules with 32 samples each takes about 110 MB."""

_CHUNK_BYTES = 4 * 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_CHARACTERS_CHECKED_FOR_NUL = 64
"""A binary file has a NUL near its start. A text file may end in some, after a power cut."""
_UNICODE = ["utf_8", "utf_16", "utf_32"]
"""The last two count only after a byte-order mark, so at most one of these fits a file."""


def read_text(path: str | Path, max_bytes: int = MAX_BYTES, is_source: bool = False) -> str:
    """Read a text file, with `\\n` for every line end.

    Source code may have comments in any code page, as compilers allow. With `is_source`, such
    bytes become escapes, like `\\xe9`.
    """
    data = read_bytes(path, max_bytes)
    if is_source:
        return _as_lines(data.decode("utf-8-sig", "backslashreplace"), path)
    return decode(data, path)


def read_python(path: Path) -> str:
    """Read a Python file's text, as Python itself reads it."""
    try:
        text = decode_source(read_bytes(path, MAX_PROBLEM_BYTES))
    except (SyntaxError, LookupError, UnicodeError):
        raise _not_text(path) from None
    return _as_lines(text, path)


def read_bytes(path: str | Path, max_bytes: int = MAX_BYTES) -> bytearray:
    """Read a whole file, unpacking it if it is gzip."""
    data, is_whole = read_bytes_so_far(path, max_bytes)
    if not is_whole:
        raise InputError(f"{path} is a gzip file that was cut off. Copy it again.")
    return data


def read_bytes_so_far(path: str | Path, max_bytes: int = MAX_BYTES) -> tuple[bytearray, bool]:
    """Return a file's bytes, unpacked, and whether they are complete.

    Only a gzip file can show that it was cut off.
    """
    data = bytearray()
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise _too_large(path, max_bytes)
            is_packed = file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
            source = GzipFile(fileobj=file) if is_packed else file
            # read1 hands over what a gzip stream has yielded before it raises on a missing end.
            while chunk := source.read1(_CHUNK_BYTES):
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
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from None
    return data, True


def decode(data: bytes | bytearray, path: str | Path) -> str:
    """Turn a data file's bytes into text, with `\\n` for every line end."""
    from charset_normalizer import from_bytes

    match = from_bytes(
        data, cp_isolation=_UNICODE, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None:
        raise _not_text(path)
    return _as_lines(str(match), path)


def _as_lines(text: str, path: str | Path) -> str:
    """Normalize the line ends of decoded text, and refuse it if it is really binary."""
    if "\0" in text[:_CHARACTERS_CHECKED_FOR_NUL]:
        raise _not_text(path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_text(path: str | Path) -> InputError:
    return InputError(
        f"{path} is not a text file in UTF-8: it has another encoding, or is binary, as a "
        "spreadsheet or an archive is. Check the path, or save it as UTF-8 text."
    )


def _too_large(path: str | Path, max_bytes: int) -> InputError:
    return InputError(
        f"{path} holds more than {max_bytes // 2**20:,} MiB, which is the limit. "
        "Split it or trim it."
    )


def read_json(path: str | Path, max_bytes: int = MAX_BYTES) -> Any:
    """Read a JSON file, plain or gzip."""
    return parse_json(read_text(path, max_bytes), path)


def parse_json(text: str, path: str | Path) -> Any:
    """Parse the text of the JSON file `path`, or raise an InputError that places the fault."""
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Check the path, or write the file again.")
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return _parse_pythons_json(text, path)


def _parse_pythons_json(text: str, path: str | Path) -> Any:
    """Parse with the slower `json`, which reads NaN and Infinity, and gives an error's line."""
    try:
        document = json.loads(text)
        # This refuses half of a surrogate pair, which is no text, and which no study could store.
        msgspec.json.encode(document)
        return document
    except UnicodeEncodeError as error:
        escape = error.object[error.start]
        raise InputError(f"{path} holds {escape!a}, which is no character. Remove it.") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(
            f"{path} is not valid JSON at {where}: {_json_error_cause(error)}. Fix it there."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path} is nested too deeply, or holds a number too long, to be a file for ktui."
        ) from None


def _json_error_cause(error: json.JSONDecodeError) -> str:
    """Explain the usual slips in JSON that was edited by hand."""
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if after.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return "it has the markers of a merge conflict"
    if after.startswith("```"):
        return "a Markdown fence was copied with it"
    if before.endswith(",") and after.startswith(("}", "]")):
        return "a comma stands before the closing bracket"
    return error.msg.removesuffix(" at")


def make_folder(folder: Path) -> None:
    """Make a folder and its parents, or raise an InputError."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another place."
        ) from None


def write_whole(path: str | Path, text: str | bytes, private: bool = False) -> None:
    """Replace a file in one step, so that neither a reader nor a crash finds only a part of it.

    A `private` file is for its owner or their group alone. Any other keeps its permissions.
    """
    data = text.encode("utf-8", "backslashreplace") if isinstance(text, str) else text
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is not None and not stat.S_ISREG(mode):
            # A device or a pipe, such as /dev/stdout, must not be replaced.
            Path(path).write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data, mode, private)
    except FileNotFoundError:
        raise InputError(
            f"Cannot write {path}: its folder does not exist. Create it, or choose another."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _replace(target: Path, data: bytes, mode: int | None, private: bool) -> None:
    """Write a temporary file beside `target`, sync it, and rename it over `target`."""
    opener = private_opener if private else None
    partial = target.with_name(f".ktui-{secrets.token_hex(6)}.tmp")
    try:
        with open(partial, "xb", opener=opener) as file:
            if mode is not None and not private:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def full_path(path: str | Path) -> str:
    """Make a path absolute, with no `..`.

    Symbolic links are kept, unless a `..` after one leads out of its target.
    """
    plain = os.path.abspath(path)
    if ".." not in str(path):
        return plain
    real = os.path.realpath(path)
    return plain if os.path.realpath(plain) == real else real
