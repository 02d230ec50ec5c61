"""Compiling a Python kernel's launches ahead, by calling it on stand-in tensors.

Each front end compiles the launches that it meets into its own cache, where the runner finds them.
"""

import sys
from contextlib import ExitStack

from ktui.core.device_info import Build, DeviceInfo
from ktui.core.errors import KtuiError
from ktui.core.problem.kernel import Python
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices.cuda.limits import ARCHITECTURES, capability, tensor_memory_columns
from ktui.devices.protocol import KernelFailure, ProblemLoader
from ktui.devices.python.calls import bind_all, keywords_text
from ktui.devices.python.failures import as_failure
from ktui.devices.python.frameworks import library
from ktui.devices.python.stand_ins import StandIns, gpu_properties
from ktui.frontends import installed_frontends
from ktui.frontends.protocol import Binary

ONE = (1, 1, 1)


def is_cuda_gpu(device: DeviceInfo) -> bool:
    """Whether kernels are compiled for an NVIDIA GPU, and not run by an emulator or on the host."""
    return device.arch.startswith("sm_") and device.timing == "measured"


class CallCompiler:
    """The `Compiler` of a device that `calls_ahead`.

    It changes how the front ends work in its process, so it belongs in a compile worker. For a
    device that is no CUDA GPU it compiles nothing, and only finds out which schedules are pruned.
    """

    def __init__(self, device: DeviceInfo, load_problem: ProblemLoader) -> None:
        self._capability = 0
        self._gpu = None
        frontends = installed_frontends()
        if is_cuda_gpu(device):
            self._capability = capability(device.arch)
            self._gpu = gpu_properties(device)
            for frontend in frontends:
                frontend.turn_emulator_off()  # Before the problem file defines its kernels.
        problem, self._layouts = load_problem()
        self._launches = [launch for launch in problem.launches if isinstance(launch, Python)]
        self._stand_ins = StandIns(library("torch"))
        self._frontends = [frontend for frontend in frontends if frontend.compiler_version()]
        self.identity = ", ".join(frontend.compiler_version() for frontend in self._frontends)
        dynamo = sys.modules.get("torch._dynamo")
        if dynamo:
            # What torch.compile would make of stand-ins is of no use to the runner.
            dynamo.config.disable = True

    def build(self, config: Config, fields: Fields) -> Build:
        return self._build(config, fields, _Binaries(self._capability))

    def listings(self, config: Config, fields: Fields) -> dict[str, str]:
        binaries = _Binaries(self._capability)
        build = self._build(config, fields, binaries)
        parts = {"Source": [keywords_text(config)]}
        for binary in binaries.fitting:
            for title, text in binary.listings().items():
                parts.setdefault(title, []).append(text)
        parts["Log"] = [f"{build.reason}\n{build.log}".strip()]
        return {title: "\n".join(texts) for title, texts in parts.items() if any(texts)}

    def _build(self, config: Config, fields: Fields, binaries: "_Binaries") -> Build:
        status = Status.OK
        reason = ""
        log = ""
        try:
            self._call(config, fields, binaries)
        except KernelFailure as failure:
            # Any other failure may be the stand-ins' fault, as when the function reads a value.
            # The build then passes, and the runner decides.
            if failure.status in (Status.PRUNED, Status.COMPILE_ERROR):
                status = failure.status
            reason = failure.reason
            log = failure.log
        except KtuiError as error:
            reason = str(error)
        return Build(
            status,
            reason,
            log,
            frontend_binaries=[binary.path for binary in binaries.fitting],
            symbols=[binary.name for binary in binaries.fitting],
            metrics=binaries.worst_needs(),
        )

    def _call(self, config: Config, fields: Fields, binaries: "_Binaries") -> None:
        """Call the kernel's functions once, with launches that only compile."""
        layouts = self._layouts(config, fields)
        arguments = self._stand_ins.arguments(layouts)
        bound = bind_all(self._launches, self._stand_ins, arguments, config, fields)
        with as_failure(lambda: None), ExitStack() as contexts:
            for frontend in self._frontends:
                compiling = frontend.compiling_only(self._gpu, binaries.add, binaries.check_shared)
                contexts.enter_context(compiling)
            if self._gpu:
                contexts.enter_context(self._stand_ins.as_gpu(self._gpu))
            for call in bound.calls:
                call.run()


class _Binaries:
    """What one schedule compiles. Each check raises KernelFailure for what cannot fit the GPU."""

    def __init__(self, gpu_capability: int) -> None:
        self._capability = gpu_capability
        self._limits = ARCHITECTURES.get(gpu_capability)
        self._needs: list[dict[str, float]] = []
        self.fitting: list[Binary] = []

    def check_shared(self, shared_bytes: int) -> None:
        """Check a kernel's shared memory, which is known long before its binary."""
        if self._limits is None:
            return
        reason = self._limits.why_not(ONE, ONE, shared_bytes)
        if reason:
            self._needs.append({"shared_bytes": shared_bytes})
            raise KernelFailure(Status.PRUNED, reason)

    def add(self, binary: Binary) -> None:
        if binary in self.fitting:
            return
        registers, local_bytes = binary.usage()
        needs = {
            "registers": registers,
            "spill_bytes": local_bytes,
            "shared_bytes": float(binary.shared_bytes),
        }
        if self._limits:
            occupancy = self._limits.occupancy(binary.threads, registers, binary.shared_bytes)
            needs["occupancy"] = occupancy
        self._needs.append(needs)
        reason = self._why_not(binary, registers)
        if reason:
            raise KernelFailure(Status.PRUNED, reason)
        self.fitting.append(binary)

    def _why_not(self, binary: Binary, registers: int) -> str:
        if self._limits is None:
            return ""
        most_columns = tensor_memory_columns(self._capability)
        if binary.tensor_memory_columns > most_columns:
            columns = binary.tensor_memory_columns
            return f"{columns} columns of tensor memory; the device allows {most_columns}"
        return self._limits.why_not(ONE, (binary.threads, 1, 1), binary.shared_bytes, registers)

    def worst_needs(self) -> dict[str, float]:
        """Over all kernels, the worst of each figure that is known for the last one."""
        if not self._needs:
            return {}
        worst = {}
        for name in self._needs[-1]:
            values = [needs[name] for needs in self._needs if name in needs]
            worst[name] = min(values) if name == "occupancy" else max(values)
        return worst
