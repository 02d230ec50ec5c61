"""Giving each launch of a plain kernel the config that the trust rule allows.

The rule is asked once for each signature of a launch. `PlainRoutes.choice` runs at every launch,
and must stay quick: `benchmarks.triton.apply` measures it.
"""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from ktui.core.schedule import Fields
from ktui.frontends.protocol import Decision, Rule, WinnerSource
from ktui.frontends.triton import intercept
from ktui.frontends.triton.configs import config_values
from ktui.frontends.triton.constants import constant
from ktui.frontends.triton.intercept import Args, Keywords
from ktui.frontends.triton.internals import python_function
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.plain import PlainKernel, PlainLaunch
from ktui.frontends.triton.route import MOST_SIGNATURES, add_heuristics
from ktui.frontends.triton.signatures import Form, Signatures


@dataclass(slots=True)
class PlainChoice:
    """What all launches of a plain kernel with one signature get. It holds no tensors."""

    kernel: Autotuned
    rule: Rule | None
    decision: Decision
    signature: Hashable
    form: Form
    grid_code: object
    """The signature has the id of this, which must not be reused."""
    has_launched: bool = False
    changes: Keywords = field(default_factory=dict)
    """The values of ktui's config that are not the program's own."""
    positions: dict[str, int] = field(default_factory=dict)
    """The positions of those that the program gives by position."""
    heuristics: Keywords = field(default_factory=dict)
    """The heuristics to run again, since ktui's config has other tile sizes."""
    authors_binaries: dict[Any, Any] = field(default_factory=dict)
    """For each binary of ktui's config: the one that the program's own values give."""

    def arguments(self, args: Args, kwargs: Keywords) -> tuple[Args, Keywords] | None:
        """A launch's arguments with ktui's config; None if the launch is to stay as it is."""
        if not self.decision.ours:
            return None
        keywords = kwargs | self.changes
        if self.positions:
            replaced = list(args)
            for name, position in self.positions.items():
                replaced[position] = keywords.pop(name)
            args = tuple(replaced)
        if self.heuristics and not self._has_checked_heuristics(args, keywords):
            return None
        return args, keywords

    def _has_checked_heuristics(self, args: Args, keywords: Keywords) -> bool:
        """Put the heuristics' new values into `keywords`, and say whether those were checked."""
        try:
            results = add_heuristics(self.heuristics, self.kernel.parameters, args, keywords)
        except Exception:  # The heuristics were not written for ktui's tile sizes.
            return False
        constants: Fields = dict(zip(self.heuristics, map(constant, results), strict=True))
        return constants in self.decision.checked_heuristics


@dataclass(slots=True)
class _Route:
    """The choices for one `@triton.jit` function that has winners."""

    name: str
    signatures: Signatures
    choices: dict[Hashable, PlainChoice] = field(default_factory=dict)


class PlainRoutes:
    """The choices for all plain kernels of this process."""

    def __init__(self, winners: WinnerSource) -> None:
        self._winners = winners
        self._by_jit: dict[int, _Route | None] = {}
        """By the id of each function that was launched. None for one that has no winners."""
        self._traced = intercept.traced_kernel_ids()

    def forget(self) -> None:
        """Drop all choices, so that the rule is asked again."""
        self._by_jit.clear()

    def choice(self, jit: Any, args: Args, kwargs: Keywords) -> PlainChoice | None:
        """The choice for a launch; None where no winner can reach it. This never raises."""
        try:
            route = self._by_jit[id(jit)]
        except KeyError:
            route = self._adopt(jit)
        if route is None:
            return None
        if id(jit) in self._traced and intercept.is_traced_launch():
            self._warn_of_tracing(route.name)
            return None
        try:
            signature = route.signatures.of(args, kwargs)
            choice = route.choices.get(signature)
            if choice is None:
                if len(route.choices) >= MOST_SIGNATURES:
                    route.choices.clear()
                form = route.signatures.form_of(args, kwargs)
                choice = self._choose(PlainLaunch.of(jit, args, kwargs), signature, form)
                route.choices[signature] = choice
            return choice
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
            self._winners.warn(route.name, f"the winners of {route.name} are not applied ({why}).")
            return None

    def _adopt(self, jit: Any) -> _Route | None:
        name = python_function(jit).__name__
        route = None
        if self._winners.has_kernel(name, is_plain=True):
            route = _Route(name, Signatures(PlainKernel.around(jit)))
        self._by_jit[id(jit)] = route
        weakref.finalize(jit, self._by_jit.pop, id(jit), None)
        return route

    def _warn_of_tracing(self, name: str) -> None:
        self._winners.note_launch(name, has_winner=False)
        self._winners.warn(name, f"PyTorch traces some launches of {name}. Those get no winner.")

    def _choose(self, launch: PlainLaunch, signature: Hashable, form: Form) -> PlainChoice:
        kernel = launch.kernel
        grid_code = getattr(launch.kwargs["grid"], "__code__", None)
        # A call with another kind of grid has other knobs, and may not have been captured.
        rule = self._winners.rule_for(kernel, expect_other_configs=True)
        decision = rule.decide(launch) if rule else Decision([])
        self._winners.note_launch(kernel.name, has_winner=bool(decision.is_winner or decision.ours))
        choice = PlainChoice(kernel, rule, decision, signature, form, grid_code)
        if not decision.ours:
            return choice

        programs_values = config_values(launch.config)
        for knob, value in config_values(decision.ours).items():
            if value != programs_values.get(knob):
                choice.changes[knob] = value
        for position, slot in enumerate(form.positional):
            if slot.name in choice.changes:
                choice.positions[slot.name] = position
        if decision.ours.kwargs != launch.config.kwargs:
            choice.heuristics = kernel.heuristics
        return choice
