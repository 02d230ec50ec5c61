"""A search survives whatever happens to its processes, and only ever has one writer."""

import contextlib
import json
import os
import resource
import signal
import socket
import sqlite3
import stat
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import ktui as api
from ktui.core.study.actions import Pin
from ktui.storage import lease
from tests.support import command, ktui, wait_for
from tests.toy import ENDLESS, QUICK, descendants, exported, fresh, is_alive, rows, write_toy


def state_of(study):
    return json.loads(ktui("ls", study, "--json").stdout)[0]


@pytest.mark.slow
def test_kill_9_loses_no_trial_or_pin_and_leaves_nothing_behind(running, tmp_path):
    pinned = running.state.revision.trials[2]
    running.steer(Pin([pinned.config]))
    engine, seen = (
        running.engine,
        [(c.id, c.trial.samples_ms) for c in fresh(running).revision.trials],
    )
    family = descendants(engine.pid)
    listed = state_of(running.folder)
    assert (listed["state"], listed["pid"], listed["host"]) == ("running", engine.pid, engine.host)
    os.kill(engine.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, family)), "the engine's children to end")
    wait_for(lambda: not Path(engine.socket).parent.exists(), "its private folder to go")
    assert state_of(running.folder)["state"] == "dead"

    total = fresh(running).revision.trial_count + 5
    ktui("run", tmp_path / "toy.py", "--study", running.folder, "--trials", total)
    trials = fresh(running).revision.trials
    assert [(c.id, c.trial.samples_ms) for c in trials[: len(seen)]] == seen
    assert len({c.id for c in trials}) == len(trials) == total
    assert [pin["id"] for pin in exported(running.folder)["pins"]] == [pinned.id]
    assert state_of(running.folder)["state"] == "finished"


@pytest.mark.slow
def test_killing_the_engines_children_blames_no_schedule(running):
    for _ in range(2):
        for child in psutil.Process(running.engine.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "ktui.process" in " ".join(child.cmdline()):
                    child.kill()
        count = fresh(running).revision.trial_count
        wait_for(lambda: fresh(running).revision.trial_count > count + 4, "the search to go on")  # noqa: B023
    assert all(candidate.ok for candidate in running.state.revision.trials)


@pytest.mark.parametrize(
    ("number", "status", "after"), [(signal.SIGINT, 130, "stopped"), (signal.SIGHUP, -1, "running")]
)
def test_an_interrupt_stops_the_search_and_a_hang_up_does_not(tmp_path, number, status, after):
    problem, folder = write_toy(tmp_path, **ENDLESS), tmp_path / "study"
    with subprocess.Popen(
        command("run", problem, "--study", folder, "--trials", 5000, *QUICK), stderr=subprocess.PIPE
    ) as run:
        assert b"Tuning" in run.stderr.readline()
        study = api.Study(folder)
        wait_for(lambda: fresh(study).revision.trial_count > 2)
        run.send_signal(number)
        assert run.wait() == status
    assert state_of(folder)["state"] == after
    ktui("stop", folder)
    assert exported(folder)["winners"][0]["final"] is False


def test_a_second_run_follows_the_first_and_leaves_it_running(running, tmp_path):
    engine = running.engine
    with subprocess.Popen(
        command("run", tmp_path / "toy.py", "--study", running.folder), stderr=subprocess.PIPE
    ) as second:
        assert b"following it" in second.stderr.readline() + second.stderr.readline()
        second.send_signal(signal.SIGINT)
        assert second.wait() == 130
    assert running.engine == engine


@pytest.mark.slow
def test_another_hosts_lease_is_respected_until_it_goes_stale(running):
    running.stop()
    file = running.folder / lease.FILE
    file.write_text(json.dumps({"host": "node7", "pid": 4242}))
    assert (state_of(running.folder)["state"], state_of(running.folder)["host"]) == (
        "running",
        "node7",
    )
    assert "runs on node7" in ktui("pin", running.folder, "best", status=2).stderr
    assert not running.resume()
    os.utime(file, (0, time.time() - lease.STALE_S - 1))
    assert running.resume()


@pytest.mark.slow
def test_a_study_that_cannot_grow_stops_with_the_cause_and_resumes(tmp_path):
    problem = write_toy(tmp_path, **ENDLESS)
    study = api.tune(
        problem, detach=True, trials=5000, strategy="random", samples=3, final_samples=5
    )
    with subprocess.Popen(command("run", problem), stderr=subprocess.PIPE, text=True) as follower:
        follower.stderr.readline()
        wait_for(
            lambda: psutil.Process(follower.pid).net_connections("unix"), "it to start watching"
        )
        count = fresh(study).revision.trial_count
        wait_for(lambda: fresh(study).revision.trial_count > count + 3)
        resource.prlimit(study.engine.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        assert "Cannot write to" in follower.stderr.read() and follower.wait() == 1
    count = len(rows(problem))
    ktui("run", problem, "--trials", count + 2)
    assert len(rows(problem)) == count + 2


def test_rubbish_and_silence_on_the_socket_hold_nothing_up(running):
    path = running.engine.socket
    assert stat.S_IMODE(os.stat(os.path.dirname(path)).st_mode) == 0o700
    messages = [
        b"\x00\xff\n",
        b"[" * 100_000 + b"\n",
        b'{"type":"Steer","action":{"do":"pin","configs":[{"NO":1}]}}\n',
    ]
    for message in messages:
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(path)
            link.sendall(message)
            assert json.loads(link.makefile().readline())["outcome"] == "input"
    with socket.socket(socket.AF_UNIX) as mute, socket.socket(socket.AF_UNIX) as deaf:
        mute.connect(path)
        deaf.connect(path)
        deaf.sendall(b'{"type":"Watch"}\n')
        count = fresh(running).revision.trial_count
        wait_for(lambda: fresh(running).revision.trial_count > count + 5, "the search to go on")
    assert not running.state.steering.pins


@pytest.mark.slow
def test_a_newer_or_damaged_study_is_refused_and_left_alone(running):
    running.stop()
    database = running.folder / "study.db"
    with sqlite3.connect(database) as connection:
        connection.execute("PRAGMA user_version = 99")
    for content, message in (
        (database.read_bytes(), "newer ktui"),
        (b"not a database" * 100, "Cannot read"),
    ):
        database.write_bytes(content)
        for words in (("export",), ("run",), ("pin", "best")):
            assert message in ktui(words[0], running.folder, *words[1:], status=2).stderr
        assert database.read_bytes() == content


def test_emptying_the_compile_cache_under_a_search_blames_no_schedule(tmp_path, monkeypatch):
    # The first build of US=200 loses the cache as it starts, and the first launch of US=400 takes
    # the waiting binaries.
    compiler, cache = tmp_path / "cleaningcc", tmp_path / "cache"
    compiler.write_text(
        "#!/bin/sh\n"
        f'grep -qs "US 200" kernel.c && mkdir {tmp_path}/once && rm -rf {cache}\n'
        'exec cc "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("KTUI_CACHE", str(cache))
    then = f'if (US == 400 && !system("mkdir {tmp_path}/again")) system("rm -rf {cache}");'
    ktui("run", problem := write_toy(tmp_path, then), *QUICK)
    assert [row["status"] for row in rows(problem)] == ["ok"] * 4
    assert (tmp_path / "once").exists() and (tmp_path / "again").exists()
