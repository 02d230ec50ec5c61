"""Compiling `log_files.c`, and having a command's processes load it."""

import functools
import os
import platform
import shutil
import subprocess
from pathlib import Path

from ktui.devices import compile_cache
from ktui.devices.command import notes
from ktui.devices.source.compiler import first_error, run_compiler

LIBRARY = "ktui_log_files.so"
_SOURCE = Path(__file__).with_name("log_files.c")


def environment(log: Path) -> dict[str, str]:
    """The variables under which processes append their records to `log`."""
    return {"KTUI_FILE_LOG": str(log), **loading_variables()}


def loading_variables() -> dict[str, str]:
    """The variables under which processes load the library, which this builds if need be."""
    preloaded = os.environ.get("LD_PRELOAD", "")
    asan_options = os.environ.get("ASAN_OPTIONS", "")
    return {
        "LD_PRELOAD": f"{preloaded} {_library()}".strip(),
        # AddressSanitizer stops a program in which any library is loaded before its own.
        "ASAN_OPTIONS": f"verify_asan_link_order=0:{asan_options}".rstrip(":"),
    }


@functools.cache
def why_unavailable() -> str:
    """Why the library does not work on this machine, or "" if it does."""
    if not shutil.which("cc"):
        return "there is no C compiler (cc) to build the library that watches a command"
    log = notes.folder() / f"trial-{os.getpid()}"
    log.write_bytes(b"")
    try:
        subprocess.run(["/bin/sh", "-c", ":"], env=environment(log), capture_output=True)
    except compile_cache.CompileFailed as failure:
        error = first_error(failure.log)
        return f"the library that watches a command does not build here ({error})"
    if not log.read_bytes():
        folder = _library().parent
        return f"the library that watches a command cannot be loaded from {folder} (KTUI_CACHE)"
    return ""


def without_loader_errors(output: str) -> str:
    """Drop the line in which a program, as in a container, says that it cannot load the library."""
    error = f"{LIBRARY}' from LD_PRELOAD"
    if error not in output:
        return output
    return "".join(line for line in output.splitlines(keepends=True) if error not in line)


def _library() -> Path:
    return compile_cache.entry(_library_key(), _compile_into) / LIBRARY


@functools.cache
def _library_key() -> str:
    return compile_cache.digest(_SOURCE.read_bytes(), platform.machine(), platform.libc_ver())


def _compile_into(folder: Path) -> None:
    words = ["cc", "-O2", "-shared", "-fPIC", str(_SOURCE), "-o", LIBRARY, "-ldl"]
    compiler = run_compiler(words, folder)
    if compiler.returncode:
        raise compile_cache.CompileFailed(compiler.stdout)
