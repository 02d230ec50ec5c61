"""One tuner on a GPU at a time."""

import getpass
import os
import subprocess
import sys

import pytest

import ktui as api
from ktui.process.gpu_lock import GpuLock
from tests import fake_gpu
from tests.engine.test_devices import PROBLEM, SOURCE
from tests.support import ROOT, command, need
from tests.toy import QUICK

NOBODY = 65534
HOLD_AS_NOBODY = f"""
import asyncio, os, sys
from ktui.process.gpu_lock import GpuLock

async def hold():
    os.setuid({NOBODY})
    lock = GpuLock(sys.argv[1])
    print(lock.try_to_take(), flush=True)
    await asyncio.Event().wait()

asyncio.run(hold())
"""


async def test_another_users_lock_is_named_and_goes_with_its_process():
    need(os.geteuid() == 0, "needs root, to act as another user")
    uuid = f"GPU-of-test-{os.getpid()}"
    words = [sys.executable, "-c", HOLD_AS_NOBODY, uuid]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE, text=True) as other:
        holders = []

        def on_holder(holder):
            holders.append(holder)
            other.kill()

        try:
            assert other.stdout.readline() == "True\n"
            lock = GpuLock(uuid)
            await lock.take(on_holder)
            lock.release()
        finally:
            other.kill()
    assert holders == [f"nobody's ktui (process {other.pid})"]


@pytest.mark.slow
def test_a_second_tuner_waits_its_turn_and_says_for_whom(tmp_path, monkeypatch):
    fake_gpu.attach(monkeypatch)
    (tmp_path / "scale.cu").write_text(SOURCE)
    (tmp_path / "scale.py").write_text(PROBLEM)
    options = {"trials": 5000, "strategy": "random", "samples": 3}
    first = api.tune(tmp_path / "scale.py", study=tmp_path / "first", detach=True, **options)
    words = command("run", tmp_path / "scale.py", "--study", tmp_path / "second", "--trials", 1)
    with subprocess.Popen([*words, *map(str, QUICK)], stderr=subprocess.PIPE, text=True) as second:
        try:
            holder = f"{getpass.getuser()}'s ktui (process {first.engine.pid})"
            waiting = next(line for line in second.stderr if "waiting" in line)
        finally:
            first.stop()
        assert second.wait() == 0
    assert waiting == f"ktui is waiting for cuda:0, on which {holder} is tuning.\n"
    first.refresh()
    assert api.Study(tmp_path / "second").state.started.at > first.state.stopped.at
