"""What only the test GPU can be made to do, met by real runners."""

import asyncio
import contextlib
import ctypes.util
import math

import numpy as np
import psutil
import pytest

import ktui
from ktui.bench.builder import open_compiler
from ktui.bench.device_selectors import find_selectors
from ktui.bench.protocol import BuiltSchedule, InputSpec
from ktui.bench.requests import Measure
from ktui.bench.runner_process import RunnerProcess
from ktui.core.errors import DeviceError, InputError
from tests.fake_gpu.bench import problem_in, setup_of
from tests.support import ROOT
from tests.support import ktui as run

SOURCE = (
    '__global__ void k(float* y) { if (CRASH) asm volatile("pmevent 1;"); y[threadIdx.x] = 1; }'
)


@pytest.fixture
def problem(tmp_path):
    return problem_in(
        tmp_path, SOURCE, {"y": ktui.Output(32)}, {"y": np.ones(32)}, knobs={"CRASH": 0}
    )


@contextlib.asynccontextmanager
async def opened(problem, selector="0", keeps_spare=False):
    setup = setup_of(problem)
    runner = RunnerProcess(setup, selector)
    runner.keeps_spare = keeps_spare
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(runner.shut_down)
        info = await runner.open(setup)

        async def measure(crash=0):
            build = open_compiler(setup.program, info).build(config := {"CRASH": crash}, {})
            schedule = BuiltSchedule("id", config, build)
            return await runner.deliver(Measure(InputSpec({}), schedule, math.inf))

        yield info, measure


@pytest.mark.parametrize(
    ("fault", "error", "said"),
    [
        ("no_device", InputError, "sees no CUDA device"),
        (
            "old_driver",
            InputError,
            r"driver \(CUDA 11.4\) is older than the compiler.*580 or newer",
        ),
        ("driver_mismatch", InputError, "Reboot"),
        ("no_fabric_manager", InputError, "nvidia-fabricmanager"),
        ("compat_library", InputError, "remove the cuda-compat package"),
        ("busy", DeviceError, "Another process has this GPU"),
        ("broken", DeviceError, "not working: uncorrectable ECC error"),
        ("out_of_memory", DeviceError, "out of memory.*resumes"),
    ],
)
async def test_each_way_of_not_starting_has_its_own_message(problem, inject, fault, error, said):
    inject(fault)
    with pytest.raises(error, match=said):
        async with opened(problem):
            pass


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
async def test_no_driver(problem):
    with pytest.raises(InputError, match=r"No NVIDIA driver.*ktui check"):
        async with opened(problem):
            pass


async def test_no_pycuda(problem, inject, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pycuda'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(InputError, match=r"needs PyCUDA.*scripts/install_pycuda.py"):
        async with opened(problem):
            pass


async def test_a_driver_crash_and_a_refused_launch_each_cost_one_trial(problem, inject):
    async with opened(problem) as (_, measure):
        crash = await measure(crash=1)
        assert (crash.status, crash.culprit) == ("crash", "id")
        inject("out_of_resources")
        refused = await measure()
        assert (refused.status, refused.fatal) == ("launch_error", False)
        assert "fewer threads" in refused.reason
        inject("")
        assert (await measure()).samples_ms["id"]


def runners_with_driver():
    """The ids of this process's runners that have loaded the driver."""
    found = []
    for process in psutil.Process().children(recursive=True):
        if process.name() == "Runner" and any("libcuda" in m.path for m in process.memory_maps()):
            found.append(process.pid)
    return found


async def test_a_spare_that_has_started_the_driver_takes_over_after_a_crash(problem, inject):
    async with opened(problem, keeps_spare=True) as (_, measure):
        (first,) = runners_with_driver()
        while len(runners_with_driver()) < 2:
            await asyncio.sleep(0.01)
        (spare,) = set(runners_with_driver()) - {first}
        assert (await measure(crash=1)).status == "crash"
        assert (await measure()).samples_ms["id"]
        assert first not in runners_with_driver() and spare in runners_with_driver()
        assert (await measure(crash=1)).status == "crash"
        assert not psutil.pid_exists(spare)
    assert not runners_with_driver()


async def test_a_gpu_that_breaks_is_not_blamed_on_the_schedule(problem, inject):
    async with opened(problem) as (_, measure):
        await measure()
        inject("broken")
        with pytest.raises(DeviceError, match="The GPU is not working"):
            await measure()


async def test_arguments_that_do_not_fit_say_how_large_they_are(tmp_path, inject, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_MEMORY_MB", "16")
    async with opened(
        problem_in(tmp_path, SOURCE, {"y": ktui.Output(2**23)}, knobs={"CRASH": 0})
    ) as (_, measure):
        with pytest.raises(DeviceError, match=r"out of memory for a buffer of 32\.1 MiB"):
            await measure()


async def test_telemetry_follows_the_uuid_when_devices_are_renumbered(problem, inject, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_DEVICES", "A,B,C")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    monkeypatch.delenv("KTUI_EMULATED")  # The name alone says it.
    assert await find_selectors(setup_of(problem, device="all")) == ["0", "1"]
    async with opened(problem) as (info, measure):
        assert (info.name, info.timing) == ("ktui test GPU C (emulated on the CPU)", "emulated")
        assert (await measure()).telemetry.temperature_c == 42  # The third card's.
    with pytest.raises(InputError, match="choose from 0, 1"):
        await find_selectors(setup_of(problem, device="2"))


async def test_synchronous_launches_do_not_deadlock_the_timer(problem, inject, monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    async with opened(problem) as (_, measure):
        timing = await measure()
        assert timing.samples_ms["id"] and not timing.dropped


@pytest.mark.slow
def test_a_study_outlives_its_gpu_and_reproduces_on_the_one_that_it_used(
    tmp_path, inject, monkeypatch
):
    monkeypatch.setenv("FAKE_GPU_DEVICES", "2")
    where = ["--study", tmp_path / "study", "--device", 1]
    search = ["run", ROOT / "examples" / "affine_cuda.py", *where, "--shape", "N=999", "--trials"]
    run(*search, 3)
    inject("broken")
    assert "The GPU is not working" in run(*search, 5, status=1).stderr
    inject("")
    run(*search, 5)
    assert run("export", tmp_path / "study", "--format", "csv").stdout.count(",ok,") == 5
    monkeypatch.setenv("FAKE_GPU_DEVICES", "1")
    assert "no CUDA device '1'" in run("reproduce", tmp_path / "study", "best", status=2).stderr
