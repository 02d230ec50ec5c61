"""Compiling a C or C++ schedule into shared libraries with the system's compiler."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from ktui.core.device_info import Build, DeviceInfo, Signature
from ktui.core.environment import COMPILER_VARIABLES, variables
from ktui.core.errors import InputError
from ktui.core.failure import clip
from ktui.core.problem.kernel import SourceKernel
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices import compile_cache
from ktui.devices.source.compiler import first_error, run_compiler
from ktui.devices.source.compilers_list import LIST_HEADERS, LIST_LINKED, run_listing
from ktui.devices.source.generate_source import Source
from ktui.devices.source.macro_clashes import undefined_names

CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".C")
LIBRARY = "kernel.so"
ENTRY = "ktui_entry"
"""A function that returns the kernel's address, so the kernel may be static or mangled."""
ENTRY_PLACE = "(function name)"
ENTRY_SOURCE = (
    f'#line 1 "{ENTRY_PLACE}"\n'
    f'__attribute__((visibility("default"))) void* {ENTRY}(void) __asm__("{ENTRY}"); '
    f"void* {ENTRY}(void) {{ return (void*)&"
)
NO_UNDEFINED = "-Wl,--no-undefined"
UNRESOLVED = re.compile(r"undefined (?:reference|symbol)")
LINKS_MORE = re.compile(r"-l|-Wl,|[/@]")


class SystemCompiler:
    def __init__(self, launches: Sequence[SourceKernel], device: DeviceInfo) -> None:
        self._cpu = (device.name, device.arch)
        self._programs = {cxx: _find_compiler(cxx) for cxx in set(map(_is_cxx, launches))}
        """The compiler's command, by whether it is the one for C++."""
        identities = []
        is_gcc = True
        for program in self._programs.values():
            banner = run_compiler([*program, "--version"]).stdout
            version = banner.partition("\n")[0].strip()
            identities.append(" ".join([version, *program[1:]]))
            if "Free Software" not in banner:
                is_gcc = False
        self.identity = "; ".join(sorted(identities))
        # A schedule's names must mean its own definitions, and not libc's or those of a schedule
        # loaded earlier.
        self._linking = ["-shared", "-Wl,-Bsymbolic"]
        if is_gcc:
            self._linking.append("-fno-gnu-unique")
        self._by_name: set[str] = set()
        """The functions that are looked up by symbol, as the source cannot take their address."""
        self._drops_unreached = False
        """Set once a source needs a symbol that is not linked. Dropping code slows a build."""

    def build(self, sources: Sequence[Source], config: Config, fields: Fields) -> Build:
        binaries = []
        symbols = []
        commands = []
        for source in sources:
            symbol = self._symbol(source)
            file = _file(source, symbol)
            try:
                binaries.append(self._compile(source, file))
            except compile_cache.CompileFailed as failure:
                if symbol == ENTRY and _may_be_found_by_name(source, failure.log):
                    self._by_name.add(source.launch.function)
                    return self.build(sources, config, fields)
                reason = first_error(failure.log) or "the compiler failed without a message"
                return Build(
                    Status.COMPILE_ERROR,
                    reason,
                    clip(failure.log),
                    command=self._command_line(source, file),
                )
            symbols.append(symbol)
            commands.append(self._command_line(source, file))
        return Build(
            binaries=[str(path) for path in binaries],
            symbols=symbols,
            digest=compile_cache.digest(symbols, *(path.read_bytes() for path in binaries)),
            command=" && ".join(commands),
            signatures=[Signature(ignores_extra=True)] * len(sources),
        )

    def listings(self, sources: Sequence[Source]) -> dict[str, str]:
        commands = (
            self._command(source, str(_file(source, self._symbol(source))), "-S", "-o", "-")
            for source in sources
        )
        assembly = "\n".join(run_compiler(command).stdout for command in commands)
        return {"Source": "\n".join(source.text for source in sources), "Assembly": assembly}

    def preprocessed(self, source: Source) -> str:
        return run_compiler(self._command(source, str(_file(source, "")), "-E", "-P", "-w")).stdout

    def _symbol(self, source: Source) -> str:
        return source.launch.function if source.launch.function in self._by_name else ENTRY

    def _link_options(self, source: Source) -> list[str]:
        """The linker's options.

        Where needed they drop code that the kernel cannot reach, such as a `main` that calls into
        files which are not linked.
        """
        if self._symbol(source) != ENTRY:
            return self._linking
        # A library that is linked too could bind to the symbols of one schedule, and keep them for
        # the next.
        if not self._drops_unreached and not any(map(LINKS_MORE.match, source.launch.flags)):
            return [*self._linking, NO_UNDEFINED]
        # Its own name is given as a pattern, because a linker may refuse a plain name that is
        # static or mangled.
        name = source.launch.function
        own = f"[{name[0]}]{name[1:]}; " if name.isidentifier() else ""
        exports = compile_cache.text_file(
            "exports.map", f"{{ global: {ENTRY}; {own}local: *; }};\n"
        )
        return [
            *self._linking,
            "-ffunction-sections",
            "-Wl,--gc-sections",
            "-Xlinker",
            f"--version-script={exports}",
        ]

    def _command(self, source: Source, file: str, *output: str) -> list[str]:
        flags = list(source.launch.flags)
        optimise = [] if any(flag.startswith("-O") for flag in flags) else ["-O3"]
        includes = [f"-I{folder}" for folder in source.include_folders]
        program = self._programs[_is_cxx(source.launch)]
        return [*program, "-fPIC", "-pipe", *optimise, *includes, *output, file, *flags, "-lm"]

    def _command_line(self, source: Source, file: Path) -> str:
        return shlex.join(
            self._command(source, str(file), *self._link_options(source), "-o", LIBRARY)
        )

    def _compile(self, source: Source, file: Path) -> Path:
        def fill(folder: Path) -> list[str]:
            linking = self._link_options(source)
            # A relative name keeps the cache's path out of the binary, so identical code gives
            # identical bytes.
            command = self._command(source, file.name, *linking, "-o", str(folder / LIBRARY))
            done, reads = run_listing([*command, LIST_HEADERS, f"-Wl,{LIST_LINKED}"], file.parent)
            if done.returncode < 0 or "signal terminated program" in done.stdout:
                raise ChildProcessError("the compiler was killed")
            if done.returncode and NO_UNDEFINED in linking and UNRESOLVED.search(done.stdout):
                self._drops_unreached = True
                return fill(folder)
            if done.returncode:
                raise compile_cache.CompileFailed(done.stdout.replace(str(folder), "."))
            return reads

        flags = [*source.launch.flags, *self._linking]
        key = compile_cache.digest(
            file.parent.name,
            source.digest,
            flags,
            self.identity,
            self._cpu,
            variables(COMPILER_VARIABLES),
        )
        return compile_cache.built_entry(key, fill) / LIBRARY


