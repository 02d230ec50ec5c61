"""PyTorch and CuPy on a GPU: memory from their own allocators, and times from their own events."""

import time
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np

from ktui.core.device_info import DeviceInfo, Peaks, Telemetry
from ktui.core.errors import DeviceError
from ktui.devices.cuda.timing.batched_samples import Batch, GpuSampler, TimedStream, Work
from ktui.devices.cuda.timing.telemetry import Monitor
from ktui.devices.protocol import Bytes, Placed, Timer
from ktui.devices.python.array_checker import ArrayChecker
from ktui.devices.python.tensors import Tensors

HEAD_START_CYCLES = 2_000_000
"""The GPU spins for about a millisecond while Python queues work, so that Python is not timed."""
CYCLES_PER_S = 4e9
"""Turns seconds into cycles to spin. It is above any GPU's clock, so a spin is never too short."""
SPIN = """
extern "C" __global__ void spin(long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""
PEAK_MATRIX_SIZE = 4096
PEAK_COPY_BYTES = 256 * 2**20
PEAK_REPEATS = 4
UUID_BYTES = 16


class GpuBuffer:
    """A `Buffer` and `CheckableBuffer` whose `data` is the library's array of bytes."""

    def __init__(self, gpu: "Gpu", data: Any) -> None:
        self._gpu = gpu
        self.data = data

    def write(self, offset: int, data: Bytes) -> None:
        self.data[offset : offset + data.size] = self._gpu.upload(data)

    def read(self, offset: int, size: int) -> Bytes:
        return self._gpu.download(self.data[offset : offset + size])

    def fill(self, offset: int, size: int, byte: int) -> None:
        self.data[offset : offset + size] = byte

    def fill_words(self, offset: int, size: int, word: int) -> None:
        low_byte, high_byte = word.to_bytes(2, "little")
        self.data[offset : offset + size : 2] = low_byte
        self.data[offset + 1 : offset + size : 2] = high_byte

    def checker(self, info: DeviceInfo) -> ArrayChecker:
        return ArrayChecker(self._gpu.library, self._gpu.free_bytes)

    def copy_from(self, other: "GpuBuffer") -> None:
        self.data[:] = other.data

    def free(self) -> None:
        self.data = None


