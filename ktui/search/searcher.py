"""The search's ask-and-tell interface: it is told results, and asked for schedules to try."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.problem.shape import Shape
from ktui.core.schedule import Config, shape_key
from ktui.core.search_protocol import Guidance, Observation, Proposal, SearchSpec
from ktui.core.space.space import Rows, Space
from ktui.search.allowed_space import AllowedSpace
from ktui.search.candidate_pool import CandidatePool
from ktui.search.observations import row_keys
from ktui.search.strategies.base import Exhaustive, Random, Strategy
from ktui.search.strategies.differential_evolution import Evolution
from ktui.search.strategies.guided import Guided
from ktui.search.tuning import DEFAULT_TUNING, Tuning

STRATEGIES: dict[str, type[Strategy]] = {
    "guided": Guided,
    "random": Random,
    "exhaustive": Exhaustive,
    "de": Evolution,
}


class Searcher:
    """Runs the chosen strategy over all shapes.

    Raises InputError for a prior or feature that does not fit.
    """

    def __init__(self, spec: SearchSpec, tuning: Tuning = DEFAULT_TUNING) -> None:
        self.warning = ""
        """Says why proposals are random, while the model is failing."""
        self.gain_chance: float | None = None
        """The chance that more trials gain over 2%, as of the latest `ask`. None if unknown."""
        self.expected_gain: float | None = None
        """The share of the best time that the next few trials should save. None if unknown."""
        self._spec = spec
        self._shapes = spec.shapes or [Shape()]
        self._spaces: dict[str, Space] = {}
        self._excluded_rules: list[str] = []
        self._allowed = self._allowed_spaces([])
        self._space = self._allowed[0].space
        """Converts between configs and rows, which is the same on every shape."""
        self._pools = [
            CandidatePool(index, shape, self._allowed[index])
            for index, shape in enumerate(self._shapes)
        ]
        rng = np.random.default_rng(spec.seed % 2**64)
        self._strategies = {
            name: strategy_class(spec, self._pools, rng, tuning)
            for name, strategy_class in STRATEGIES.items()
        }

    def tell(self, observations: Sequence[Observation]) -> None:
        """Record results, also of schedules that were never proposed or that break the rules.

        A result is ignored if its shape, or one of its knobs' values, is unknown.
        """
        for observation in observations:
            row = self._space.row(observation.config)
            if row is not None and 0 <= observation.shape < len(self._pools):
                self._pools[observation.shape].record(row, observation)

    def ask(self, count: int, pending: Sequence[Proposal], guidance: Guidance) -> list[Proposal]:
        """Propose `count` valid schedules that are not tried, pending or excluded, or all left.

        A proposal that is neither told nor pending at the next call was dropped, and may be
        proposed again.
        """
        strategy = self._strategy_named(guidance.strategy)
        self._steer(guidance)
        self._set_pending(pending)
        strategy.begin_batch(count)
        budget = math.inf if guidance.trials_left is None else guidance.trials_left
        open_pools = list(self._pools)
        proposals: list[Proposal] = []
        while open_pools and len(proposals) < count:
            trials_left = budget - len(pending) - len(proposals)
            pool = strategy.choose_shape(open_pools, trials_left)
            proposal = self._pick(strategy, pool)
            if proposal is None:
                open_pools.remove(pool)
            else:
                proposals.append(proposal)
        self._note_prospects(strategy)
        return proposals

    def _note_prospects(self, strategy: Strategy) -> None:
        prospects = strategy.prospects()
        if self.warning or prospects is None:
            self.gain_chance = None
            self.expected_gain = None
        else:
            self.gain_chance = prospects.gain_chance
            self.expected_gain = prospects.expected_gain

    def _strategy_named(self, name: str) -> Strategy:
        if name not in self._strategies:
            raise InputError(f"There is no strategy {name}. {did_you_mean(name, STRATEGIES)}")
        return self._strategies[name]

    def _pick(self, strategy: Strategy, pool: CandidatePool) -> Proposal | None:
        """The strategy's pick, or a random one and a warning if the strategy raises an error."""
        try:
            proposal = strategy.pick(pool)
        except Exception as error:  # A fault in a model or its library must not stop the search.
            first_line = str(error).strip().partition("\n")[0]
            cause = f"{type(error).__name__}: {first_line:.200}"
            self.warning = f"The model failed ({cause}). Proposals are random until it recovers."
            return self._strategies["random"].pick(pool)
        self.warning = ""
        return proposal

    def _steer(self, guidance: Guidance) -> None:
        """Pass the user's exclusions and pins on to every pool."""
        if guidance.excluded_rules != self._excluded_rules:
            self._allowed = self._allowed_spaces(guidance.excluded_rules)
            self._excluded_rules = list(guidance.excluded_rules)
        excluded = set(row_keys(self._rows(guidance.excluded)))
        pins = self._rows(guidance.pins)
        for pool, allowed in zip(self._pools, self._allowed, strict=True):
            pool.steer(allowed, excluded, pins)

    def _set_pending(self, pending: Sequence[Proposal]) -> None:
        """Tell each pool which of its schedules are in flight and have no result yet."""
        configs_by_shape = defaultdict(list)
        for proposal in pending:
            configs_by_shape[proposal.shape].append(proposal.config)
        for pool in self._pools:
            pool.pending = {}
            for row in self._rows(configs_by_shape[pool.index]):
                key = row.tobytes()
                if key not in pool.results.index_of:
                    pool.pending[key] = row

    def _rows(self, configs: Sequence[Config]) -> Rows:
        """The rows of `configs`, leaving out any config with a value that its knob lacks."""
        rows = [self._space.row(config) for config in configs]
        known_rows = [row for row in rows if row is not None]
        return np.array(known_rows, np.int32).reshape(-1, len(self._space.names))

    def _allowed_spaces(self, excluded_rules: Sequence[str]) -> list[AllowedSpace]:
        """Each shape's allowed space.

        Listing a space is costly, so shapes that the rules cannot tell apart share one.
        """
        spec = self._spec
        mentioned: set[str] = set()
        for rule in [*spec.rules, *excluded_rules]:
            mentioned |= parse(rule).names
        allowed_by_key: dict[str, AllowedSpace] = {}
        allowed_by_shape = []
        for shape in self._shapes:
            fields = {name: value for name, value in shape.fields.items() if name in mentioned}
            key = shape_key(fields)
            if key not in self._spaces:
                self._spaces[key] = Space(spec.knobs, spec.rules, fields, spec.listed)
            if key not in allowed_by_key:
                allowed_by_key[key] = AllowedSpace(self._spaces[key], excluded_rules)
            allowed_by_shape.append(allowed_by_key[key])
        return allowed_by_shape
