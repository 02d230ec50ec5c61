"""Serves the engine's calls to the search, inside the search's own process."""

from msgspec import structs

from ktui.core.search_protocol import (
    Guidance,
    Observation,
    Prior,
    Proposal,
    SearchService,
    SearchSpec,
    Step,
)
from ktui.search.searcher import Searcher
from ktui.search.surrogate.transfer import prior_mismatch


class SearchServer(SearchService):
    """Passes each call on to the Searcher that `open` made last."""

    def open(self, spec: SearchSpec, earlier: list[Prior]) -> None:
        fitting = [prior for prior in earlier if prior_mismatch(prior, spec.knobs) is None]
        self._searcher = Searcher(structs.replace(spec, priors=spec.priors + fitting))

    def step(
        self, results: list[Observation], count: int, pending: list[Proposal], guidance: Guidance
    ) -> Step:
        self._searcher.tell(results)
        proposals = self._searcher.ask(count, pending, guidance)
        return Step(
            proposals,
            self._searcher.warning,
            self._searcher.gain_chance,
            self._searcher.expected_gain,
        )
