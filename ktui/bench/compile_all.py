"""Compiling many schedules with no study and no device, for `ktui check`."""

import asyncio
from collections.abc import Sequence

from msgspec import structs

from ktui.bench.compile_pool import CompilePool
from ktui.bench.compile_workers import CompileWorkers
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.inputs.parameter_check import mismatch
from ktui.bench.loading.problem_source import ProblemSource
from ktui.core.device_info import Build, DeviceInfo
from ktui.core.failure import cause
from ktui.core.problem.program import Program
from ktui.core.problem.tensor_map import TensorMap
from ktui.core.schedule import Config
from ktui.core.states import Status
from ktui.core.study.settings import Settings
from ktui.devices import compile_cache, device_kind
from ktui.devices.host import usable_cores
from ktui.devices.protocol import ArrayLayout, KindWithTensorMaps

ALIKE_FAILURES = 4
"""Compiling stops when this many first schedules all fail in the same way."""


def compile_all(
    program: Program,
    device: DeviceInfo,
    configs: Sequence[Config],
    inputs: HostInputs,
    source: ProblemSource | None = None,
) -> tuple[str, list[Build]]:
    """Build schedules on all cores, and check each build against the arguments.

    Returns the compiler's identity and the builds, which stop early if the first all fail alike.
    """

    async def build_some(pool: CompilePool, some: Sequence[Config]) -> list[Build]:
        builds = await asyncio.gather(*(pool.build(config, inputs.fields) for config in some))
        return [
            _checked(build, config, program, device, inputs)
            for build, config in zip(builds, some, strict=True)
        ]

    async def build_all() -> tuple[str, list[Build]]:
        workers = CompileWorkers(min(usable_cores(), len(configs)))
        pool = CompilePool(workers, program, device, Settings().compile_timeout_s, source)
        try:
            identity = await pool.identity()
            first_count = max(ALIKE_FAILURES, pool.size)
            builds = await build_some(pool, configs[:first_count])
            if not _all_fail_alike(builds):
                builds += await build_some(pool, configs[first_count:])
            return identity, builds
        finally:
            workers.close()

    compile_cache.trim()
    return asyncio.run(build_all())


def _all_fail_alike(builds: list[Build]) -> bool:
    if builds[0].status in (Status.OK, Status.PRUNED):
        return False
    causes = {cause(build.status, build.reason) for build in builds}
    return len(causes) == 1


def _checked(
    build: Build, config: Config, program: Program, device: DeviceInfo, inputs: HostInputs
) -> Build:
    """The build, marked as a launch error if it could not be launched with these arguments."""
    if build.status != Status.OK:
        return build
    if device.calls_ahead and (build.reason or not build.symbols):
        why = build.reason or "it launches no Triton kernel"
        reason = f"cannot be compiled with no GPU; {why}"
        return structs.replace(build, status=Status.LAUNCH_ERROR, reason=reason)
    reason = mismatch(program, build, inputs, config) or _tensor_map_fault(inputs, config, device)
    if reason:
        return structs.replace(build, status=Status.LAUNCH_ERROR, reason=reason, log="")
    return build


def _tensor_map_fault(inputs: HostInputs, config: Config, device: DeviceInfo) -> str:
    """Why the driver would refuse one of the arguments' tensor maps. Empty if it would not."""
    kind = device_kind(device.kind)
    if not isinstance(kind, KindWithTensorMaps):
        return ""
    for name, argument in inputs.arguments.items():
        if not isinstance(argument, TensorMap):
            continue
        slot = inputs.resolve(argument.array, config)
        layout = ArrayLayout(slot.shape, slot.strides, slot.dtype, slot.origin)
        fault = kind.tensor_map_fault(name, argument, layout, config, inputs.fields, device.arch)
        if fault:
            return fault
    return ""
