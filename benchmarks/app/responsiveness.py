"""How the app feels on a real pseudo-terminal: start-up, keys, memory, traffic and idling.

python -m benchmarks.app.responsiveness [--trials 20000] [--keys 300] [--beside CHECKOUT]

The terminal has 120x36 cells and 256 colours. The study's times are synthetic. Its first trials are
written straight into the log; a real engine then replays more at random, and those stream in while
the keys are timed. With --beside, the app of another checkout of ktui is measured in the same run,
on the same study.
"""

import argparse
import itertools
import os
import random
import re
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import psutil

import ktui
from benchmarks.app.terminal import Terminal
from ktui.client.study import Study
from ktui.core.problem.recording import Record
from ktui.core.resources import bundled
from ktui.core.schedule import schedule_id
from ktui.core.states import Origin, StopReason
from ktui.core.statistics import quantile
from ktui.core.study.actions import Pause
from ktui.core.study.events import Stopped, Trial
from ktui.storage.event_log import EventLog

KTUI = [sys.executable, "-m", "ktui"]
RUNS = 5
WATCH_S = 10.0
FIRST_TRIALS = 5
"""How many trials a real engine runs, so that the study has all that a real one has."""
SAMPLES = 16
TRIALS_PER_S = 25
TITLE_LINE = 3
"""The line of the screen that has the panels' titles."""
CTRL_C = "\x03"
CTRL_D = "\x04"
CTRL_U = "\x15"
MOVES = ("j", "j", "j", CTRL_D, "j", "k", "G", "k", CTRL_U, "g", "j", "k")
PAGE_TITLES = {"2": "Samples", "3": "Failures", "4": "by trial", "5": "Cost of", "8": "Study"}
PROBLEM = """
import itertools, math, random
import ktui
from ktui.core.problem.kernel import Replay
from ktui.core.problem.recording import Record, Recording

SIZES = {"BM": 6, "BN": 6, "BK": 6, "TM": 6, "TN": 6, "VEC": 4, "WARPS": 4}
KNOBS = {name: [2**power for power in range(size)] for name, size in SIZES.items()}
rng = random.Random(0)

def record(values):
    config = dict(zip(KNOBS, values))
    if config["TN"] == 32 and config["VEC"] == 8:
        return Record(config, "compile_error", reason="static assertion failed", compile_ms=30)
    cost = sum(abs(math.log2(value) - 2) / (4 + place) for place, value in enumerate(values))
    return Record(config, time_ms=math.exp(cost + rng.random() / 9), compile_ms=30)

records = [record(values) for values in itertools.product(*KNOBS.values())]
kernel = Replay(Recording("synthetic", "no device", KNOBS, records), noise=0.01, pace=1.0)
problem = ktui.Problem(kernel=kernel, space=KNOBS, args=lambda rng: {})
"""


class Load(NamedTuple):
    """What the app costs while no key is pressed."""

    kilobytes_per_s: float
    cpu_percent: float


def build_study(folder: Path, trials: int) -> Study:
    """A stopped study with this many trials."""
    path = folder / "synthetic.py"
    path.write_text(PROBLEM)
    study = ktui.tune(
        path,
        study=folder / "study",
        trials=FIRST_TRIALS,
        strategy="random",
        finalists=2,
        final_samples=9,
    )
    records = runpy.run_path(str(path))["records"]
    more_trials = itertools.islice(untried_trials(study, records), trials - FIRST_TRIALS)
    stopped = Stopped(StopReason.STOPPED, at=time.time(), elapsed_s=trials / TRIALS_PER_S)
    with closing(EventLog(study.folder)) as log:
        log.append(study.state.position, [*more_trials, stopped])
    return study