class Gpu(TimedStream):
    """What the `Framework`s on a GPU share. Each library supplies the abstract methods."""

    library: Any
    """The module `torch` or `cupy`."""

    def __init__(self, info: DeviceInfo, cold: bool) -> None:
        super().__init__()
        self.info = info
        self.monitor = Monitor(info.uuid)
        # Twice the cache's size, since no GPU evicts in strict order of age.
        self._flush_bytes = 2 * info.cache_bytes if cold else 0
        self._flush: GpuBuffer | None = None
        """The buffer whose filling empties the L2 cache. The first flush allocates it."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: str) -> Any: ...
    @abstractmethod
    def upload(self, data: Bytes) -> Any: ...
    @abstractmethod
    def download(self, data: Any) -> Bytes: ...
    @abstractmethod
    def wait(self) -> None: ...
    @abstractmethod
    def spin(self, cycles: int) -> None: ...
    @abstractmethod
    def event(self) -> Any: ...
    @abstractmethod
    def reached(self, event: Any) -> bool: ...
    @abstractmethod
    def elapsed_ms(self, start: Any, stop: Any) -> float: ...
    @abstractmethod
    def free_bytes(self) -> int:
        """How much the library could allocate now, counting what its allocator keeps for later."""

    @abstractmethod
    def release_memory(self) -> None:
        """Hand the driver back what the library's allocator keeps for later."""

    def allocate(self, size: int) -> GpuBuffer:
        try:
            return GpuBuffer(self, self.zeros((size,), "uint8"))
        except (MemoryError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise DeviceError(
                f"Cannot allocate {size:,} bytes on the GPU; use a smaller shape. {cause}"
            ) from None

    def flush_l2(self) -> None:
        if not self._flush_bytes:
            return
        if self._flush is None:
            self._flush = self.allocate(self._flush_bytes)
        self._flush.fill(0, self._flush_bytes, 0)

    def free_flush_buffer(self) -> None:
        self._flush = None

    def time_each(self, launch: Work, count: int = 1, prepare: Work = lambda: None) -> Batch:
        """Time launches by events.

        Before each, the GPU spins for as long as the last took to queue, to hide Python's delay.
        """
        events = [(self.event(), self.event()) for _ in range(count)]
        cycles = HEAD_START_CYCLES
        was_held = True  # The GPU was still spinning when each launch had been queued.
        for start, stop in events:
            began_s = time.perf_counter()
            prepare()
            self.spin(cycles + self.dither_cycles())
            start.record()
            launch()
            stop.record()
            if was_held and self.reached(start):
                was_held = False
            queueing_s = time.perf_counter() - began_s
            cycles = min(int(queueing_s * CYCLES_PER_S), HEAD_START_CYCLES)
        self.wait()
        each_ms = [self.elapsed_ms(start, stop) for start, stop in events]
        first_start, _ = events[0]
        _, last_stop = events[-1]
        return Batch(each_ms, self.elapsed_ms(first_start, last_stop), was_held)

    def timer(self, launch: Callable[[], object]) -> Timer:
        self.flush_l2()  # So that no sample waits for the buffer to be allocated.
        return partial(GpuSampler(self, self.monitor).sample, launch)

    def telemetry(self) -> Telemetry:
        return self.monitor.read()

    def peaks(self) -> Peaks | None:
        try:
            matrix = self.zeros((PEAK_MATRIX_SIZE, PEAK_MATRIX_SIZE), "float32") + 0.3
            source = self.allocate(PEAK_COPY_BYTES)
            target = self.allocate(PEAK_COPY_BYTES)
            multiply_s = self._least_seconds(lambda: matrix @ matrix)
            copy_s = self._least_seconds(lambda: target.copy_from(source))
        except (DeviceError, ImportError, MemoryError, RuntimeError):
            return None  # There is no room beside the arguments, or no BLAS.
        flops = 2 * PEAK_MATRIX_SIZE**3
        moved_bytes = 2 * PEAK_COPY_BYTES  # Each is read and written.
        method = f"the library's float32 matrix product; a {PEAK_COPY_BYTES >> 20} MiB copy"
        return Peaks(flops / multiply_s, moved_bytes / copy_s, method)

    def _least_seconds(self, work: Work) -> float:
        return min(self.time_each(work).busy_ms for _ in range(PEAK_REPEATS)) / 1000


class TorchGpu(Tensors, Gpu):
    """The `Framework` of PyTorch on a GPU."""

    def __init__(self, torch: Any, index: int, cold: bool) -> None:
        self._torch = torch
        self.library = torch
        torch.cuda.set_device(index)
        facts = torch.cuda.get_device_properties(index)
        info = DeviceInfo(
            "python",
            facts.name,
            timer="PyTorch's GPU events",
            uuid=f"GPU-{getattr(facts, 'uuid', index)}",
            arch=facts.gcnArchName if torch.version.hip else f"sm_{facts.major}{facts.minor}",
            units=facts.multi_processor_count,
            memory_bytes=facts.total_memory,
            cache_bytes=facts.L2_cache_size,
        )
        super().__init__(info, cold)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self._torch.zeros(shape, dtype=getattr(self._torch, dtype), device="cuda")

    def upload(self, data: Bytes) -> Any:
        return self._torch.tensor(data, device="cuda")

    def download(self, data: Any) -> Bytes:
        return np.asarray(data.cpu())

    def wait(self) -> None:
        self._torch.cuda.synchronize()

    def spin(self, cycles: int) -> None:
        self._torch.cuda._sleep(cycles)

    def event(self) -> Any:
        return self._torch.cuda.Event(enable_timing=True)

    def reached(self, event: Any) -> bool:
        return bool(event.query())

    def elapsed_ms(self, start: Any, stop: Any) -> float:
        return float(start.elapsed_time(stop))

    def free_bytes(self) -> int:
        cuda = self._torch.cuda
        free_in_driver, _ = cuda.mem_get_info()
        return int(free_in_driver + cuda.memory_reserved() - cuda.memory_allocated())

    def release_memory(self) -> None:
        self._torch.cuda.empty_cache()


class CupyGpu(Gpu):
    """The `Framework` of CuPy."""

    def __init__(self, cupy: Any, index: int, cold: bool) -> None:
        self.library = cupy
        cupy.cuda.Device(index).use()
        self._spin = cupy.RawKernel(SPIN, "spin")
        facts = cupy.cuda.runtime.getDeviceProperties(index)
        uuid = facts.get("uuid", b"")[:UUID_BYTES].ljust(UUID_BYTES, b"\0")
        info = DeviceInfo(
            "python",
            facts["name"].decode(),
            timer="CuPy's GPU events",
            uuid=f"GPU-{UUID(bytes=uuid)}",
            arch=f"sm_{facts['major']}{facts['minor']}",
            units=facts["multiProcessorCount"],
            memory_bytes=facts["totalGlobalMem"],
            cache_bytes=facts["l2CacheSize"],
        )
        super().__init__(info, cold)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.library.zeros(shape, dtype)

    def upload(self, data: Bytes) -> Any:
        return self.library.asarray(data)

    def download(self, data: Any) -> Bytes:
        return np.asarray(data.get())

    def array(self, name: str, placed: Placed) -> Any:
        assert isinstance(placed.buffer, GpuBuffer)
        pointer = placed.buffer.data.data + placed.offset
        return self.library.ndarray(placed.shape, placed.dtype, pointer, placed.strides)

    def scalar(self, value: object) -> Any:
        return value

    def assign(self, target: Any, value: Any) -> None:
        target[...] = self.library.asarray(value).reshape(target.shape)

    def wait(self) -> None:
        self.library.cuda.runtime.deviceSynchronize()

    def spin(self, cycles: int) -> None:
        self._spin((1,), (1,), (np.int64(cycles),))

    def event(self) -> Any:
        return self.library.cuda.Event()

    def reached(self, event: Any) -> bool:
        return bool(event.done)

    def elapsed_ms(self, start: Any, stop: Any) -> float:
        return float(self.library.cuda.get_elapsed_time(start, stop))

    def free_bytes(self) -> int:
        free_in_driver, _ = self.library.cuda.runtime.memGetInfo()
        return int(free_in_driver + self.library.get_default_memory_pool().free_bytes())

    def release_memory(self) -> None:
        self.library.get_default_memory_pool().free_all_blocks()
