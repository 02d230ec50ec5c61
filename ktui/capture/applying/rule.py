"""The trust rule: which config a launch may get from a kernel's winners.

An author's config may go to any key. One of ktui's goes only to launches whose key and constants
were checked. Which of the two a winner is, the running program's own list decides, and not the
file.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import structs

from ktui.core.schedule import Config, Fields, describe, schedule_id
from ktui.formats.winners_reader import Check, Pick, Winner, Winners
from ktui.frontends.protocol import Decision, Launch

FAR = math.log(16) ** 2
"""The distance between two keys of which one is 16 times the other."""


class TrustRule:
    """The `Rule` of one kernel."""

    def __init__(
        self, name: str, language: str, files: Sequence[Winners], warn: Callable[[str], None]
    ) -> None:
        """`files` are for this kernel and this device, and the first has the last word."""
        self._name = name
        self._language = language
        self._files = files
        self._warn = warn

    @property
    def check(self) -> Check:
        return self._files[0].check

    def decide(self, launch: Launch) -> Decision:
        try:
            decision = self._decide(launch)
        except Exception as error:  # If the fault is the program's, its own launch meets it too.
            return self.withhold(
                f"they could not be tried on one ({type(error).__name__}: {error})"
            )
        if decision.warning:
            self._warn_of(decision.warning)
        return decision

    def withhold(self, why: str) -> Decision:
        self._warn_of(why)
        return Decision([], warning=why)

    def _warn_of(self, why: str) -> None:
        self._warn(f"the winners of {self._name} are not applied to some launches: {why}.")

    def _decide(self, launch: Launch) -> Decision:
        fields = launch.fields()
        offered = _offered(launch)
        allowed = {
            config_id: config
            for config_id, (schedule, config) in offered.items()
            if self._files[0].allows(schedule, fields)
        }
        file = self._file_that_tuned(fields)
        if launch.kernel.is_plain:  # With no winner of its own key, it stays as the program has it.
            return _from_own_key(launch, fields, file, allowed) if file else Decision([])
        if file is None:
            decision = self._from_nearest_key(launch, fields, allowed)
        else:
            decision = _from_own_key(launch, fields, file, allowed)
        if decision.is_winner or decision.ours or decision.warning:
            return decision
        return self._without_winner(len(offered), allowed)

    def _file_that_tuned(self, fields: Fields) -> Winners | None:
        """The first file that has a winner for a key, or says that the key gets none."""
        for file in self._files:
            has_winner = any(winner.shape == fields for winner in file.winners)
            if has_winner or _is_left_out(fields, file):
                return file
        return None

    def _from_nearest_key(
        self, launch: Launch, fields: Fields, allowed: dict[str, Any]
    ) -> Decision:
        """For a key that was not tuned: the author's best on the nearest that was, if it fits."""
        for pick in self._authors_best_nearest_first(launch, fields):
            config = allowed.get(schedule_id(pick.config))
            if not config or not launch.fits(config):
                continue
            if pick.distance > FAR:
                self._warn(
                    f"{self._name} gets the winner of a key of very different size, which may be "
                    "slow. Tune it on this run."
                )
            return Decision([config], is_winner=True)
        return Decision([])

    def _authors_best_nearest_first(self, launch: Launch, fields: Fields) -> list[Pick]:
        picks: list[Pick] = []
        ruled_out: list[Config] = []
        for file in self._files:
            if any(key.configs_disagree for key in file.left_to_triton):
                # The configs agree on some keys and not on others, and this may be either kind.
                return []
            ruled_out += file.ruled_out
            if _was_timed_in_full(launch, file):
                authors = [_with_authors_best(winner) for winner in file.winners]
                picks += structs.replace(file, winners=authors).ranked(fields)
        picks = [pick for pick in picks if pick.config not in ruled_out]
        return sorted(picks, key=lambda pick: pick.distance)

    def _without_winner(self, offered_count: int, allowed: dict[str, Any]) -> Decision:
        """Leave the choice to the language, among the configs that are not ruled out."""
        barred = {schedule_id(schedule) for schedule in self._files[0].ruled_out}
        remaining = [config for config_id, config in allowed.items() if config_id not in barred]
        if len(remaining) == offered_count:
            return Decision([])
        if remaining:
            return Decision(remaining)
        why = (
            f"every config of the author's is ruled out, so {self._language} chooses among them all"
        )
        return Decision([], warning=why)


def _offered(launch: Launch) -> dict[str, tuple[Config, Any]]:
    """By id: the schedule and the config of each that the language itself would choose among."""
    configs = launch.offered()
    offered: dict[str, tuple[Config, Any]] = {}
    for schedule, config in zip(launch.kernel.schedules(configs), configs, strict=True):
        offered.setdefault(schedule_id(schedule), (schedule, config))
    return offered


def _is_left_out(fields: Fields, file: Winners) -> bool:
    return any(key.shape == fields for key in file.left_to_triton)


def _with_authors_best(winner: Winner) -> Winner:
    return structs.replace(winner, config=winner.authors_best or winner.config)


def _was_timed_in_full(launch: Launch, file: Winners) -> bool:
    """False if a file that only counts trials has too few for each author's config on each key."""
    if file.authors_trials is None:
        return True
    return file.authors_trials >= len(launch.kernel.configs) * len(file.winners)


def _from_own_key(
    launch: Launch, fields: Fields, file: Winners, allowed: dict[str, Any]
) -> Decision:
    """For a key that `file` has tuned: its winner, with the author's best to fall back on."""
    if _is_left_out(fields, file) or not _was_timed_in_full(launch, file):
        return Decision([])
    winner = next(winner for winner in file.winners if winner.shape == fields)
    winner_id = schedule_id(winner.config)
    authors = allowed.get(winner_id) or allowed.get(schedule_id(winner.authors_best or {}))
    fallback = Decision([])
    if authors and launch.fits(authors):
        fallback = Decision([authors], is_winner=True)
    if winner_id in allowed:
        return fallback
    if not winner.constants or winner.id != winner_id:
        why = (
            f"{describe(winner.config)} is none of the author's configs here, and is not approved "
            "and checked"
        )
        return fallback._replace(warning=why)
    if not file.allows(winner.config, winner.shape):
        return fallback
    ours = _runnable_config(launch, winner.config)
    if ours is None:
        return fallback
    checked_heuristics = _checked_heuristics(launch, ours, winner)
    if not checked_heuristics:
        return fallback
    return fallback._replace(ours=ours, checked_heuristics=checked_heuristics)


def _runnable_config(launch: Launch, schedule: Config) -> Any:
    """A schedule's config, if that survives the author's pruning and compiles; or else None."""
    try:
        config = launch.config_for(schedule)
        return config if config and launch.fits(config) else None
    except Exception:  # The author's pruning and hooks were not written for it.
        return None


def _checked_heuristics(launch: Launch, config: Any, winner: Winner) -> list[Fields]:
    """The heuristics' values in each checked launch whose other constants are this launch's.

    Heuristics may depend on any argument, so the front end compares those anew at each launch.
    """
    heuristics = launch.kernel.heuristic_names
    own = _without(launch.constants(config), heuristics)
    checked = []
    for constants in winner.constants:
        if _without(constants, heuristics) == own:
            checked.append({name: constants[name] for name in heuristics})
    return checked


def _without(constants: Fields, names: Collection[str]) -> Fields:
    return {name: value for name, value in constants.items() if name not in names}
