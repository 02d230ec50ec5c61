"""The fault campaign: kill ktui's processes at random, and check that nothing is lost or left.

python -m benchmarks.engine.faults [--faults 200] [--seed 0]

It only ever signals processes that carry its own mark in their environment. The tests run a short
campaign.
"""

import argparse
import contextlib
import json
import os
import pty
import random
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import psutil

import ktui
from ktui.core.resources import bundled
from ktui.core.study.actions import Finish, Pause, Pin, Undo
from ktui.core.study.events import Trial
from ktui.storage.catalog import is_study

KTUI = [sys.executable, "-m", "ktui"]
OPTIONS = ["--trials", "100000", "--shape", "M=192,N=192,K=192", "--strategy", "random"]
ENDLESS = 10**8
"""Samples of a final that is to last until it is struck."""
ROLES = {
    "engine": "ktui.engine.__main__",
    "runner": "Runner",
    "search": "SearchServer",
    "compile worker": "Builder",
    "fork server": "ForkServer",
    "compiler": "kernel.c",
}
KILLS = (*ROLES, "viewer")
ALWAYS = ("start", "search", "pause", "final")
PHASES: dict[str, tuple[str, ...]] = {
    "engine": ALWAYS,
    "runner": ALWAYS,
    "search": ALWAYS,
    "compile worker": ALWAYS,
    "fork server": ALWAYS,
    "compiler": ("search",),
    "viewer": ("search",),
    "export": ("search", "final"),
    "interrupt": ALWAYS,
}
"""Each fault, and the phases in which it is dealt. An interrupt is Ctrl-C to `ktui run`; the rest
are `kill -9`.
"""
ENTER_SCREEN = b"\x1b[?1049h"
LEAVE_SCREEN = b"\x1b[?1049l"
PATIENCE_S = 120


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