def _file(source: Source, symbol: str) -> Path:
    entry = f"{ENTRY_SOURCE}{source.launch.function}; }}\n" if symbol == ENTRY else ""
    return compile_cache.text_file(
        "kernel.cpp" if _is_cxx(source.launch) else "kernel.c", source.text + entry
    )


def _is_cxx(launch: SourceKernel) -> bool:
    """Whether the file's suffix says C++. For a string, a flag such as -std=c++17 says so."""
    asks_for_cxx = any(flag.startswith(("-std=c++", "-std=gnu++")) for flag in launch.flags)
    return asks_for_cxx or launch.source.endswith(CXX_SUFFIXES)


def _may_be_found_by_name(source: Source, log: str) -> bool:
    """Whether only ENTRY failed to compile, so that the function's own symbol may still work.

    That is so for an `extern "C"` function with overloads, and for one in a linked file.
    """
    if not source.launch.function.isidentifier():
        return False
    if not first_error(log).startswith(ENTRY_PLACE):
        return "referenced by DSO" in log
    return not undefined_names(log) or any(map(LINKS_MORE.match, source.launch.flags))


def _find_compiler(cxx: bool) -> list[str]:
    """The command of the C compiler, or of the C++ compiler."""
    if cxx:
        language = "C++"
        variable = "CXX"
        names = ("c++", "g++", "clang++")
    else:
        language = "C"
        variable = "CC"
        names = ("cc", "gcc", "clang")

    given = shlex.split(os.environ.get(variable, ""))
    if given:
        path = shutil.which(given[0])
        if not path:
            raise InputError(
                f"The compiler {given[0]}, named by ${variable}, is not installed. Install or "
                "unset it."
            )
        return [os.path.abspath(path), *given[1:]]
    for name in names:
        if shutil.which(name):
            return [name]
    raise InputError(
        f"No {language} compiler is on the PATH. Install gcc or clang, or set ${variable}."
    )