def untried_trials(study: Study, records: list[Record]) -> Iterator[Trial]:
    """A trial for each record that the study lacks, in a random order."""
    rng = random.Random(1)
    rng.shuffle(records)
    shape = study.state.shapes[0]
    for number, record in enumerate(records):
        id = schedule_id(record.config)
        if study.state.revision.get(shape, id):
            continue
        samples_ms = []
        if record.time_ms:
            samples_ms = [record.time_ms * rng.gauss(1, 0.01) for _ in range(SAMPLES)]
        yield Trial(
            id,
            shape,
            record.config,
            record.status,
            samples_ms,
            record.reason,
            origin=Origin.RANDOM,
            elapsed_s=number / TRIALS_PER_S,
            at=time.time(),
        )


def time_help(app: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run([*app, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def time_first_frame(app: list[str], folder: Path) -> float:
    """Seconds to the first frame of a new search, whose engine starts at the same time."""
    study = tempfile.mkdtemp(dir=folder)
    with Terminal([*app, str(bundled("examples") / "sgemm_cpu.py"), "--study", study]) as terminal:
        seconds = terminal.until("? help") - terminal.started_at
        terminal.until("Candidates")
    Study(study).stop()
    return seconds


def attach(terminal: Terminal) -> float:
    """Seconds until the table shows the count of all rows, and the best's samples."""
    titles = re.compile(r"1 of [\d,]+ .*Schedule \w{8}")
    return terminal.until(lambda: titles.search(terminal.line(TITLE_LINE))) - terminal.started_at


def time_keys(terminal: Terminal, count: int) -> list[float]:
    """Seconds from each key to the bytes that show its effect: moves, pages and the help."""
    rng = random.Random(2)
    delays: list[float] = []

    def press(key: str, shows: Callable[[], object]) -> None:
        terminal.watch(rng.uniform(0.03, 0.15))
        sent_at = terminal.send(key)
        delays.append(terminal.until(shows) - sent_at)

    def selected() -> str:
        return terminal.line(TITLE_LINE).partition("Schedule")[2][:9]

    def move(key: str) -> None:
        before = selected()
        press(key, lambda: selected() != before)

    def turn(key: str, title: str) -> None:
        press(key, lambda: title in terminal.line(TITLE_LINE))

    pages = itertools.cycle(PAGE_TITLES.items())
    while len(delays) < count:
        for key in MOVES:
            move(key)
        turn(*next(pages))
        turn("1", "Candidates")
        press("?", lambda: "Keys" in terminal.line(1))
        turn("q", "Candidates")
    return delays


def time_table_change(terminal: Terminal, keys: str, sign: str) -> float:
    """Seconds from the keys until the screen has `sign`, and the rows are in their new order."""
    sent_at = terminal.send(keys)
    return (
        terminal.until(lambda: sign in terminal.text and "sorting" not in terminal.text) - sent_at
    )


def cpu_seconds(terminal: Terminal) -> float:
    times = psutil.Process(terminal.process.pid).cpu_times()
    return float(times.user + times.system)


def watch(terminal: Terminal) -> Load:
    bytes_before = len(terminal.received)
    cpu_before_s = cpu_seconds(terminal)
    terminal.watch(WATCH_S)
    kilobytes = (len(terminal.received) - bytes_before) / 1e3
    cpu_s = cpu_seconds(terminal) - cpu_before_s
    return Load(kilobytes / WATCH_S, 100 * cpu_s / WATCH_S)


def tried(terminal: Terminal) -> int:
    """The count of trials in the app's header."""
    return int(re.findall(r"([\d,]+) tried", terminal.line(1))[0].replace(",", ""))


def peak_megabytes(terminal: Terminal) -> float:
    status = Path(f"/proc/{terminal.process.pid}/status").read_text()
    kibibytes = int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    return kibibytes * 1024 / 1e6


def report(what: str, value: float, unit: str, target: float | None = None) -> None:
    verdict = ""
    if target:
        verdict = f"  target under {target:g}: {'met' if value < target else 'MISSED'}"
    print(f"{what:58}{value:8.2f} {unit:5}{verdict}", flush=True)


def measure_start(app: list[str], folder: Path) -> None:
    help_s = [time_help(app) for _ in range(RUNS)]
    report(f"ktui --help, median of {RUNS}", statistics.median(help_s), "s", 0.2)
    frame_s = [time_first_frame(app, folder) for _ in range(RUNS)]
    report(f"first frame of a new search, median of {RUNS}", statistics.median(frame_s), "s", 1)


def measure_attach(app: list[str], study: Study, trials: int) -> None:
    attach_s = []
    cpu_s = []
    for _ in range(RUNS):
        with Terminal([*app, str(study.folder)]) as terminal:
            attach_s.append(attach(terminal))
            cpu_s.append(cpu_seconds(terminal))
    what = f"attach to {trials:,} synthetic trials, median of {RUNS}"
    report(what, statistics.median(attach_s), "s", 2.5)
    report("CPU that the viewer took for it", statistics.median(cpu_s), "s")


def measure_keys(terminal: Terminal, count: int) -> None:
    tried_before = tried(terminal)
    began = time.perf_counter()
    delays = sorted(time_keys(terminal, count))
    results_per_s = (tried(terminal) - tried_before) / (time.perf_counter() - began)
    report("results streaming in", results_per_s, "/s")
    report(f"key to paint, median of {len(delays)}", quantile(delays, 0.5) * 1e3, "ms")
    report("key to paint, p95", quantile(delays, 0.95) * 1e3, "ms", 50)
    report("key to paint, worst", delays[-1] * 1e3, "ms")


def measure_traffic(terminal: Terminal) -> None:
    load = watch(terminal)
    report("traffic, at the top of the table", load.kilobytes_per_s, "kB/s", 15)
    report("CPU while results stream in", load.cpu_percent, "%")
    report("filtering every row", time_table_change(terminal, "/BM > 1\r", "filter BM > 1"), "s")
    sort_by_trial = "l" * 30 + "hs"
    report("sorting every row", time_table_change(terminal, sort_by_trial, "trial▲"), "s")
    time_table_change(terminal, "s", "trial▼")
    terminal.send("g")
    moving = watch(terminal)
    report("traffic, newest first, so that every row moves", moving.kilobytes_per_s, "kB/s", 15)
    terminal.send("X")
    terminal.until("Exclude by rule")
    report("traffic, the same behind a dialog", watch(terminal).kilobytes_per_s, "kB/s", 15)
    terminal.send(CTRL_C)


def measure_session(app: list[str], study: Study, keys: int) -> None:
    """Measure one viewer of a running search, and then of the same search paused."""
    with Terminal([*app, str(study.folder)]) as terminal:
        attach(terminal)
        measure_keys(terminal, keys)
        measure_traffic(terminal)
        study.steer(Pause())
        terminal.until("PAUSED")
        terminal.watch(WATCH_S)
        report("CPU when idle, with the search paused", watch(terminal).cpu_percent, "%", 3)
        report("peak memory of the viewer", peak_megabytes(terminal), "MB", 500)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials",
        type=int,
        default=20_000,
        choices=range(10_000, 110_001),
        metavar="10000..110000",
    )
    parser.add_argument("--keys", type=int, default=300)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    apps = {"This app": KTUI}
    if options.beside:
        checkout = options.beside.resolve()
        in_checkout = ["env", "-C", str(checkout), f"PYTHONPATH={checkout}"]
        apps[f"The app in {checkout}"] = [*in_checkout, *KTUI]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"KTUI_HOME": scratch, "XDG_CONFIG_HOME": scratch}
        original = build_study(Path(scratch), options.trials)
        for name, app in apps.items():
            print(name)
            measure_start(app, Path(scratch))
            folder = tempfile.mkdtemp(dir=scratch)
            shutil.copytree(original.folder, folder, dirs_exist_ok=True)
            study = Study(folder)
            try:
                study.resume(trials=10**6)
                measure_attach(app, study, options.trials)
                measure_session(app, study, options.keys)
            finally:
                study.stop()


if __name__ == "__main__":
    main()
