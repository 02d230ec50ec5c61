"""A final's cost follows the time that it has, and its race ends once the answer is known."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

import ktui
from ktui.core.statistics import compare, median
from ktui.core.study.settings import Settings
from ktui.engine.racing import final_race
from ktui.engine.racing.places import Places, affordable_places
from tests import fake_gpu


def state_with(trial_s, budget_s=None, **settings):
    leaders = [SimpleNamespace(trial=SimpleNamespace(run_s=trial_s))] * 50
    device = SimpleNamespace(can=SimpleNamespace(checks_outputs=True))
    return SimpleNamespace(
        settings=Settings(**settings),
        budget=SimpleNamespace(seconds=budget_s),
        leaders=lambda shape: iter(leaders),
        revision=SimpleNamespace(
            problem=SimpleNamespace(device=device), is_authors=lambda candidate: False
        ),
        is_proposal=lambda candidate: False,
    )


@pytest.mark.parametrize(
    ("state", "seconds", "places"),
    [
        (state_with(trial_s=0.01), 3.0, Places(8, 32)),
        (state_with(trial_s=0.25), 3.0, Places(5, 12)),
        (state_with(trial_s=5.0), 3.0, Places(2, 0)),
        (state_with(trial_s=0.25, budget_s=60), 0.0, Places(1, 0)),
        (state_with(trial_s=5.0, final_samples=9), 3.0, Places(8, 32)),
    ],
)
def test_costly_trials_leave_fewer_places(state, seconds, places):
    assert affordable_places(state, "", seconds) == places


class PaperRace:
    """A race whose samples are drawn at random, and whose clock is their sum."""

    def __init__(self, times_ms, noise, seed):
        self._times_ms = times_ms
        self._noise = noise
        self._rng = np.random.default_rng(seed)
        self.samples = {id: [] for id in times_ms}
        self.running = list(times_ms)
        self.rounds = 0
        self.spent_s = 0.0

    async def run_to(self, rounds, seconds):
        while self.rounds < rounds and self.spent_s < seconds:
            self.rounds += 1
            for id in self.running:
                self.samples[id].append(self._times_ms[id] * self._rng.lognormal(0, self._noise))
                self.spent_s += self.samples[id][-1] / 1000

    def ranked(self):
        return sorted(self.running, key=lambda id: median(self.samples[id]))

    def versus(self, id, other):
        return compare(self.samples[id], self.samples[other], paired=True)


def raced(times_ms, noise, seed=0):
    race = PaperRace(times_ms, noise, seed)
    finalists = [SimpleNamespace(id=id) for id in times_ms]
    asyncio.run(final_race.race_finalists(race, state_with(0), finalists, seconds=60))
    return race


def test_a_slow_kernels_race_ends_at_the_first_look_when_the_leader_is_clear():
    race = raced({"fast": 100, "slow": 130}, noise=0.01)
    assert race.running == ["fast"] and race.rounds == final_race.FEWEST_ROUNDS


def test_a_close_race_finds_a_gain_of_two_percent_and_a_tie_ends_before_its_samples_do():
    close = [raced({"a": 1.02, "b": 1.0, "c": 1.02}, 0.03, seed) for seed in range(20)]
    assert {race.ranked()[0] for race in close} == {"b"}
    ties = [raced({"a": 1.0, "b": 1.0}, 0.03, seed) for seed in range(20)]
    assert max(race.rounds for race in ties) < final_race.MOST_ROUNDS / 2
    assert {race.versus("a", "b").verdict for race in ties} == {"tied"}


BLIND_DEVICE = """
import numpy as np, ktui
from ktui.devices.checker_protocol import Tally
from ktui.devices.cuda.checking.checker import CudaChecker

CudaChecker.tally = lambda *_: Tally

SOURCE = '''
__global__ void twice(float* y, const float* x) {
    for (int again = 0; again < (WRONG ? 1 : 200); again++)
        ((volatile float*)y)[threadIdx.x] = 2 * x[threadIdx.x] + WRONG;
}'''
problem = ktui.Problem(
    ktui.Cuda(code=SOURCE, function="twice", block=32, grid=1),
    {"WRONG": [0, 1]},
    lambda rng: {"y": ktui.Output(32), "x": rng.standard_normal(32, np.float32)},
    reference=lambda x: 2 * x,
)
"""


def test_the_host_rejects_a_winner_that_a_blind_device_has_passed(tmp_path, monkeypatch):
    for name, value in fake_gpu.environment().items():
        monkeypatch.setenv(name, value)
    (tmp_path / "p.py").write_text(BLIND_DEVICE)
    study = ktui.tune(tmp_path / "p.py", cold=False, samples=3, final_samples=5)
    assert study.winners()["winners"][0]["config"] == {"WRONG": 0}
    (wrong,) = [trial for trial in study.state.revision.trials if trial.config["WRONG"]]
    assert len(wrong.samples_ms) > 3, "it passed the device's checks, and raced"
    assert "32 of 32 values wrong" in wrong.reason and "in the final check" in wrong.reason
