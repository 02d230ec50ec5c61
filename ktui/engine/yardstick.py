"""Telling a slow schedule from a slow moment, on a host whose cores are shared with others.

Such a host runs a third slower for seconds at a time. A good schedule timed then would teach the search the wrong
lesson and miss the final, so the best schedule is timed right after it, as a yardstick.
"""

from ktui.bench.orders import Case, Entrant, Timing
from ktui.bench.worker import Worker
from ktui.core.revision import Candidate
from ktui.core.statistics import median

CLOSE, FAR = 1.08, 2.5
"""Of the best time. A schedule inside the first was not slowed, and one outside the second is slow regardless."""
ROUNDS, SECONDS = 2, 0.02


class Yardstick:
    def __init__(self) -> None:
        self._leaders: dict[tuple[str, str, str], Entrant] = {}

    async def slowdown(
        self, worker: Worker, case: Case, shape: str, entrant: Entrant, timing: Timing, best: Candidate | None
    ) -> float:
        """How much slower than usual the best runs right now; 1 where it does not, or where that does not matter."""
        if not worker.info.on_host or worker.info.timing != "measured":
            return 1.0
        ratio = median(timing.samples_ms[entrant.id]) / best.median_ms if best else 1.0
        if ratio <= CLOSE:
            self._leaders[worker.site, shape, entrant.id] = entrant
        elif ratio < FAR and best and (yardstick := self._leaders.get((worker.site, shape, best.id))):
            # Should the yardstick itself fail here, the final will find that out.
            now = await worker.call("race", case, [yardstick], ROUNDS, SECONDS, False)
            if isinstance(now, Timing) and (slowdown := min(now.samples_ms[best.id]) / best.median_ms) > CLOSE:
                return min(slowdown, ratio)  # It may tie with the best on this evidence, but not pass it.
        return 1.0
