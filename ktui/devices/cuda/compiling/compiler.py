"""Compiling a CUDA schedule to cubins, and pruning it if it exceeds the GPU's limits.

No CUDA context is needed.
"""

import math
import re
import subprocess
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ktui.core.device_info import Build, DeviceInfo, Parameter, Signature
from ktui.core.errors import InputError
from ktui.core.problem.kernel import Cuda, SourceKernel, three_dimensions, whole
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices import compile_cache
from ktui.devices.cuda.compiling import compiler_output
from ktui.devices.cuda.compiling.cubin_cache import Cubin, choose_toolchains, compile_cubin
from ktui.devices.cuda.compiling.function_name import as_expression
from ktui.devices.cuda.compiling.header_folders import pycuda_folders
from ktui.devices.cuda.compiling.toolchain import Request, Toolchain
from ktui.devices.cuda.compiling.unroll_pragmas import unrolling_source
from ktui.devices.cuda.find_tools import toolkit_program
from ktui.devices.cuda.limits import Limits, cluster_fault, runs_on, with_arch_features
from ktui.devices.source.generate_source import Source

DISASSEMBLERS = {"nvdisasm": "--print-code", "cuobjdump": "--dump-sass"}
TARGET = re.compile(r"--?(?:arch|gpu-architecture|gencode|generate-code)(=.*)?")


