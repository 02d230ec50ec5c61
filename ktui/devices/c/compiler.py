"""From a schedule to shared libraries."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ktui.core.device import Build, DeviceInfo
from ktui.core.errors import InputError
from ktui.core.failure import clip
from ktui.core.schedule import Config, Fields
from ktui.devices import cache
from ktui.devices.sources import Unit

CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".C")
LIBRARY = "kernel.so"


class SystemCompiler:
    def __init__(self, units: Sequence[Unit], device: DeviceInfo) -> None:
        self._units, self._processor = units, (device.name, device.arch)
        self._programs = {cxx: _find_compiler(cxx) for cxx in {_is_cxx(unit) for unit in units}}
        self.identity = "; ".join(sorted(_version(program) for program in self._programs.values()))

    def build(self, config: Config, fields: Fields) -> Build:
        binaries, commands = [], []
        for unit in self._units:
            source = self._source(unit, config)
            commands.append(shlex.join(self._command(unit, str(source), "-shared", "-o", LIBRARY)))
            try:
                binaries.append(self._compile(unit, source))
            except cache.Refused as refusal:
                return Build("compile_error", _first_error(refusal.log), clip(refusal.log), command=commands[-1])
        digest = cache.digest(*(path.read_bytes() for path in binaries))
        return Build(binaries=[str(path) for path in binaries], digest=digest, command=" && ".join(commands))

    def listings(self, config: Config) -> dict[str, str]:
        commands = (self._command(unit, str(self._source(unit, config)), "-S", "-o", "-") for unit in self._units)
        return {
            "Source": "\n".join(unit.generate(config) for unit in self._units),
            "Assembly": "\n".join(_run(command).stdout for command in commands),
        }

    def _source(self, unit: Unit, config: Config) -> Path:
        return cache.text_file("kernel.cpp" if _is_cxx(unit) else "kernel.c", unit.generate(config))

    def _command(self, unit: Unit, source: str, *output: str) -> list[str]:
        flags = list(unit.launch.flags)
        optimise = [] if any(flag.startswith("-O") for flag in flags) else ["-O3"]
        includes = [f"-I{folder}" for folder in unit.include_folders]
        return [*self._programs[_is_cxx(unit)], "-fPIC", "-pipe", *optimise, *includes, *output, source, *flags, "-lm"]

    def _compile(self, unit: Unit, source: Path) -> Path:
        def fill(folder: Path) -> None:
            # A relative name keeps the cache's path out of the binary, so identical code gives identical bytes.
            done = _run(self._command(unit, source.name, "-shared", "-o", str(folder / LIBRARY)), source.parent)
            if done.returncode < 0 or "signal terminated program" in done.stdout:
                raise ChildProcessError("the compiler was killed")
            if done.returncode:
                raise cache.Refused(done.stdout.replace(str(folder), "."))

        key = cache.digest(source.parent.name, unit.digest, unit.launch.flags, self.identity, self._processor)
        return cache.entry(key, fill) / LIBRARY


def _is_cxx(unit: Unit) -> bool:
    return unit.launch.source.endswith(CXX_SUFFIXES)


def _find_compiler(cxx: bool) -> list[str]:
    variable, names = ("CXX", ("c++", "g++", "clang++")) if cxx else ("CC", ("cc", "gcc", "clang"))
    if given := shlex.split(os.environ.get(variable, "")):
        if not (path := shutil.which(given[0])):
            raise InputError(
                f"The compiler {given[0]}, named by ${variable}, is not installed. Install it or unset that."
            )
        return [os.path.abspath(path), *given[1:]]
    for name in filter(shutil.which, names):
        return [name]
    raise InputError(f"No {'C++' if cxx else 'C'} compiler is on the PATH. Install gcc or clang, or set ${variable}.")


def _version(program: list[str]) -> str:
    return " ".join([_run([*program, "--version"]).stdout.partition("\n")[0].strip(), *program[1:]])


def _run(command: list[str], folder: Path | None = None) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )


def _first_error(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()] or ["the compiler failed without a message"]
    line = next((line for line in lines if re.search(r"\berror:|undefined reference|cannot find", line)), lines[0])
    return re.sub(r"^(?:.*/)?([^/]+:\d+):\d+: (?:fatal )?error:", r"\1:", line)
