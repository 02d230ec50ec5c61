"""Plays a search against a recording, with no engine in between."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ktui.core.problem.recording import Record, Recording
from ktui.core.search_protocol import Guidance, Observation, Prior, Proposal, SearchSpec
from ktui.search.searcher import Searcher

SAMPLES = 7
"""The search sees the median of this many recorded samples, as in a real run. Scores use the recorded `time`."""


def drive(
    spec: SearchSpec,
    measure: Callable[[Proposal], float | None],
    trials: int,
    strategy: str = "guided",
    in_flight: int = 1,
    until: Callable[[dict], bool] = lambda _: False,
) -> list[Observation]:
    """Keeps `in_flight` trials going: each proposal is made without the results of the `in_flight - 1` before it."""
    searcher = Searcher(spec)
    pending: deque[Proposal] = deque()
    seen: list[Observation] = []
    while len(seen) < trials and not (seen and until(seen[-1].config)):
        left = trials - len(seen)
        pending += searcher.ask(min(in_flight, left) - len(pending), pending, Guidance(strategy, trials_left=left))
        if warning := searcher.warning:
            raise RuntimeError(warning)
        if not pending:
            break
        proposal = pending.popleft()
        seen.append(Observation(proposal.shape, proposal.config, measure(proposal)))
        searcher.tell(seen[-1:])
    return seen


class Replay:
    def __init__(self, name: str, recording: Recording) -> None:
        self.name = name
        self.recording = recording
        self.best_ms = min(record.time_ms or math.inf for record in recording.records)
        self._records = {self._key(record.config): record for record in recording.records}

    def _key(self, config: dict) -> tuple:
        return tuple(config[name] for name in self.recording.knobs)

    def record(self, config: dict) -> Record | None:
        return self._records.get(self._key(config))

    def run(
        self,
        trials: int,
        seed: int,
        strategy: str = "guided",
        in_flight: int = 1,
        priors: Sequence[Prior] = (),
        whole: bool = False,
    ) -> list[Observation]:
        """Unless `whole`, it ends on trying the optimum: the score can rise no further."""

        def measure(proposal: Proposal) -> float | None:
            record = self._records[self._key(proposal.config)]
            return float(np.median(rng.choice(record.samples_ms, SAMPLES))) if record.time_ms else None

        rng = np.random.default_rng([seed, 1])
        listed = [record.config for record in self.recording.records]
        spec = SearchSpec(self.recording.knobs, listed=listed, seed=seed, priors=list(priors))
        return drive(
            spec, measure, trials, strategy, in_flight, lambda c: not whole and self.record(c).time_ms == self.best_ms
        )

    def curve(self, configs: Sequence[dict], trials: int) -> np.ndarray:
        """The score after each of the first `trials` distinct schedules. A search that stops early keeps its last."""
        times = [self._records[key].time_ms or math.inf for key in dict.fromkeys(map(self._key, configs))]
        return self.best_ms / np.minimum.accumulate([*times, *[math.inf] * trials][:trials])

    def as_prior(self, observations: Sequence[Observation]) -> Prior:
        return Prior(self.name, self.recording.device, self.recording.knobs, [{}], list(observations), recorded=True)