class Campaign:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self.rng = random.Random(seed)
        self.run = [
            *KTUI,
            "run",
            str(bundled("examples") / "sgemm_cpu.py"),
            "--study",
            str(folder / "study"),
            *OPTIONS,
        ]
        self.owner: subprocess.Popen[str] | None = None
        """The `ktui run` that started the engine."""
        self.seen: list[Trial] = []
        self.pins: dict[str, bool] = {}
        self.steerings = 0
        self.dealt: Counter[tuple[str, str]] = Counter()

    def processes(self, word: str = "") -> list[psutil.Process]:
        """The campaign's processes. With `word`, only those with that name or argument."""
        found = []
        for process in psutil.process_iter(["environ", "cmdline", "name"]):
            environment = process.info["environ"] or {}
            if environment.get("KTUI_CAMPAIGN") != str(self.folder) or process.pid == os.getpid():
                continue
            words = [process.info["name"], *(process.info["cmdline"] or [])]
            if not word or word in words:
                found.append(process)
        return found

    @property
    def live_owner(self) -> subprocess.Popen[str]:
        assert self.owner, "no run has been started"
        return self.owner

    def audit(self) -> ktui.Study:
        """Read the study afresh: all that was ever visible or acknowledged must be there."""
        study = ktui.Study(self.folder / "study")
        trials = [candidate.trial for candidate in study.state.revision.trials]
        assert trials[: len(self.seen)] == self.seen, "a trial was lost or changed"
        assert len({trial.id for trial in trials}) == len(trials), "a trial was repeated"
        blamed = [(c.id, c.reason) for c in study.state.revision.trials if not c.ok]
        assert not blamed, f"innocent schedules were blamed: {blamed}"
        assert all((id in study.state.steering.pins) == on for id, on in self.pins.items()), (
            "steering was lost"
        )
        self.seen = trials
        return study

    def deal(self, fault: str, phase: str) -> None:
        """Pin or unpin a schedule, deal one fault in one phase, and check that nothing was lost."""
        study = self._searching()
        time.sleep(self.rng.uniform(0, 0.4))
        chosen = self.rng.choice(study.state.revision.trials[:8])
        on = not self.pins.get(chosen.id)
        study.steer(Pin([chosen.config], on))
        self.pins[chosen.id] = on
        self.steerings += 1
        self.audit()
        with getattr(self, f"_in_{phase}")(study):
            if fault in ROLES:
                self._kill(fault)
            else:
                getattr(self, f"_{fault}")(study)
        self.dealt[fault, phase] += 1
        self.audit()

    def finish(self) -> None:
        study = self._searching()
        with self._in_final(study):
            pass
        assert {path.name for path in study.folder.iterdir()} == {"study.db", "lease", "engine.log"}

    def _start(self) -> None:
        command = [*self.run, "--final-samples", str(ENDLESS)]
        self.owner = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def _searching(self) -> ktui.Study:
        if not self.owner:
            self._start()
        folder = self.folder / "study"
        until(lambda: is_study(folder) and ktui.Study(folder).state.current, "a study")
        study = self.audit()
        count = len(self.seen)
        self._follow(study, lambda: study.state.revision.trial_count > count, "the search to go on")
        return study

    def _follow(self, study: ktui.Study, condition: Callable[[], object], what: str) -> None:
        def holds() -> object:
            owner = self.live_owner
            assert owner.poll() is None, f"the run ended: {owner.communicate()[1]}"
            study.refresh()
            return condition()

        until(holds, what)

    def _stop(self, study: ktui.Study) -> None:
        if self.owner:
            study.stop()
            self._expect_end(0)

    @contextlib.contextmanager
    def _in_start(self, study: ktui.Study) -> Iterator[None]:
        """While the engine loads, opens the device and computes the reference."""
        self._stop(study)
        self._start()
        until(lambda: self.processes(ROLES["engine"]), "the engine to start")
        time.sleep(self.rng.uniform(0, 0.6))
        yield

    @contextlib.contextmanager
    def _in_search(self, study: ktui.Study) -> Iterator[None]:
        time.sleep(self.rng.expovariate(100))
        yield

    @contextlib.contextmanager
    def _in_pause(self, study: ktui.Study) -> Iterator[None]:
        study.steer(Pause())
        time.sleep(self.rng.uniform(0, 0.5))
        yield
        if self.owner:
            study.steer(Pause(on=False))

    @contextlib.contextmanager
    def _in_final(self, study: ktui.Study) -> Iterator[None]:
        """Afterwards no half-run final may pass for a whole one, and the same command must run it
        to its end.
        """
        study.steer(Finish())
        next(activity for activity in study.watch() if activity.phase == "final")
        time.sleep(self.rng.uniform(0, 1.5))
        yield
        if self.owner:
            position = ktui.Study(study.folder).state.position
            self._follow(study, lambda: study.state.position > position, "the final to go on")
        self._stop(study)
        assert not self.audit().winners()["winners"][0]["final"], (
            "an unfinished final was exported as finished"
        )
        subprocess.run([*self.run, "--final-samples", "5"], check=True, capture_output=True)
        assert self.audit().winners()["winners"][0]["final"]
        self._expect_no_trace()
        study.steer(Undo())

    def _kill(self, role: str) -> None:
        def strike() -> bool:
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                victims = self.processes(ROLES[role])
                if role == "engine":
                    # For an instant after its fork, each of the engine's children looks like it.
                    victims = [each for each in victims if each.ppid() == self.live_owner.pid]
                self.rng.choice(victims).kill()
                return True
            return False

        until(strike, f"a {role} to kill")
        if role == "engine":
            self._expect_end(1)

    def _viewer(self, study: ktui.Study) -> None:
        terminal, theirs = pty.openpty()
        shown = b""

        def shows(code: bytes) -> bool:
            nonlocal shown
            while select.select([terminal], [], [], 0)[0]:
                shown += os.read(terminal, 1 << 16)
            return code in shown

        environment = os.environ | {"TERM": "xterm-256color"}
        viewer = subprocess.Popen(
            [*KTUI, str(study.folder)], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
        )
        until(lambda: shows(ENTER_SCREEN), "the app to start")
        time.sleep(self.rng.uniform(0, 0.5))
        viewer.kill()
        viewer.wait()
        until(lambda: shows(LEAVE_SCREEN), "the terminal to be put right")
        os.close(terminal)
        os.close(theirs)

    def _export(self, study: ktui.Study) -> None:
        exports = self.folder / "exports"
        exports.mkdir(exist_ok=True)
        with subprocess.Popen(
            [*KTUI, "export", str(study.folder), "-o", str(exports / "winners.json")]
        ) as export:
            time.sleep(self.rng.uniform(0.1, 0.6))
            export.kill()
        for path in exports.iterdir():
            assert path.name == "winners.json" and json.loads(path.read_text())["winners"], (
                "an export is not whole"
            )

    def _interrupt(self, study: ktui.Study) -> None:
        self.live_owner.send_signal(signal.SIGINT)
        self._expect_end(130)

    def _expect_end(self, status: int) -> None:
        owner = self.live_owner
        self.owner = None
        said = owner.communicate(timeout=PATIENCE_S)[1]
        assert owner.returncode == status and "Traceback" not in said, (
            f"exit {owner.returncode}: {said}"
        )
        self._expect_no_trace()

    def _expect_no_trace(self) -> None:
        until(lambda: not self.processes(), "every process to end")
        left = [*(self.folder / "tmp").iterdir(), *(self.folder / "cache").glob("*/.*")]
        assert not left, f"temporary files were left: {left}"


@contextlib.contextmanager
def campaign(seed: int) -> Iterator[Campaign]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tmp").mkdir()
        places = {
            "KTUI_HOME": f"{name}/home",
            "KTUI_CACHE": f"{name}/cache",
            "TMPDIR": f"{name}/tmp",
        }
        with mock.patch.dict(os.environ, places, KTUI_CAMPAIGN=name):
            running = Campaign(folder, seed)
            try:
                yield running
                running.finish()
            finally:
                for process in running.processes(ROLES["engine"]):
                    process.kill()
                if running.owner:
                    running.owner.communicate()
                until(lambda: not running.processes(), "every process to end")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--faults", type=int, default=200, help="kills; Ctrl-C and killed exports come on top"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with campaign(options.seed) as running:
        kills = 0
        while kills < options.faults:
            fault = running.rng.choice(list(PHASES))
            running.deal(fault, running.rng.choice(PHASES[fault]))
            if fault in KILLS:
                kills += 1
    for fault, phases in PHASES.items():
        print(f"{fault:15}", *(f"{phase} {running.dealt[fault, phase]:<4}" for phase in phases))
    print(
        f"Nothing lost, blamed or left behind: {len(running.seen)} trials, {running.steerings} "
        "steering actions."
    )


if __name__ == "__main__":
    main()
