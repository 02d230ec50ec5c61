from types import SimpleNamespace

import pytest

from ktui.bench.orders import Case, Entrant, Timing
from ktui.core.device import Build, DeviceInfo
from ktui.core.events import Trial
from ktui.core.revision import Candidate
from ktui.engine.yardstick import Yardstick


async def slowdown(rival_ms, best_now_ms, on_host=True):
    async def call(method, case, entrants, *_):
        return Timing({entrants[0].id: [best_now_ms]})

    worker = SimpleNamespace(site="here", info=DeviceInfo("c", "cpu", on_host=on_host), call=call)
    yardstick, best = Yardstick(), Candidate(1, Trial("best", "", {}, samples_ms=[1.0]))
    for id, ms, leader in (("best", 1.0, None), ("rival", rival_ms, best)):
        found = await yardstick.slowdown(worker, Case({}), "", Entrant(id, {}, Build()), Timing({id: [ms]}), leader)
    return found


@pytest.mark.parametrize(
    ("rival_ms", "best_now_ms", "expected"), [(1.8, 1.5, 1.5), (1.8, 1.02, 1.0), (1.2, 1.5, 1.2), (9.0, 1.5, 1.0)]
)
async def test_a_slow_moment_is_told_from_a_slow_schedule(rival_ms, best_now_ms, expected):
    assert await slowdown(rival_ms, best_now_ms) == expected
    assert await slowdown(rival_ms, best_now_ms, on_host=False) == 1.0


def test_the_allowance_ends_once_a_schedule_is_timed_again():
    candidate = Candidate(1, Trial("id", "", {}, samples_ms=[3.0], metrics={"slowdown": 1.5}))
    assert (candidate.median_ms, candidate.fair_ms) == (3.0, 2.0)
    candidate.samples_ms = [3.0, 2.2, 2.2]
    candidate.summarise()
    assert candidate.fair_ms == 2.2
