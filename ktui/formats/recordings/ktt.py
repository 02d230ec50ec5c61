"""Reading the JSON results of the Kernel Tuning Toolkit (KTT)."""

from pathlib import Path
from typing import Any

from msgspec import Struct, field

from ktui.core.errors import InputError
from ktui.core.problem.recording import Record, Recording
from ktui.formats.recordings import common


class _Pair(Struct, rename="pascal", gc=False):
    name: str
    value: Any


class _Computation(Struct, rename="pascal", gc=False):
    duration: float = 0.0
    overhead: float = 0.0
    compilation_overhead: float | None = None


class _Result(Struct, rename="pascal", gc=False):
    configuration: list[_Pair]
    status: str = "Ok"
    kernel_name: str = ""
    total_duration: float | None = None
    computation_results: list[_Computation] = []


class _Metadata(Struct, rename="pascal"):
    device: str = ""
    time_unit: str = ""


class _File(Struct, rename="pascal"):
    results: list[_Result]
    metadata: _Metadata = field(default_factory=_Metadata)


def read(document: dict[str, Any], path: Path) -> Recording:
    file = common.convert(document, _File, path, "KTT results file")
    scale = common.required_unit(file.metadata.time_unit or "ms", path)
    kernels = sorted({result.kernel_name for result in file.results} - {""})
    if len(kernels) > 1:
        raise InputError(f"{path} mixes the kernels {kernels[0]} and {kernels[1]}. Keep each in a file of its own.")
    found = [_record(result, scale) for result in file.results]
    warnings = [] if file.metadata.time_unit else [common.no_unit(path, "Metadata.TimeUnit")]
    return common.build_recording(path, found, name="".join(kernels), device=file.metadata.device, warnings=warnings)


def _record(result: _Result, scale: float) -> Record:
    config = {pair.name: common.knob_value(pair.value) for pair in result.configuration}
    launches = result.computation_results
    # Before KTT reported compilation apart, it was nearly all of a launch's overhead.
    compiling = sum(x.overhead if x.compilation_overhead is None else x.compilation_overhead for x in launches)
    compile_ms = common.duration_ms(compiling, scale)
    if common.normalize_word(result.status) != "ok":
        return Record(config, common.failure_status(result.status), reason=result.status, compile_ms=compile_ms)
    time = sum(x.duration for x in launches) if result.total_duration is None else result.total_duration
    return common.timed_record(config, time, None, scale, compile_ms)
