"""Building and launching a schedule in this process, for `ktui check`, `doctor` and `reproduce`."""

from ktui.bench.builder import Builder
from ktui.bench.protocol import GOLDEN, BuiltSchedule, InputSpec, RunnerSetup
from ktui.bench.runner import Runner
from ktui.core.device_info import Build
from ktui.core.errors import InputError
from ktui.core.failure import Failure
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields, schedule_id
from ktui.core.states import Status


class NoAnswers(InputError):
    """The reference kernel or the default schedule failed, so there is nothing to compare with."""


class InProcessRunner:
    """Runs a kernel with no protection from crashes, so that a debugger or a sanitizer sees it."""

    def __init__(self, setup: RunnerSetup, selector: str = "0") -> None:
        self._program = setup.program
        self._runner = Runner(setup, selector)
        self.device = self._runner.info()
        self.compiler = ""
        self._builder: Builder | None = None
        can = self.device.can
        if can.compiles_ahead and not can.compiles_on_call:
            self._builder = Builder(setup.program, self.device, setup.source)
            self.compiler = self._builder.identity()

    def build(
        self, config: Config, fields: Fields, program: Program | None = None
    ) -> BuiltSchedule:
        build = self._builder.build(config, fields, program) if self._builder else Build()
        return BuiltSchedule(schedule_id(config), config, build, program)

    def launch(self, schedule: BuiltSchedule, fields: Fields) -> Failure | None:
        """Launch a schedule once, with no other work on the device."""
        return self._runner.launch(InputSpec(fields), schedule)

    def check(
        self, schedule: BuiltSchedule, fields: Fields, golden: Config | None
    ) -> Failure | None:
        """Launch a schedule once, and check its results.

        `golden` is the schedule that gives the expected results, where no function does.
        """
        if not golden:
            return self._runner.check(InputSpec(fields), schedule, 1, on_host=True)
        built_golden = self.build(golden, fields, self._program.reference)
        if built_golden.build.status != Status.OK:
            raise self._no_answers(built_golden.build.reason)
        inputs = InputSpec(fields, golden=built_golden)
        failure = self._runner.check(inputs, schedule, 1, on_host=True)
        is_own_golden = golden == schedule.config and not self._program.reference
        if failure and failure.culprit == GOLDEN and not is_own_golden:
            raise self._no_answers(failure.reason)
        return failure

    def _no_answers(self, reason: str) -> NoAnswers:
        if self._program.reference:
            return NoAnswers(f"The reference kernel fails: {reason}.")
        return NoAnswers(f"The default schedule, which is the reference, fails: {reason}.")
