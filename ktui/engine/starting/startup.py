"""The steps of an engine's start, from reading the problem to storing that the run has begun."""

import asyncio
import math
import platform
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import structs

import ktui
from ktui.bench.forks import import_device_libraries
from ktui.bench.loading.load_reads import Loaded, observed_loading
from ktui.bench.loading.problem_source import ProblemSource, read_problem
from ktui.bench.protocol import RunnerSetup
from ktui.bench.runner_process import START_S
from ktui.bench.worker import WorkerLost
from ktui.client.options import OWN_SHAPES, check_column_options
from ktui.client.priors import load_priors
from ktui.client.protocol import LaunchRequest
from ktui.core.clock import Clock
from ktui.core.errors import DeviceError, InputError
from ktui.core.expression import parse
from ktui.core.formatting import listing
from ktui.core.problem.problem import Problem
from ktui.core.schedule import Config
from ktui.core.search_protocol import Prior
from ktui.core.study import events as e
from ktui.core.study.actions import resumes_search
from ktui.devices.source.read_sources import read_program
from ktui.engine.allowance import Allowance
from ktui.engine.engine import Engine
from ktui.engine.machine import Machine
from ktui.engine.starting.argument_check import check_arguments
from ktui.engine.starting.changed_knobs import carry_steering_over
from ktui.engine.starting.description import check_problem, describe_problem, software_versions
from ktui.engine.starting.interruptible import interruptible
from ktui.engine.starting.mended_failures import retry_mended_failures
from ktui.engine.starting.revision_identity import differences, place_among_revisions
from ktui.engine.trials.required_trials import RequiredTrials
from ktui.engine.trials.search_client import SearchClient, start_search
from ktui.engine.viewers import Viewers
from ktui.engine.workers.dispatcher import Dispatcher
from ktui.engine.workers.pool import WorkerPool
from ktui.storage.catalog import register
from ktui.storage.moved_project import path_from_study
from ktui.storage.writer import StudyWriter

START_SHARE = 0.1
"""The most of `--time` that the start is charged, so a slow `reference` cannot starve a search."""


