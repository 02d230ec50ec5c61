"""A study written straight into a log, the same every time. Its times are synthetic, and say so."""

import itertools
import math
import random
from contextlib import closing

from msgspec import structs

from ktui.core.device_info import DeviceInfo, Peaks, Telemetry
from ktui.core.problem.program import Program
from ktui.core.problem.shape import Shape
from ktui.core.schedule import schedule_id
from ktui.core.states import StopReason
from ktui.core.statistics import SAME, Comparison, compare, median, median_interval
from ktui.core.study import actions as a
from ktui.core.study import events as e
from ktui.core.study.live_status import Activity, Job, WorkerStatus
from ktui.core.study.settings import Settings
from ktui.core.study.state import StudyState
from ktui.core.study.time_spent import TimeSpent
from ktui.storage.event_log import EventLog, read_events

NOW = 1_800_000_000.0
KNOBS = {
    "BM": [32, 64, 128, 256],
    "BN": [32, 64, 128],
    "BK": [8, 16, 32],
    "TM": [2, 4, 8],
    "TN": [2, 4, 8, 16],
}
DEFAULT = {"BM": 32, "BN": 32, "BK": 8, "TM": 2, "TN": 2}
SHAPES = [
    Shape({"M": 4096, "N": 4096, "K": 4096}, label="square"),
    Shape({"M": 64, "N": 8192, "K": 4096}, label="skinny"),
    Shape({"M": 1000, "N": 1000, "K": 1000}, label="odd"),
]
CONFIGS = [dict(zip(KNOBS, values, strict=True)) for values in itertools.product(*KNOBS.values())]
SOURCE = (
    "for (int k = 0; k < K; k += BK) {\n    load(tile, k);\n    __syncthreads();\n    "
    "multiply(tile);\n}\n"
)
EDITED = SOURCE.replace("    load(tile, k);", "    prefetch(next, k + BK);").replace(
    "(tile);", "(tile);\n    swap(tile, next);"
)


def opened(number=1, source=SOURCE, **changes):
    device = DeviceInfo("cuda", "Test GPU", "synthetic", "a formula", cache_bytes=2**25)
    problem = e.Opened(
        number, f"key{number}", "sgemm", KNOBS, SHAPES, device, {"source": str(number)},
        default=DEFAULT, program=Program(files={"/nowhere/sgemm.cu": source}), verified="reference",
        valid=len(CONFIGS), flops="2 * M * N * K", bytes="4 * (M * K + K * N + M * N)",
        compiler="no compiler",
    )  # fmt: skip
    return structs.replace(problem, **changes)


def true_ms(config, shape):
    ideal = {
        "BM": min(shape.fields["M"], 128),
        "BN": 128 if shape.label != "odd" else 64,
        "BK": 16,
        "TM": 8,
        "TN": 8,
    }
    weights = {"BM": 0.09, "BN": 0.05, "BK": 0.004, "TM": 0.14, "TN": 0.03}
    cost = sum(
        weight * abs(math.log2(config[knob] / ideal[knob])) ** 1.5
        for knob, weight in weights.items()
    )
    return shape.size / 2.3e10 * math.exp(cost)


def samples(rng, ms, count):
    return [
        round(ms * (1 + 0.004 * sum(rng.random() - 0.5 for _ in range(6))), 6) for _ in range(count)
    ]


def trial(rng, config, shape, speed=1.0, **more):
    id, ms = schedule_id(config), true_ms(config, shape) * speed
    if config["BM"] == 256 and config["BK"] == 32:
        return e.Pruned(
            id, shape.key, config, "needs 112 KiB of shared memory; the device has 99 KiB"
        )
    if config["TN"] == 16 and config["TM"] == 8:
        return e.Trial(
            id,
            shape.key,
            config,
            "crash",
            reason="illegal memory access",
            command="nvcc -cubin sgemm.cu",
        )
    if config["TN"] == 16:
        log = (
            "sgemm.cu(41): error: static assertion failed\n    static_assert(TN <= 8);\n    ^\n1 "
            "error detected."
        )
        reason = "static assertion failed: TN <= 8"
        return e.Trial(
            id,
            shape.key,
            config,
            "compile_error",
            reason=reason,
            log=log,
            command="nvcc -cubin sgemm.cu",
        )
    registers = 30 + config["TM"] * config["TN"] * 3 // 2
    metrics = {
        "registers": registers,
        "spill_bytes": 48 * (config["BM"] == 256 and config["TM"] == 8),
        "shared_bytes": 4 * config["BK"] * (config["BM"] + config["BN"]),
        "occupancy": min(32 / registers, 1),
        "max_rel_error": 2.1e-6 * config["BK"] / 8 * (1 + config["TM"] * config["TN"] % 7),
        "max_abs_error": 3e-5 * config["BK"] / 8,
    }
    return e.Trial(id, shape.key, config, samples_ms=samples(rng, ms, 40), metrics=metrics, **more)


