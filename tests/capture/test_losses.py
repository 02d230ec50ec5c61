"""A capture holds the launches that take the time, and loses and leaks nothing."""

import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ktui
from ktui.storage.program_files import read_record
from tests import support

PROGRAM = ("--", sys.executable, Path(__file__).with_name("programs") / "server.py")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")


def capture(*words):
    [kernel] = json.loads(support.ktui("capture", "-o", "kernels", "--json", *words).stdout)[
        "kernels"
    ]
    return kernel


def serving():
    """A capture whose program has launched its kernel and waits, and that program's pid."""
    command = support.command("capture", "-o", "kernels", *PROGRAM, "wait")
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    return process, int(process.stdout.readline().split()[1])


def test_the_warm_up_does_not_stand_for_the_work_and_nothing_unread_is_saved(monkeypatch):
    monkeypatch.setenv("SERVER_TOKEN", "x1y2z3")
    kernel = capture("--max-size=1M", *PROGRAM, "cache")
    assert kernel["shapes"] == [{"model": 0, "dtype": "float32", "weight": 7}]
    assert "Its inputs and outputs would take the capture past 1 MiB" in kernel["notes"][0]

    captured = ktui.Captured("kernels/twice.inputs")
    timed = captured.args(np.random.default_rng(0), model=0, dtype="float32")
    assert timed["rows"] == 40 and timed["x"].any() and "rows__2" not in timed
    checked = captured.args(np.random.default_rng(1), model=0, dtype="float32")
    assert (checked["rows"], checked["rows__2"]) == (40, 1)

    for path in [Path("kernels"), *Path("kernels").rglob("*")]:
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO), path
        assert path.is_dir() or b"x1y2z3" not in path.read_bytes(), path


def test_threads_lose_no_shape_and_no_call():
    shapes = capture(*PROGRAM, "threads")["shapes"]
    assert sorted((shape["model"], shape["weight"]) for shape in shapes) == [
        (model, 2) for model in range(40)
    ]


def test_a_hang_up_keeps_the_capture():
    process, _ = serving()
    with process:
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 128 + signal.SIGHUP
    kept = ["ktui-program.json", "ktui-progress.json", "twice.inputs", "twice.py"]
    assert sorted(os.listdir("kernels")) == kept
    assert read_record(Path("kernels")).was_cut_short


def test_the_next_capture_removes_what_a_killed_one_left():
    process, program = serving()
    with process:
        process.kill()
        os.kill(program, signal.SIGKILL)
    assert list(Path("kernels").rglob("*.bin"))
    support.ktui("capture", "-o", "kernels", "--", "true")
    assert os.listdir("kernels") == []


@pytest.mark.parametrize("size", ["4k", "48k"])
def test_a_full_disk_is_named_and_the_program_goes_on(size):
    support.need(
        subprocess.run(["unshare", "-rm", "true"]).returncode == 0, "needs a mount namespace"
    )
    os.mkdir("disk")
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} tmpfs disk && exec "$@"',
        "sh",
    ]
    done = support.ktui("capture", "-o", "disk/kernels", *PROGRAM, prefix=mounted, status=1)
    assert done.stdout.startswith("ready")
    assert "The disk is full" in done.stderr and "launched no" not in done.stderr


@pytest.mark.parametrize("limit", ["--max-shapes=3", "--max-size=800K"])
def test_warm_ups_on_other_keys_give_way_to_the_key_that_takes_the_time(limit):
    kernel = capture(limit, *PROGRAM, "batches")
    assert f"Raise {limit.partition('=')[0]}" in kernel["notes"][0]
    weights = {shape["model"]: shape["weight"] for shape in kernel["shapes"]}
    assert (len(weights), weights[0]) == (3, 40)
