"""C schedules share a process, and must not change each other's results."""

import os

import numpy as np
import psutil
import pytest

import ktui
from ktui.bench.in_process import InProcessRunner
from ktui.bench.loading.problem_source import source_of
from ktui.bench.protocol import InputSpec, RunnerSetup, Timing
from ktui.bench.runner import Runner
from ktui.core.study.settings import Settings
from ktui.devices.source.read_sources import read_program


class Bench:
    """The schedules K=0 to K=3 of a kernel `f(y, x)` on 256 floats, in this process."""

    def __init__(self, folder, source, reference, name="f.c", flags=()):
        def args(rng):
            return {"y": ktui.Output(256), "x": rng.uniform(1, 50, 256).astype(np.float32)}

        (folder / name).write_text("#define EACH for (int i = 0; i < 256; i++)\n" + source)
        kernel = ktui.C(name, "f", flags=list(flags))
        problem = ktui.Problem(
            kernel,
            {"K": [0, 1, 2, 3]},
            args,
            reference=lambda x: {"y": reference(x)},
            folder=folder,
        )
        setup = RunnerSetup(
            source_of(problem), problem.kind, read_program(problem), Settings(samples=3)
        )
        self.runner, builder = Runner(setup, "0"), InProcessRunner(setup)
        self.schedules = [builder.build({"K": k}, {}) for k in range(4)]

    def passes(self, k):
        return isinstance(self.runner.measure(InputSpec({}), self.schedules[k], np.inf), Timing)

    def race(self, *ks, rounds=3):
        return self.runner.race(InputSpec({}), [self.schedules[k] for k in ks], rounds, 10, True)


def test_a_races_first_batch_takes_the_rounds_that_every_race_needs(tmp_path):
    bench = Bench(tmp_path, "void f(float* y, const float* x) { EACH y[i] = x[i]; }", lambda x: x)
    rounds = []
    for is_first in (True, False):
        timing = bench.runner.race(InputSpec({}), bench.schedules[:2], 30, 0, is_first)
        rounds += map(len, timing.samples_ms.values())
    assert rounds == [5, 5, 1, 1]


def test_each_schedule_reads_its_own_inline_table(tmp_path):
    source = """
        template <class T> struct Gains { static T value; };
        template <class T> T Gains<T>::value = K;
        extern "C" void f(float* y, const float* x) { EACH y[i] = Gains<float>::value * x[i]; }
    """
    bench = Bench(tmp_path, source, lambda x: 2 * x, "f.cpp")
    assert [bench.passes(k) for k in (2, 0, 3, 2)] == [True, False, False, True]
    assert bench.race(2, 3).culprit == bench.schedules[3].id


def test_a_helper_may_have_the_name_of_one_in_libc(tmp_path):
    source = (
        "float gettext(float v) { return v + 1; } void f(float* y, float* x) { EACH y[i] = "
        "gettext(x[i]); }"
    )
    assert Bench(tmp_path, source, lambda x: x + 1, flags=["-O0", "-fno-builtin"]).passes(0)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_rounding_mode_reaches_no_other_schedule(tmp_path, threads):
    source = f"""
        #include <fenv.h>
        #include <math.h>
        void f(float* y, const float* x) {{
            #pragma omp parallel for num_threads({threads})
            EACH {{ if (K == 1) fesetround(FE_UPWARD); y[i] = lrintf(x[i]); }}
        }}
    """
    bench = Bench(tmp_path, source, np.rint, flags=["-fopenmp"])
    assert [bench.passes(k) for k in range(4)] == [True, False, True, True]


def test_a_schedule_keeps_its_own_mode_through_a_race(tmp_path):
    source = """
        #include <fenv.h>
        #include <math.h>
        void f(float* y, const float* x) {
            static int calls;
            if (K == 1 && !calls++) fesetround(FE_DOWNWARD);
            EACH y[i] = K == 1 ? lrintf(x[i] + 0.5f) : lrintf(x[i]);
        }
    """
    assert isinstance(Bench(tmp_path, source, np.rint).race(1, 0, 2), Timing)


def test_static_memory_is_given_back_with_openmp(tmp_path):
    source = """
        #include <string.h>
        char table[64 << 20];
        void f(float* y, const float* x) {
            if (!table[0]) memset(table, 1 + K, sizeof table);
            #pragma omp parallel for num_threads(2)
            EACH y[i] = x[i];
        }
    """
    bench, process = (
        Bench(tmp_path, source, lambda x: x, flags=["-fopenmp"]),
        psutil.Process(os.getpid()),
    )
    before = process.memory_info().rss
    assert all(map(bench.passes, range(4))) and process.memory_info().rss - before < 64 << 20


def test_a_kernel_that_stops_working_fails_its_trial_or_its_race(tmp_path):
    source = """
        static long calls;
        void f(float* y, const float* x) {
            if (!K || calls++ < (K == 1 ? 2 : 8000)) EACH y[i] = x[i];
        }
    """
    bench = Bench(tmp_path, source, lambda x: x)
    assert [bench.passes(k) for k in range(3)] == [True, False, True]
    failure = bench.race(2, rounds=9000)
    assert "never written" in failure.reason and failure.reason.endswith(
        "it passed before it was timed"
    )


def test_a_kernel_that_remembers_its_first_inputs_fails_the_harder_check(tmp_path):
    source = """
        void f(float* y, const float* x) {
            static float kept[256];
            static const float* from;
            static int calls;
            if (K == 0 || (K == 1 && !calls++) || (K == 2 && from != x)) EACH kept[i] = 3 * x[i];
            from = x;
            EACH y[i] = kept[i];
        }
    """
    bench = Bench(tmp_path, source, lambda x: 3 * x)
    failures = [
        bench.runner.check(InputSpec({}, seed=1), schedule, 3) for schedule in bench.schedules[:3]
    ]
    assert [failure and failure.status for failure in failures] == [None, "wrong", "wrong"]
