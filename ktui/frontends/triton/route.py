"""Giving each launch of one autotuner the config that the trust rule allows.

The rule is asked once for each signature of a launch. `Route.choice` and `Route.winner` run at
every launch, and must stay quick: `benchmarks.triton.apply` measures them.
"""

import copy
import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ktui.frontends.protocol import Decision, Rule, WinnerSource
from ktui.frontends.triton import intercept
from ktui.frontends.triton.configs import config_values
from ktui.frontends.triton.constants import constant
from ktui.frontends.triton.intercept import Args, Keywords, WatchedBody
from ktui.frontends.triton.internals import is_tensor
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.launch import TritonLaunch
from ktui.frontends.triton.signatures import Signatures

MOST_SIGNATURES = 100_000
"""Past this many, choices are forgotten, so that a key which never repeats leaks no memory."""

Key = tuple[Any, ...]
"""A key of the autotuner's `cache`."""


class Cached(enum.Enum):
    """What an autotuner's cache has for a key, where it is not a config that ktui put there."""

    TRITONS_CHOICE = enum.auto()
    """The key was left to Triton, which may have cached any config."""
    NOTHING = enum.auto()
    """The key has had its first launch, with a winner, and the cache was left alone."""


@dataclass(slots=True)
class Choice:
    """What all launches with one signature get."""

    decision: Decision
    watched: Any
    """One of the program's configs, by which a change to them in place is noticed."""
    watched_values: Keywords
    key: Key
    cached: Any
    """What the autotuner's cache held for `key`. A program may clear or replace that."""
    is_ready: bool = False
    """The first of these launches has been prepared."""
    is_direct: bool = False
    """All from the autotuner's `run` down to the body is Triton's own, so ktui may skip it."""
    keywords: dict[int, Keywords] = field(default_factory=dict)
    """By the id of a config: its values."""
    views: dict[int, Any] = field(default_factory=dict)
    """By the id of a config: the autotuner, narrowed to it."""
    checked: dict[tuple[Any, ...], bool] = field(default_factory=dict)
    """By the values of the heuristics: whether ktui's config was checked with them."""