def final(rng, state, shape, speed=1.0):
    field = [*itertools.islice(state.leaders(shape.key), 4), state.default(shape.key)]
    drawn = sorted(
        ((c.id, samples(rng, true_ms(c.config, shape) * speed, 120)) for c in field),
        key=lambda p: median(p[1]),
    )
    standings = [
        e.Standing(
            id,
            median(ms),
            max(ms),
            *median_interval(ms),
            ms,
            compare(ms, drawn[0][1], True) if place else SAME,
        )
        for place, (id, ms) in enumerate(drawn)
    ]
    return e.Raced(shape.key, "final", standings, checks=["fresh inputs", "3 edge shapes"])


def events(finished):
    """Two revisions. The second is half-way through, or has had its final."""
    rng, state, log = random.Random(1), StudyState(), []

    def add(event):
        elapsed_s = (
            len(state.revision.trials) * 0.8
            if state.current and not isinstance(event, e.Opened)
            else 0.0
        )
        log.append(structs.replace(event, at=NOW - 600, elapsed_s=elapsed_s))
        state.apply(log[-1])

    add(e.Started(Settings(trials=300), "gpubox"))
    for number, source, speed, count in ((1, SOURCE, 1.12, 20), (2, EDITED, 1.0, 130)):
        add(opened(number, source))
        order = sorted(CONFIGS[1:-4], key=lambda config: rng.random())[:count]
        order = sorted(order, key=lambda config: -true_ms(config, SHAPES[0]) * (0.5 + rng.random()))
        for shape in SHAPES:
            add(trial(rng, DEFAULT, shape, speed, origin="default"))
        for place, config in enumerate(order):
            guess = true_ms(config, SHAPES[0]) * (0.88 + rng.random() / 4) if place >= 8 else None
            add(
                trial(
                    rng,
                    config,
                    SHAPES[0],
                    speed,
                    origin="model" if guess else "start",
                    predicted_ms=guess,
                )
            )
        leaders = list(itertools.islice(state.leaders(SHAPES[0].key), 14))
        for shape, leader in itertools.product(
            SHAPES[1:], [c for c in leaders if c.config != DEFAULT]
        ):
            add(trial(rng, leader.config, shape, speed, origin="cross"))
        if number == 1 or finished:
            for shape in SHAPES:
                add(final(rng, state, shape, speed))
    add(e.Noted("Drift: the best now runs 2.4% slower than when first timed.", "drift"))
    add(e.Calibrated(Peaks(6.1e13, 2.9e12, "made up")))
    for action in (a.Pin([DEFAULT]), a.Exclude([leaders[6].config]), a.Hold("TM", [4, 8])):
        add(e.Steered(action))
    if finished:
        add(e.Judged(1, {SHAPES[0].key: Comparison("faster", 0.81, 0.80, 0.82)}))
        add(e.Stopped(StopReason.TRIALS))
    return log


def activity():
    stages = ("running", "compiling", "compiling", "queued")
    jobs = [
        Job(schedule_id(config), SHAPES[0].key, config, stage, since=NOW - 1)
        for config, stage in zip(CONFIGS[-4:], stages, strict=True)
    ]
    workers = [
        WorkerStatus("cuda:0", "timing", NOW - 2, jobs[0].id, Telemetry(1980, 61, 412.0, 2**31))
    ]
    spent = TimeSpent(starting_s=4, building_s=71, checking_s=12, timing_s=38, waiting_s=3)
    return Activity(0, "searching", 128.0, jobs, workers, time_spent=spent)


def write(folder, log):
    """Append to the study in `folder`, as its engine would."""
    folder.mkdir(parents=True, exist_ok=True)
    with closing(EventLog(folder)) as store:
        store.append(sum(1 for _ in read_events(folder)), log)
    return folder
