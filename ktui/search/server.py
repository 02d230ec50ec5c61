"""The search as the engine's child process holds it."""

import sys

from msgspec import structs

from ktui.core.errors import InputError
from ktui.core.search_protocol import Guidance, Insight, Observation, Prior, Proposal, SearchSpec
from ktui.search.searcher import Searcher


class SearchServer:
    def __init__(self) -> None:
        # LightGBM imports these if it can, for interfaces that the search does not use, at a cost of seconds.
        for optional in ("sklearn", "pandas", "matplotlib", "pyarrow", "dask"):
            sys.modules.setdefault(optional, None)  # type: ignore[arg-type]

    def open(self, spec: SearchSpec, earlier: list[Prior]) -> None:
        """`earlier` are priors that the user did not ask for, so it is no error when they do not fit."""
        try:
            self._searcher = Searcher(structs.replace(spec, priors=spec.priors + earlier))
        except InputError:
            self._searcher = Searcher(spec)

    def step(self, told: list[Observation], count: int, pending: list[Proposal], guidance: Guidance) -> list[Proposal]:
        self._searcher.tell(told)
        return self._searcher.ask(count, pending, guidance)

    def insight(self) -> Insight:
        return self._searcher.insight()
