"""A race: schedules are timed in turns on one device, so that drift and luck favour none."""

import time
from collections.abc import Iterable

from msgspec import structs

from ktui.bench.protocol import BuiltSchedule, InputSpec, Timing
from ktui.bench.requests import RaceRounds
from ktui.bench.timing.samples import LEAST_ROUNDS
from ktui.core.failure import Failure, stored_reason
from ktui.core.problem.program import Program
from ktui.core.schedule import Config
from ktui.core.states import RacePurpose, Status, WorkerState
from ktui.core.statistics import (
    SAME,
    Comparison,
    compare,
    median,
    median_interval,
    quantile,
    race_leader,
)
from ktui.core.study.candidate import schedule_order
from ktui.core.study.events import Sampled, Standing
from ktui.engine.racing.race_device import RaceDevice
from ktui.engine.racing.rejection import rejection
from ktui.engine.workers.device_turns import Priority
from ktui.engine.workers.dispatcher import require_golden

BATCH_S = 1.0
"""How long a race holds its device at a time, so that the user's requests never wait long.

The first batch lasts for LEAST_ROUNDS, even where that takes longer.
"""


class Race:
    """In each round, every running schedule gets one sample. Callers decide when to stop."""

    def __init__(self, device: RaceDevice, shape: str, purpose: RacePurpose) -> None:
        self.schedules: dict[str, BuiltSchedule] = {}
        self.samples: dict[str, list[float]] = {}
        self.running: list[str] = []
        """The ids of the schedules that have neither failed nor been dropped as too slow."""
        self.spent_s = 0.0
        self.disturbed = ""
        """Why some samples may be unsound, if any are."""
        self.unwatched = ""
        """Why the device's clocks could not be read, if they could not."""
        self.capped_mhz: int | None = None
        """The lowest clock at which a power cap held the device."""
        self._device = device
        self._writer = device.writer
        self._shape = shape
        self._purpose = purpose
        self._fields = device.writer.state.revision.fields[shape]

    @property
    def rounds(self) -> int:
        return min((len(self.samples[id]) for id in self.running), default=0)

    async def enter(self, configs: Iterable[Config], earlier: Program | None = None) -> None:
        """Build schedules and add them, from the source in `earlier` if that is given."""
        for config in configs:
            schedule = await self._device.build(config, self._fields, earlier)
            build = schedule.build
            if build.status != Status.OK:
                self._disqualify(schedule, Failure(Status.COMPILE_ERROR, build.reason, build.log))
            elif schedule.id not in self.schedules:
                self.schedules[schedule.id] = schedule
                self.samples[schedule.id] = []
                self.running.append(schedule.id)

    async def run_to(self, rounds: int, seconds: float) -> None:
        """Race until there have been `rounds` rounds, or the whole race has taken `seconds`."""
        inputs = await self._device.inputs(self._fields)
        while self.running and self.rounds < rounds:
            seconds_left = seconds - self.spent_s
            if seconds_left > 0:
                await self._run_batch(inputs, rounds, min(BATCH_S, seconds_left))
            elif self.rounds < LEAST_ROUNDS:
                await self._run_batch(inputs, min(rounds, LEAST_ROUNDS), BATCH_S)
            else:
                return

    def versus(self, id: str, other: str) -> Comparison:
        """How one schedule's time compares with another's, round by round."""
        if id == other:
            return SAME
        return compare(self.samples[id], self.samples[other], paired=True)

    def ranked(self) -> list[str]:
        """The ids by median, then p95, then knob values, with dropped schedules last.

        The leader comes first. It is found round by round, and need not have the lowest median.
        """

        def place(id: str) -> tuple[object, ...]:
            ordered = sorted(self.samples[id])
            is_dropped = id not in self.running
            knob_values = schedule_order(self.schedules[id].config)
            return is_dropped, quantile(ordered, 0.5), quantile(ordered, 0.95), knob_values

        sampled = [id for id, samples in self.samples.items() if samples]
        order = sorted(sampled, key=place)
        running = [id for id in order if id in self.running]
        if running:
            leader = running[race_leader([self.samples[id] for id in running])]
            order.remove(leader)
            order.insert(0, leader)
        return order

    def standings(self, first: str) -> list[Standing]:
        """Each schedule's result, as compared with `first`, which heads the list."""
        others = [id for id in self.ranked() if id != first]
        return [self._standing(id, first) for id in (first, *others)]

    async def _run_batch(self, inputs: InputSpec, until_round: int, seconds: float) -> None:
        """Hold the device once. The first batch also checks each schedule."""
        schedules = [self.schedules[id] for id in self.running]
        rounds = until_round - self.rounds
        request = RaceRounds(inputs, schedules, rounds, seconds, check=self.rounds == 0)
        priority = Priority.USER if self._purpose == RacePurpose.RETIME else Priority.RACE
        async with self._device.held(WorkerState.RACING, self.running[0], priority) as worker:
            start = time.monotonic()
            result = await worker.send(request)
            self.spent_s += time.monotonic() - start
        require_golden(inputs, result)

        may_shrink = self._purpose == RacePurpose.QUALIFYING and len(schedules) > 1
        if isinstance(result, Timing):
            self._note_conditions(result)
            self._add_samples(result)
        elif result.out_of_memory and may_shrink:
            # They fit one at a time, so none is at fault. The faster half stays.
            self.running = self.running[: len(schedules) // 2]
        else:
            culprit = self.schedules.get(result.culprit, schedules[0])
            self._disqualify(culprit, result)

    def _note_conditions(self, timing: Timing) -> None:
        """Keep what a batch showed of the device's state, for the race's stored result."""
        telemetry = timing.telemetry
        if timing.earlier_failure:
            failure = stored_reason(timing.earlier_failure)
            self.disturbed = f"a schedule failed once ({failure}), and not in a new process"
        elif not self.disturbed:
            self.disturbed = timing.disturbed
        if not self.unwatched:
            self.unwatched = telemetry.note
        caps = [mhz for mhz in (self.capped_mhz, telemetry.capped_mhz) if mhz]
        self.capped_mhz = min(caps, default=None)
        self._device.pool.report(self._device.worker, timing)

    def _add_samples(self, timing: Timing) -> None:
        """Add a batch's samples to the race, and store those that tell the study something new."""
        candidates = self._writer.state.revision.by_shape[self._shape]
        info = self._device.worker.info
        to_store = {}
        for id, samples in timing.samples_ms.items():
            self.samples[id] += samples
            if self.schedules[id].program is not None:
                continue  # It belongs to an earlier revision.
            if len(info.independent(candidates[id].samples_ms + samples)) > 1:
                to_store[id] = samples
        self._writer.record(Sampled(self._shape, to_store, self._purpose))

    def _standing(self, id: str, first: str) -> Standing:
        info = self._device.worker.info
        samples = info.independent(self.samples[id])
        firsts_samples = info.independent(self.samples[first])
        versus = self.versus(id, first)
        has_copies = samples != self.samples[id] or firsts_samples != self.samples[first]
        if has_copies and id != first:
            # Copies of one sample give an order, but no interval.
            versus = structs.replace(compare(samples, firsts_samples), verdict=versus.verdict)
        p95_ms = quantile(sorted(samples), 0.95)
        low_ms, high_ms = median_interval(samples)
        return Standing(id, median(samples), p95_ms, low_ms, high_ms, samples, versus)

    def _disqualify(self, schedule: BuiltSchedule, failure: Failure) -> None:
        """Take a failed schedule out. One of the current revision can then no longer win."""
        self.running = [id for id in self.running if id != schedule.id]
        self.samples.pop(schedule.id, None)
        if schedule.program is None:
            when = "when timed again"
            self._writer.record(rejection(self._shape, schedule.id, failure, when, self._fields))
