"""C and C++ functions on the host, built by the system's compiler."""

import _ctypes
import ctypes
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ktui.core.device import Build, DeviceInfo, Peaks, Telemetry
from ktui.core.errors import InputError
from ktui.core.failure import clip
from ktui.core.kernel import C
from ktui.core.problem import Problem
from ktui.core.program import Program
from ktui.core.schedule import Config, Fields
from ktui.devices import cache
from ktui.devices.host import HostBuffer, host_array, host_info
from ktui.devices.protocol import Argument, DeviceOptions, KernelFailure, Placed, Sample
from ktui.devices.sources import Unit

CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".C")
LIBRARY = "kernel.so"
SHORTEST_SAMPLE_NS = 50_000
"""Quicker kernels are called several times a sample, which keeps the clock's own cost out of it."""


def find_devices(problem: Problem) -> list[str]:
    return ["0"]


def open_device(problem: Problem, selector: str, options: DeviceOptions) -> "Processor":
    if selector != "0":
        raise InputError(f"A C kernel runs on the host, which is device 0; there is no device {selector}.")
    return Processor()


def open_compiler(units: Sequence[Unit], device: DeviceInfo) -> "SystemCompiler":
    return SystemCompiler(units, device)


class _Refused(Exception):
    """The compiler's log. Refusals are not cached: the cause may be a full disk or a library since installed."""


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
            except _Refused as log:
                return Build("compile_error", _first_error(str(log)), clip(str(log)), command=commands[-1])
        digest = cache.digest(*(path.read_bytes() for path in binaries))
        return Build(binaries=[str(path) for path in binaries], digest=digest, command=" && ".join(commands))

    def listings(self, config: Config) -> dict[str, str]:
        commands = (self._command(unit, str(self._source(unit, config)), "-S", "-o", "-") for unit in self._units)
        return {
            "Source": "\n".join(unit.generate(config) for unit in self._units),
            "Assembly": "\n".join(_run(command).stdout for command in commands),
        }

    def _source(self, unit: Unit, config: Config) -> Path:
        name, text = "kernel.cpp" if _is_cxx(unit) else "kernel.c", unit.generate(config)
        return cache.entry(cache.digest(name, text), lambda to: _write(to / name, text)) / name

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
            if "No space left on device" in done.stdout:
                raise OSError(28, "No space left on device", str(folder))
            if done.returncode:
                raise _Refused(done.stdout.replace(str(folder), "."))

        key = cache.digest(source.parent.name, unit.digest, unit.launch.flags, self.identity, self._processor)
        return cache.entry(key, fill) / LIBRARY


class Processor:
    def __init__(self) -> None:
        self.info = host_info("c")

    def allocate(self, size: int) -> HostBuffer:
        return HostBuffer(size)

    def load(
        self, program: Program, build: Build, config: Config, fields: Fields, arguments: Mapping[str, Argument]
    ) -> "Calls":
        calls = Calls()
        for launch, binary in zip(program.launches, build.binaries, strict=True):
            names = arguments if launch.args is None else launch.args
            calls.add(binary, launch.function, [_c_value(name, arguments[name]) for name in names])
        return calls

    def telemetry(self) -> Telemetry:
        return Telemetry()

    def peaks(self) -> Peaks | None:
        from ktui.devices.host_peaks import measure_peaks

        def load(source: str, function: str) -> Any:
            unit = Unit(C("peaks.c", function, ["-O3", "-march=native"]), source, (), "")
            build = SystemCompiler([unit], self.info).build({}, {})
            return ctypes.CDLL(build.binaries[0])[function] if build.status == "ok" else None

        return measure_peaks(load)


class Calls:
    def __init__(self) -> None:
        self._libraries: list[ctypes.CDLL] = []
        self._calls: list[tuple[Any, list[Any]]] = []
        self._repeats = 1

    def add(self, binary: str, function: str, values: list[Any]) -> None:
        try:
            self._libraries.append(library := ctypes.CDLL(binary))
        except OSError as error:
            raise KernelFailure("compile_error", str(error).replace(f"{binary}: ", "")) from None
        try:
            pointer = library[function]
        except AttributeError:
            reason = f'the source defines no function {function}; it must not be static, and in C++ needs extern "C"'
            raise KernelFailure("compile_error", reason) from None
        pointer.restype, pointer.argtypes = None, [type(value) for value in values]
        self._calls.append((pointer, values))

    def run(self) -> None:
        for function, values in self._calls:
            function(*values)

    def time(self, restore: Callable[[], None]) -> Sample:
        spent_ns = 0
        for _ in range(repeats := self._repeats):
            restore()
            start_ns = time.perf_counter_ns()
            self.run()
            spent_ns += time.perf_counter_ns() - start_ns
        self._repeats = min(max(SHORTEST_SAMPLE_NS * repeats // max(spent_ns, 1), 1), 100)
        return Sample(spent_ns / repeats / 1e6)

    def close(self) -> None:
        # Unloading OpenMP's runtime under its parked threads would crash the next schedule.
        if not any(hasattr(library, "omp_get_thread_num") for library in self._libraries) and not _has_threads():
            for library in self._libraries:
                _ctypes.dlclose(library._handle)
        self._libraries, self._calls = [], []


def _has_threads() -> bool:
    return not os.path.isdir("/proc/self/task") or len(os.listdir("/proc/self/task")) > 1


def _c_value(name: str, argument: Argument) -> Any:
    if isinstance(argument, Placed):
        return ctypes.c_void_p(host_array(argument).ctypes.data)
    dtype: Any = argument.dtype
    if dtype.kind == "c":  # Passed exactly as a struct of its two parts.
        dtype = np.dtype([("real", argument.real.dtype), ("imag", argument.real.dtype)])
    try:
        return np.ctypeslib.as_ctypes_type(dtype).from_buffer_copy(argument.tobytes())
    except NotImplementedError:
        raise InputError(f"C cannot take the scalar {name} as {dtype}; pass it as np.float32 or in an array.") from None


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


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


def _first_error(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()] or ["the compiler failed without a message"]
    line = next((line for line in lines if re.search(r"\berror:|undefined reference|cannot find", line)), lines[0])
    return re.sub(r"^(?:.*/)?([^/]+:\d+):\d+: (?:fatal )?error:", r"\1:", line)
