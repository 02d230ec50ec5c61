"""Short ways for a test to put a CUDA kernel through the real compiler, device and output check."""

import math

import ktui
from ktui.bench.builder import open_compiler
from ktui.bench.loading.problem_source import source_of
from ktui.bench.protocol import BuiltSchedule, InputSpec, RunnerSetup
from ktui.bench.runner import Runner
from ktui.core.schedule import schedule_id
from ktui.core.study.settings import Settings
from ktui.devices.source.read_sources import read_program


def problem_in(folder, source, arguments, expected=None, kernel=None, knobs=None, **launch):
    """A problem with one schedule and fixed arguments.

    `launch` goes to ktui.Cuda; the function is `k` by default.
    """
    (folder / "k.cu").write_text(source)
    return ktui.Problem(
        kernel or ktui.Cuda("k.cu", **{"function": "k", "block": 32} | launch),
        {name: [value] for name, value in (knobs or {"UNUSED": 0}).items()},
        lambda rng: arguments,
        reference=expected and (lambda **_: expected),
        folder=folder,
    )


def setup_of(problem, **settings):
    return RunnerSetup(source_of(problem), "cuda", read_program(problem), Settings(**settings))


class Bench:
    """Runs in the test's own process, so it is only for kernels that leave the context alive."""

    def __init__(self, problem, **settings):
        setup = setup_of(problem, **settings)
        self.first = {name: values[0] for name, values in problem.knobs.items()}
        self.runner = Runner(setup, "0")
        self.compiler = open_compiler(setup.program, self.runner.info())

    def entrant(self, config=None, fields=None, id=None):
        config = config or self.first
        build = self.compiler.build(config, fields or {})
        assert build.status == "ok", f"{build.reason}\n{build.log}"
        return BuiltSchedule(id or schedule_id(config), config, build)

    def failure(self, config=None, fields=None):
        """None when the results are right."""
        return self.runner.check(
            InputSpec(fields or {}), self.entrant(config, fields), 1, on_host=True
        )

    def measure(self, config=None, fields=None):
        return self.runner.measure(InputSpec(fields or {}), self.entrant(config, fields), math.inf)