class Route:
    """The way from one autotuner to its winners."""

    def __init__(self, name: str, body: WatchedBody, winners: WinnerSource) -> None:
        self.name = name
        self.body = body
        self._winners = winners
        self._configs: Any = None
        """The autotuner's configs when its kernel was last identified."""
        self._expected: dict[Key, Any] = {}
        """For each key that has been launched: the config that ktui put into the autotuner's
        cache, or a `Cached`. Anything else in that cache is the program's own choice."""
        self._narrowed_caches: dict[tuple[str, ...], dict[Key, Any]] = {}
        """By the configs that the autotuner is narrowed to: the cache of that view."""
        self.rule: Rule | None = None
        """None where no winners are for this very kernel and device."""
        self.is_traced = False
        self.authors_only = False
        """Set where the program hands one launch's config on to others."""

    def choice(self, tuner: Any, args: Args, kwargs: Keywords) -> Choice | None:
        """The choice for a launch; None where no winners are for this kernel."""
        if tuner.configs != self._configs:
            self._identify(tuner)
        rule = self.rule
        if rule is None:
            return None
        signature = self._signatures.of(args, kwargs)
        choice = self._choices.get(signature)
        if choice is not None and choice.watched.kwargs == choice.watched_values:
            if tuner.cache.get(choice.key) is choice.cached:
                return choice
            if choice.key not in tuner.cache:  # The program has cleared the cache.
                self._expected.pop(choice.key, None)
        if [config.kwargs for config in tuner.configs] != self._config_values:
            self._identify(tuner)
            return self.choice(tuner, args, kwargs)
        if len(self._choices) >= MOST_SIGNATURES:
            self._forget_choices()
        choice = self._choose(rule, tuner, TritonLaunch(self.kernel, args, kwargs))
        self._choices[signature] = choice
        return choice

    def winner(self, choice: Choice, args: Args, kwargs: Keywords) -> tuple[Any, Keywords | None]:
        """A launch's winner, or None if it is left to Triton.

        The second result is the keywords for the kernel's body, if finding the winner gave them.
        """
        decision = choice.decision
        if decision.ours and not self.authors_only:
            is_traced_launch = self.is_traced and intercept.is_traced_launch()
            if not is_traced_launch:
                keywords = kwargs | choice.keywords[id(decision.ours)]
                if not self.heuristics:
                    return decision.ours, keywords
                results = add_heuristics(self.heuristics, self.kernel.parameters, args, keywords)
                if self._was_checked(choice, results):
                    return decision.ours, keywords
        if decision.is_winner:
            return decision.authors[0], None
        return None, None

    def narrowed(self, tuner: Any, configs: list[Any]) -> Any:
        """A view of the autotuner that chooses among these configs alone."""
        cache = self._narrowed_caches.setdefault(tuple(map(str, configs)), {})
        return intercept.narrowed(tuner, configs, cache)

    def leave_to_triton(self, keys: Iterable[Key]) -> None:
        """Note that Triton itself may fill the autotuner's cache for these keys."""
        for key in keys:
            self._expected[key] = Cached.TRITONS_CHOICE

    def act_as_if_tuned(self, tuner: Any, choice: Choice, launch: TritonLaunch) -> None:
        """Before a winner's first launch, do to the tensors and the cache what autotuning does."""
        decision = choice.decision
        key = choice.key
        expected = self._expected.get(key)
        is_first_launch = key not in tuner.cache and expected is not Cached.NOTHING
        if is_first_launch:
            launch.reset(tuner, decision.ours or decision.authors[0])
            self._expected[key] = Cached.NOTHING
        # A subclass's cache may be its store, and Triton caches nothing for a single config.
        may_cache = choice.is_direct and len(launch.kernel.configs) > 1
        is_cached = key in tuner.cache and tuner.cache[key] is expected
        if may_cache and decision.authors and not is_cached:
            config = decision.authors[0]
            intercept.note_as_tuned(tuner, key, config)
            self._expected[key] = config
            choice.cached = config

    def _was_checked(self, choice: Choice, results: tuple[Any, ...]) -> bool:
        """Whether ktui's config was checked with these values of the heuristics."""
        was_checked = choice.checked.get(results)
        if was_checked is None:
            constants = dict(zip(self.heuristics, map(constant, results), strict=True))
            was_checked = constants in choice.decision.checked_heuristics
            choice.checked[results] = was_checked
        return was_checked

    def _choose(self, rule: Rule, tuner: Any, launch: TritonLaunch) -> Choice:
        key = launch.key
        cached = tuner.cache.get(key)
        expected = self._expected.get(key)
        if cached is not None and cached is not expected and expected is not Cached.TRITONS_CHOICE:
            decision = rule.withhold(
                "the program has put its own config into the autotuner's cache"
            )
        elif _prunes_by_tensor(launch):
            decision = rule.withhold(
                "its key has a tensor, so Triton prunes its configs anew for each"
            )
        else:
            decision = rule.decide(launch)
        watched = _config_to_watch(launch.kernel.configs, decision.authors)
        choice = Choice(decision, watched, dict(watched.kwargs), key, cached)
        if decision.ours:
            choice.keywords[id(decision.ours)] = config_values(decision.ours)
        if decision.authors:
            choice.keywords[id(decision.authors[0])] = config_values(decision.authors[0])
        return choice

    def _forget_choices(self) -> None:
        self._choices.clear()
        for key, expected in list(self._expected.items()):
            if expected is Cached.NOTHING:  # The others take no more room than Triton's cache.
                self._expected.pop(key, None)

    def _identify(self, tuner: Any) -> None:
        """Find the winners for the autotuner as it is now, and forget all earlier choices."""
        self.kernel = Autotuned.of(tuner)
        self.heuristics = self.kernel.heuristics
        self._config_values = [dict(config.kwargs) for config in tuner.configs]
        self._signatures = Signatures(self.kernel)
        self._choices: dict[Hashable, Choice] = {}
        # PyTorch makes autotuners of its own for a kernel that it traces.
        self.rule = self._winners.rule_for(self.kernel, expect_other_configs=self.is_traced)
        # Last, since other threads take it as the sign that all is set.
        self._configs = copy.copy(tuner.configs)


def add_heuristics(
    heuristics: Keywords, parameters: list[str], args: Args, keywords: Keywords
) -> tuple[Any, ...]:
    """Put the heuristics' values into `keywords`, as Triton does, and return those values."""
    # `strict` would cost a fifth of a microsecond.
    named = dict(zip(parameters, args))  # noqa: B905
    named.update(keywords)
    results = []
    for name, heuristic in heuristics.items():
        value = heuristic(named)
        named[name] = value
        keywords[name] = value
        results.append(value)
    return tuple(results)


def _prunes_by_tensor(launch: TritonLaunch) -> bool:
    kernel = launch.kernel
    if not kernel.prune and not kernel.model:
        return False
    named = launch.named
    return any(is_tensor(named.get(name)) for name in kernel.keys)


def _config_to_watch(listed: list[Any], chosen: list[Any]) -> Any:
    """The first of the program's configs that the launch may get; or else its very first."""
    chosen_ids = {id(config) for config in chosen}
    for config in listed:
        if id(config) in chosen_ids:
            return config
    return listed[0]
