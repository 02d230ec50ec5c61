"""Clocks, heat and neighbours, from NVML. Only queries are made, and any of them may fail at no other cost."""

import os
import time
from typing import Any

from ktui.core.device import Telemetry

POLL_S = 0.05
PROCESS_POLL_S = 1.0
"""Listing processes takes milliseconds, far longer than a sample of a small kernel."""
SLOWDOWNS = {0x40: "hardware thermal", 0x80: "power brake", 0x08: "hardware slowdown", 0x20: "thermal"}
POWER_CAP = 0x04
LOW_CLOCK = 0.75
"""A heavy kernel meets the power cap as a matter of course. It counts only below this share of the top clock."""


class Monitor:
    def __init__(self, uuid: str) -> None:
        self._nvml: Any = None
        self._handle = None
        self._note = ""
        self._polled = self._listed = float("-inf")
        self._throttled = ""
        self._others: int | None = None
        try:
            import pynvml
        except ImportError:
            self._note = "no telemetry: pip install nvidia-ml-py"
            return
        try:
            pynvml.nvmlInit()
            try:
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            except pynvml.NVMLError:  # CUDA does not say whether a device is a slice of a partitioned GPU.
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-"))
        except pynvml.NVMLError as error:
            self._note = f"no telemetry: NVML says {str(error)!r}"
            return
        self._nvml = pynvml
        self._top_clock_mhz = self._ask("MaxClockInfo", pynvml.NVML_CLOCK_SM)

    def read(self) -> Telemetry:
        if self._nvml is None:
            return Telemetry(note=self._note)
        self._polled = float("-inf")
        milliwatts, memory = self._ask("PowerUsage"), self._ask("MemoryInfo")
        return Telemetry(
            clock_mhz=self._ask("ClockInfo", self._nvml.NVML_CLOCK_SM),
            temperature_c=self._ask("Temperature", self._nvml.NVML_TEMPERATURE_GPU),
            power_w=None if milliwatts is None else milliwatts / 1000,
            memory_bytes=None if memory is None else memory.used,
            throttled=self.throttled(),
            other_processes=self.other_processes(),
            note=self._note,
        )

    def throttled(self) -> str:
        """Why the clocks are held down, or ""."""
        if self._nvml is None or time.monotonic() < self._polled + POLL_S:
            return self._throttled
        self._polled = time.monotonic()
        reasons = self._ask("CurrentClocksEventReasons")
        if reasons is None:  # Its name before release 535 of the driver.
            reasons = self._ask("CurrentClocksThrottleReasons")
        self._note = "no word of throttling: NVML does not report it for this GPU" if reasons is None else ""
        reasons = reasons or 0
        self._throttled = next((name for bit, name in SLOWDOWNS.items() if reasons & bit), "")
        if not self._throttled and reasons & POWER_CAP and self._top_clock_mhz:
            clock_mhz = self._ask("ClockInfo", self._nvml.NVML_CLOCK_SM) or self._top_clock_mhz
            self._throttled = "power cap" if clock_mhz < LOW_CLOCK * self._top_clock_mhz else ""
        return self._throttled

    def other_processes(self) -> int | None:
        if self._nvml is None or time.monotonic() < self._listed + PROCESS_POLL_S:
            return self._others
        self._listed = time.monotonic()
        if (processes := self._ask("ComputeRunningProcesses")) is None:
            self._others = None
        else:
            others = [process for process in processes if process.pid != os.getpid()]
            # In a container NVML may give the host's ids. One of them is then this process.
            self._others = len(others) if len(others) < len(processes) else max(len(others) - 1, 0)
        return self._others

    def _ask(self, query: str, *arguments: int) -> Any:
        try:
            return getattr(self._nvml, f"nvmlDeviceGet{query}")(self._handle, *arguments)
        except (self._nvml.NVMLError, AttributeError):
            return None