class Startup:
    def __init__(
        self,
        writer: StudyWriter,
        launch: LaunchRequest,
        machine: Machine,
        cleanup: ExitStack,
        report: Callable[[str], None],
    ) -> None:
        """`cleanup` runs when the study has stopped. `report` is called as each step begins."""
        self._began = time.monotonic()
        self._waited_before_s = machine.waited_s
        self._writer = writer
        self._state = writer.state
        self._launch = launch
        self._machine = machine
        self._cleanup = cleanup
        self._report = report
        self._previous = writer.state.current.opened if writer.state.current else None
        """The problem as it was when the study last ran."""
        self._settings = writer.state.settings.updated(launch.options)
        self._notes: list[str] = []
        self._pool = WorkerPool(asyncio.Event(), machine.turns)
        cleanup.callback(self._pool.close)

    async def run(
        self,
        sent: ProblemSource | None,
        key: int,
        scratch: Path,
        viewers: Viewers,
        allowance: Allowance,
    ) -> Engine:
        """`sent` is a problem that was built in Python, and has no file to read."""
        settings = self._settings
        search_starting = asyncio.create_task(start_search(self._machine.search))
        await asyncio.sleep(0)  # The search's process imports its libraries during the next steps.

        self._report("reading the problem")
        with interruptible(START_S), self._machine.loading_problem(settings):
            with observed_loading() as loading:
                problem, source = self._read_problem(sent)
            loaded = loading.outcome(source, problem)
            if not settings.ray:
                import_device_libraries(problem)
        check_column_options(self._launch.options, problem, settings)
        clock = problem.first_launch.clock(settings.virtual_clock)
        problem = problem.with_shapes(settings.shapes)
        check_problem(problem)
        plan = self._read_plan(problem)
        priors = self._read_priors(problem)

        setup = RunnerSetup(
            source, problem.kind, read_program(problem), settings, str(scratch), key
        )
        await self._machine.add_workers(
            self._pool, problem, setup, self._previous, self._cleanup, self._report
        )
        opened = await self._try_out(problem, loaded, setup)

        self._report("starting the search")
        search = SearchClient(await search_starting, self._state, problem, opened, settings.seed)
        try:
            await search.use_priors(priors)
        except InputError as error:
            self._do_without_priors(error)

        searching = not self._only_serves_requests() or self._state.finished
        self._start_clock(clock, opened, allowance)
        await self._begin_run(problem, opened, plan)
        required = RequiredTrials(self._state, plan)
        dispatcher = Dispatcher(self._pool, self._writer)
        return Engine(dispatcher, required, search, viewers, allowance, searching)

    def _read_problem(self, sent: ProblemSource | None) -> tuple[Problem, ProblemSource]:
        if sent:
            return sent.load(), sent
        path = self._launch.path or self._state.revision.problem.path
        if not path:
            raise InputError(
                "This study's problem was built in Python, not in a file. "
                "Call ktui.tune on it again to go on."
            )
        return read_problem(Path(path), self._settings.columns)

    def _read_plan(self, problem: Problem) -> list[Config] | None:
        if not self._settings.plan:
            return None
        from ktui.formats.plan_manifest import read_plan  # It is slow to import.

        return read_plan(Path(self._settings.plan), problem, self._settings.shard)

    def _read_priors(self, problem: Problem) -> list[Prior]:
        columns = self._settings.columns.beside(problem.knobs, problem.sizes[0].fields)
        try:
            return load_priors(self._settings.priors, self._notes.append, columns)
        except InputError as error:
            self._do_without_priors(error)
            return []

    def _do_without_priors(self, error: InputError) -> None:
        """A bad prior is an error if it was just given, and a warning if the study remembers it."""
        if "priors" in self._launch.options:
            raise error
        self._notes.append(f"The search goes on without its priors. {error}")

    async def _try_out(self, problem: Problem, loaded: Loaded, setup: RunnerSetup) -> e.Opened:
        """Run the problem's own functions on a device, and find out which revision it is."""
        try:
            worker = self._pool.first
            opened = await describe_problem(problem, loaded, setup, worker, self._report)
            opened = place_among_revisions(self._state, opened)
            revision = self._state.revisions.get(opened.number)
            if revision is None or not revision.trials:
                self._report("compiling a first schedule")
                await check_arguments(problem, worker)
        except WorkerLost as error:
            raise DeviceError(
                f"A worker was lost as the search started; run the same command again. {error}"
            ) from None
        relative_path = path_from_study(self._writer.folder, opened.path)
        return structs.replace(opened, path_from_study=relative_path)

    def _only_serves_requests(self) -> bool:
        """Whether the engine was started for an action such as a re-time, and not to search."""
        launch = self._launch
        return launch.requests_only and not any(map(resumes_search, launch.actions))

    async def _begin_run(
        self, problem: Problem, opened: e.Opened, plan: list[Config] | None
    ) -> None:
        """Store the start, and bring the user's steering and old failures up to date."""
        state = self._state
        events = [self._started_event(plan), *self._events_for_changes(opened)]
        warnings = self._warnings(problem, opened)
        if not self._launch.requests_only:
            events += [e.Noted(warning) for warning in warnings]

        revision = state.revisions.get(opened.number)
        last_run = None
        if revision:
            last_run = revision.problem, state.at_revision(revision.number).settings
        approved = list(state.steering.approved)
        self._writer.record(*events)

        if approved and not state.steering.approved:
            text = (
                f"The kernel has been edited, so your approval of {listing(approved)} has lapsed."
            )
            self._writer.record(e.Noted(text))
        self._writer.record(*carry_steering_over(state))
        if last_run:
            with suppress(WorkerLost):
                await retry_mended_failures(self._writer, self._pool.first, *last_run)
        register(self._writer.folder)

    def _started_event(self, plan: list[Config] | None) -> e.Event:
        return e.Started(
            self._settings,
            host=platform.node(),
            version=ktui.__version__,
            environment=software_versions(),
            requests_only=self._only_serves_requests(),
            planned=len(plan or ()),
        )

    def _events_for_changes(self, opened: e.Opened) -> list[e.Event]:
        """The problem as it now stands, with a note on what has changed. Empty if nothing has."""
        previous = self._previous
        if previous is None:
            return [opened]
        changes = ", ".join(differences(previous, opened))
        if changes and self._launch.requests_only:
            raise InputError(
                f"The problem has changed ({changes}) since this study last ran. "
                "Run it again to tune the new revision."
            )
        if changes:
            verb = "back at" if opened.number in self._state.revisions else "starting"
            text = f"Changed: {changes}; {verb} revision {opened.number}."
            return [opened, e.Noted(text, "revision")]
        if previous.knobs != opened.knobs or previous.rules != opened.rules:
            text = f"The space has changed; revision {opened.number} keeps its results."
            return [opened, e.Noted(text, "revision")]
        if structs.replace(previous, at=0.0, elapsed_s=0.0) != opened:
            return [opened]
        return []

    def _warnings(self, problem: Problem, opened: e.Opened) -> list[str]:
        warnings = [*self._notes, *self._pool.take_notes(), *problem.warnings, *opened.warnings]
        for rule in problem.rules:
            doubt = parse(rule).doubt
            if doubt:
                warnings.append(doubt)
        if self._settings.shapes and "shapes" not in self._launch.options:
            warnings.append(
                "An earlier --shape is still in force. "
                f"`--shape {OWN_SHAPES}` goes back to the file's."
            )
        return warnings

    def _start_clock(self, clock: Clock, opened: e.Opened, allowance: Allowance) -> None:
        """Go on from the time that the revision has spent, if it has the shapes that it had."""
        revision = self._state.revisions.get(opened.number)
        shapes = {shape.key for shape in opened.shapes}
        spent_s = 0.0
        if revision and set(revision.shapes) == shapes:
            spent_s = revision.elapsed_s
        budget_s = self._settings.seconds or math.inf
        waited_s = self._machine.waited_s - self._waited_before_s
        startup_s = time.monotonic() - self._began - waited_s
        clock.start(spent_s, min(startup_s, START_SHARE * budget_s))
        clock.catch_up(allowance.elapsed_s())
        self._writer.clock = clock
