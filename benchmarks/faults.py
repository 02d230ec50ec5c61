"""The fault campaign: kill ktui's processes at random moments, and check that nothing is lost or left behind.

python -m benchmarks.faults [--faults 200] [--seed 0]

It only ever signals processes that carry its own mark in their environment. The tests run a short campaign.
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
from ktui.core.actions import Pin
from ktui.core.bundled import bundled
from ktui.core.events import Trial

KTUI = [sys.executable, "-m", "ktui"]
OPTIONS = ["--trials", "100000", "--shape", "M=48,N=48,K=48", "--strategy", "random", "--final-samples", "5"]
ROLES = {
    "engine": "ktui.engine.process",
    "runner": "Runner",
    "search": "SearchHost",
    "compile worker": "Builder",
    "compiler": "kernel.c",
}
FAULTS = (*ROLES, "viewer", "export", "interrupt")
ENTER_SCREEN, LEAVE_SCREEN = b"\x1b[?1049h", b"\x1b[?1049l"
PATIENCE_S = 120


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


class Campaign:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.rng = folder, random.Random(seed)
        self.run = [*KTUI, "run", str(bundled("examples") / "sgemm_cpu.py"), "--study", str(folder / "study"), *OPTIONS]
        self.seen: list[Trial] = []
        self.pins: dict[str, bool] = {}
        self.steerings = 0
        self.dealt: Counter[str] = Counter()

    def processes(self, word: str = "") -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter(["environ", "cmdline"]):
            marked = (process.info["environ"] or {}).get("KTUI_CAMPAIGN") == str(self.folder)
            if marked and process.pid != os.getpid() and (not word or word in (process.info["cmdline"] or [])):
                found.append(process)
        return found

    def audit(self) -> ktui.Study:
        """Read the study afresh: all that was ever visible or acknowledged must be there."""
        study = ktui.Study(self.folder / "study")
        trials = [candidate.trial for candidate in study.state.revision.trials]
        assert trials[: len(self.seen)] == self.seen, "a trial was lost or changed"
        assert len({trial.id for trial in trials}) == len(trials), "a trial was repeated"
        blamed = [(c.id, c.reason) for c in study.state.revision.trials if not c.ok]
        assert not blamed, f"innocent schedules were blamed: {blamed}"
        assert all((id in study.state.steering.pins) == on for id, on in self.pins.items()), "steering was lost"
        self.seen = trials
        return study

    def ensure_running(self) -> ktui.Study:
        if not self.processes(ROLES["engine"]):
            subprocess.run([*self.run, "--detach"], check=True, capture_output=True)
        study, count = self.audit(), len(self.seen)
        until(lambda: study.refresh() is not None and study.state.revision.trial_count > count, "the search to go on")
        return study

    def deal(self, fault: str) -> None:
        study = self.ensure_running()
        time.sleep(self.rng.uniform(0, 0.4))
        chosen = self.rng.choice(study.state.revision.trials[:8])
        study.steer(Pin([chosen.config], on := not self.pins.get(chosen.id)))
        self.pins[chosen.id], self.steerings = on, self.steerings + 1
        self.audit()
        time.sleep(self.rng.expovariate(100))
        getattr(self, f"_{fault}", lambda study: self._kill(fault))(study)
        self.dealt[fault] += 1
        self.audit()

    def finish(self) -> None:
        study = self.ensure_running()
        subprocess.run([*KTUI, "stop", str(study.folder), "--final"], check=True, capture_output=True)
        assert self.audit().winners()["winners"][0]["final"]
        self._expect_no_trace()
        assert {path.name for path in study.folder.iterdir()} == {"study.db", "lease"}

    def _kill(self, role: str) -> None:
        def strike() -> bool:
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                self.rng.choice(self.processes(ROLES[role])).kill()
                return True
            return False

        until(strike, f"a {role} to kill")
        if role == "engine":
            self._expect_no_trace()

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
        (exports := self.folder / "exports").mkdir(exist_ok=True)
        with subprocess.Popen([*KTUI, "export", str(study.folder), "-o", str(exports / "winners.json")]) as export:
            time.sleep(self.rng.uniform(0.1, 0.6))
            export.kill()
        for path in exports.iterdir():
            assert path.name == "winners.json" and json.loads(path.read_text())["winners"], "an export is not whole"

    def _interrupt(self, study: ktui.Study) -> None:
        """Ctrl-C at any moment from the start of `ktui run`: loading, opening the device, searching."""
        study.stop()
        with subprocess.Popen(self.run, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
            until(lambda: self.processes(ROLES["engine"]), "the engine to start")
            time.sleep(self.rng.uniform(0, 1.5))
            run.send_signal(signal.SIGINT)
            assert run.stderr and "Traceback" not in run.stderr.read()
        assert run.returncode == 130, f"an interrupted run exited with {run.returncode}"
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
        places = {"KTUI_HOME": f"{name}/home", "KTUI_CACHE": f"{name}/cache", "TMPDIR": f"{name}/tmp"}
        with mock.patch.dict(os.environ, places, KTUI_CAMPAIGN=name):
            running = Campaign(folder, seed)
            try:
                yield running
                running.finish()
            finally:
                for process in running.processes(ROLES["engine"]):
                    process.kill()
                until(lambda: not running.processes(), "every process to end")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="kills; Ctrl-C and killed exports come on top")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with campaign(options.seed) as running:
        while running.dealt.total() - running.dealt["interrupt"] - running.dealt["export"] < options.faults:
            running.deal(running.rng.choice(FAULTS))
    print(", ".join(f"{fault} {count}" for fault, count in sorted(running.dealt.items())))
    print(f"Nothing lost, blamed or left behind: {len(running.seen)} trials, {running.steerings} steering actions.")


if __name__ == "__main__":
    main()