class Geometry(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    """Dynamic shared memory only."""
    cluster: tuple[int, ...] | None = None
    """None if the launch names no cluster size."""

    @classmethod
    def of(cls, launch: Cuda, config: Config, fields: Fields) -> "Geometry":
        cluster = None
        if launch.cluster:
            cluster = three_dimensions(launch.cluster, config, fields)
        grid, block = launch.geometry(config, fields)
        return cls(grid, block, whole(launch.shared_bytes, config, fields), cluster)


class CudaCompiler:
    def __init__(self, launches: Sequence[SourceKernel], device: DeviceInfo) -> None:
        self._launches = [launch for launch in launches if isinstance(launch, Cuda)]
        self._limits = Limits(**device.limits)
        self._device = device
        self._archs = [
            launch.own_arch() or with_arch_features(device.arch) for launch in self._launches
        ]
        self._toolchains: list[list[Toolchain]] = []
        for launch, arch in zip(self._launches, self._archs, strict=True):
            if not runs_on(arch, device.arch):
                raise InputError(
                    f"{launch.function} is built for {arch}, which does not run on {device.arch}. "
                    "Remove `arch`, or the flag -arch, from the problem's kernel, or use another "
                    "GPU."
                )
            self._toolchains.append(choose_toolchains(launch.compiler, arch, device))
        self.identity = " or ".join(
            dict.fromkeys(t.identity for toolchains in self._toolchains for t in toolchains)
        )

    def build(self, sources: Sequence[Source], config: Config, fields: Fields) -> Build:
        try:
            geometries = [Geometry.of(launch, config, fields) for launch in self._launches]
        except InputError as error:
            return Build(Status.COMPILE_ERROR, str(error))
        for grid, block, shared_bytes, cluster in geometries:
            reason = self._limits.why_not(grid, block, shared_bytes)
            if not reason:
                reason = cluster_fault(cluster, grid, self._device.arch)
            if reason:
                return Build(Status.PRUNED, reason)

        compiled = self._compile(sources)
        for cubin, _ in compiled:
            if not cubin.facts.entries:
                log = cubin.facts.log
                excess = compiler_output.excess_shared(log)
                status = Status.PRUNED if excess else Status.COMPILE_ERROR
                return Build(
                    status, excess or compiler_output.first_error(log), log, command=cubin.command
                )

        cubins = [cubin for cubin, _ in compiled]
        entries = [cubin.facts.entries[index] for cubin, index in compiled]
        reason = next(filter(None, map(self._why_not, self._launches, entries, geometries)), "")
        symbols = [entry.symbol for entry in entries]
        code_digests = [cubin.facts.digest for cubin in cubins]
        return Build(
            Status.PRUNED if reason else Status.OK,
            reason,
            log="\n".join(dict.fromkeys(cubin.facts.log for cubin in cubins)),
            binaries=[str(cubin.path) for cubin in cubins],
            symbols=symbols,
            digest=compile_cache.digest(code_digests, symbols, geometries),
            metrics=self._metrics(entries, geometries),
            command=" && ".join(dict.fromkeys(cubin.command for cubin in cubins)),
            signatures=[
                Signature(parameters=[Parameter("", p.size, p.kind) for p in e.parameters])
                for e in entries
            ],
        )

    def listings(self, sources: Sequence[Source]) -> dict[str, str]:
        paths = list(
            dict.fromkeys(cubin.path for cubin, _ in self._compile(sources) if cubin.facts.entries)
        )
        listings = {"Source": "\n".join(dict.fromkeys(map(unrolling_source, sources)))}
        if not paths:
            return listings
        ptx = [path.with_suffix(".ptx").read_text(encoding="utf-8") for path in paths]
        listings["PTX"] = "\n".join(ptx)
        for name, option in DISASSEMBLERS.items():
            program = toolkit_program(name)
            if program:
                runs = [
                    subprocess.run([program, option, path], capture_output=True, text=True)
                    for path in paths
                ]
                listings["SASS"] = "\n".join(run.stdout or run.stderr for run in runs)
                break
        return listings

    def _compile(self, sources: Sequence[Source]) -> list[tuple[Cubin, int]]:
        """Each launch's cubin, and its place among that cubin's entries.

        Launches that are built alike share one cubin, and so share their __device__ variables.
        """
        functions = [as_expression(source.launch.function) for source in sources]
        recipes = [
            (
                unrolling_source(source),
                arch,
                _without_targets(source.launch.flags),
                source.include_folders + pycuda_folders(source.text),
                launch.compiler,
            )
            for source, launch, arch in zip(sources, self._launches, self._archs, strict=True)
        ]
        compiled = []
        for function, recipe, toolchains in zip(functions, recipes, self._toolchains, strict=True):
            alike = [
                name for name, other in zip(functions, recipes, strict=True) if other == recipe
            ]
            together = tuple(dict.fromkeys(alike))
            source, arch, flags, folders, _ = recipe
            cubin = compile_cubin(Request(source, together, arch, flags, folders), toolchains)
            compiled.append((cubin, together.index(function)))
        return compiled

    def _why_not(self, launch: Cuda, entry: compiler_output.Entry, geometry: Geometry) -> str:
        """Why a compiled kernel cannot be launched on the device. Empty if it can."""
        grid, block, dynamic_bytes, cluster = geometry
        threads = math.prod(block)
        shared_bytes = entry.shared_bytes + dynamic_bytes
        if entry.max_threads and threads > entry.max_threads:
            return (
                f"{threads} threads a block; the kernel's __launch_bounds__ allows "
                f"{entry.max_threads}"
            )
        reason = self._limits.why_not(grid, block, shared_bytes, entry.registers)
        if reason:
            return reason
        resident = self._device.units * self._limits.resident_blocks(
            threads, entry.registers, shared_bytes
        )
        if launch.cooperative and 0 < resident < math.prod(grid):
            return (
                f"{math.prod(grid)} blocks in a cooperative launch; the device holds {resident} "
                "at once"
            )
        return cluster_fault(entry.cluster or cluster, grid, self._device.arch)

    def _metrics(
        self, entries: list[compiler_output.Entry], geometries: list[Geometry]
    ) -> dict[str, float]:
        """Resource use for the table; with several launches, the worst figure of each kind."""
        launches = zip(entries, geometries, strict=True)
        needs = [
            (math.prod(g.block), entry.registers, entry.shared_bytes + g.shared_bytes)
            for entry, g in launches
        ]
        return {
            "registers": max(entry.registers for entry in entries),
            "spill_bytes": max(entry.spill_bytes for entry in entries),
            "shared_bytes": max(shared_bytes for _, _, shared_bytes in needs),
            "occupancy": min(self._limits.occupancy(*need) for need in needs),
        }


def _without_targets(flags: Sequence[str]) -> tuple[str, ...]:
    """The flags without those that list a project's GPUs. A schedule is built for only one."""
    kept = []
    for before, flag in pairwise(["", *flags]):
        is_targets_value = TARGET.fullmatch(before) and "=" not in before
        if not TARGET.fullmatch(flag) and not is_targets_value:
            kept.append(flag)
    return tuple(kept)
