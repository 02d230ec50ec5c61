"""The search as the engine sees it: results in, proposals out."""

import math
from collections.abc import Sequence

import numpy as np

from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.problem.shape import Shape
from ktui.core.schedule import Config, Fields, shape_key
from ktui.core.search_protocol import Guidance, Observation, Proposal, SearchSpec
from ktui.core.space.space import Rows, Space
from ktui.search.candidate_pool import Frontier, Region
from ktui.search.observations import Pick, row_keys
from ktui.search.strategies.base import Exhaustive, Random, Strategy
from ktui.search.strategies.differential_evolution import Evolution
from ktui.search.strategies.guided import Guided

STRATEGIES: dict[str, type[Strategy]] = {"guided": Guided, "random": Random, "exhaustive": Exhaustive, "de": Evolution}


class Searcher:
    """Raises InputError for a prior or a feature that does not fit the problem."""

    def __init__(self, spec: SearchSpec) -> None:
        self._spec = spec
        self._spaces: dict[str, Space] = {}
        self._excluded_rules: list[str] = []
        shapes = spec.shapes or [Shape()]
        regions = self._regions(shapes)
        self._frontiers = [Frontier(at, shape, regions[at]) for at, shape in enumerate(shapes)]
        self._space = regions[0].space
        self._regions_now = regions
        rng = np.random.default_rng(spec.seed % 2**64)
        self._strategies = {name: kind(spec, self._frontiers, rng) for name, kind in STRATEGIES.items()}
        self.warning = ""

    def tell(self, observations: Sequence[Observation]) -> None:
        """Take results in, including ones never proposed and ones outside today's space."""
        for observation in observations:
            row = self._space.row(observation.config)
            if row is not None and 0 <= observation.shape < len(self._frontiers):
                self._frontiers[observation.shape].ledger.record(row, observation.time_ms)

    def ask(self, count: int, pending: Sequence[Proposal], guidance: Guidance) -> list[Proposal]:
        """Up to `count` valid schedules, none observed, pending or excluded; none only when none is left.

        A proposal that is neither told nor pending at the next call was dropped, and may be proposed again.
        """
        if guidance.strategy not in STRATEGIES:
            raise InputError(f"There is no strategy {guidance.strategy}. {did_you_mean(guidance.strategy, STRATEGIES)}")
        self._steer(pending, guidance)
        strategy = self._strategies[guidance.strategy]
        frontiers = list(self._frontiers)
        proposals: list[Proposal] = []
        while frontiers and len(proposals) < count:
            budget = math.inf if guidance.trials_left is None else guidance.trials_left
            frontier = strategy.choose_shape(frontiers, budget - len(pending) - len(proposals))
            if (pick := self._pick(strategy, frontier)) is None:
                frontiers.remove(frontier)
                continue
            frontier.pending[pick.row.tobytes()] = pick.row
            proposals.append(Proposal(pick.shape, self._space.config(pick.row), pick.origin, pick.predicted_ms))
        return proposals

    def _pick(self, strategy: Strategy, frontier: Frontier) -> Pick | None:
        try:
            pick = strategy.pick(frontier)
        except Exception as error:  # Whatever breaks in a model or its library, measuring goes on.
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.200}"
            self.warning = f"The model failed ({cause}). Proposals are random until it recovers."
            return self._strategies["random"].pick(frontier)
        self.warning = ""
        return pick

    def _steer(self, pending: Sequence[Proposal], guidance: Guidance) -> None:
        if guidance.excluded_rules != self._excluded_rules:
            self._regions_now = self._regions([f.shape for f in self._frontiers], guidance.excluded_rules)
            self._excluded_rules = list(guidance.excluded_rules)
        excluded, pins = set(row_keys(self._rows(guidance.excluded))), self._rows(guidance.pins)
        for frontier, region in zip(self._frontiers, self._regions_now, strict=True):
            frontier.steer(region, excluded, pins)
            rows = self._rows([proposal.config for proposal in pending if proposal.shape == frontier.index])
            in_flight = zip(row_keys(rows), rows, strict=True)
            frontier.pending = {key: row for key, row in in_flight if key not in frontier.ledger.places}

    def _rows(self, configs: Sequence[Config]) -> Rows:
        rows = [row for row in map(self._space.row, configs) if row is not None]
        return np.array(rows, np.int32).reshape(-1, len(self._space.names))

    def _regions(self, shapes: Sequence[Shape], excluded_rules: Sequence[str] = ()) -> list[Region]:
        """One for each shape. Listing a space is costly, so shapes that the rules cannot tell apart share theirs."""
        spec = self._spec
        mentioned = {name for rule in [*spec.rules, *excluded_rules] for name in parse(rule).names}
        seen: list[Fields] = [{k: v for k, v in shape.fields.items() if k in mentioned} for shape in shapes]
        regions = {}
        for key, fields in {shape_key(fields): fields for fields in seen}.items():
            if key not in self._spaces:
                self._spaces[key] = Space(spec.knobs, spec.rules, fields, spec.listed)
            regions[key] = Region(self._spaces[key], excluded_rules)
        return [regions[shape_key(fields)] for fields in seen]
