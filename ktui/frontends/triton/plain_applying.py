"""Launching a program's plain `@triton.jit` kernels with their winners."""

import contextlib
from collections.abc import Hashable
from typing import Any

from ktui.frontends.protocol import WinnerSource
from ktui.frontends.triton import intercept
from ktui.frontends.triton.errors import unfit_errors
from ktui.frontends.triton.intercept import Args, Keywords, Run
from ktui.frontends.triton.plain_route import PlainChoice, PlainRoutes
from ktui.frontends.triton.route import MOST_SIGNATURES
from ktui.frontends.triton.shortcuts import Forwarder, all_shortcuts, make_forwarder, unpacked

WINNERS_FORWARDER = """
def forward({parameters}):
    try:
        binary = {call}
    except unfit_errors:
        return on_unfit({parameters})
    if binary not in authors_binaries:
        authors_binaries[binary] = load_binary({parameters})
    return authors_binaries[binary]
"""
"""The last steps of `PlainApplier._launch`, for launches that take a shortcut."""


class PlainApplier:
    """Takes the place of `JITFunction.run`. Where anything goes wrong, the launch is unchanged.

    A launch returns the binary that the program asked for, and never the winner's: the program may
    go on to launch that binary directly, with a grid and on sizes of its own.
    """

    def __init__(self, winners: WinnerSource) -> None:
        self._routes = PlainRoutes(winners)
        self._forwarders: dict[Hashable, Forwarder] = {}
        """By signature, for the launches that take a shortcut past `_launch`."""
        self._shortcuts = all_shortcuts()
        intercept.around_jit_launches(self._launch)

    def forget_choices(self) -> None:
        """Choose anew for all launches from now on."""
        self._routes.forget()
        self._forwarders.clear()

    def _launch(self, run: Run, jit: Any, args: Args, kwargs: Keywords) -> Any:
        choice = self._routes.choice(jit, args, kwargs)
        if choice is None:
            return run(jit, *args, **kwargs)
        if not choice.has_launched:
            self._add_forwarder(choice, run)
        self._shortcuts.use(jit, run, choice.form, self._forwarders.get)
        changed = choice.arguments(args, kwargs)
        if changed is None:
            return run(jit, *args, **kwargs)
        our_args, our_keywords = changed
        try:
            binary = run(jit, *our_args, **our_keywords)
        except unfit_errors():
            return self._launch_without_winner(choice, run, jit, args, kwargs)
        if binary not in choice.authors_binaries:
            choice.authors_binaries[binary] = _load_binary(run, jit, args, kwargs)
        return choice.authors_binaries[binary]

    def _launch_without_winner(
        self, choice: PlainChoice, run: Run, jit: Any, args: Args, kwargs: Keywords
    ) -> Any:
        """Give up a winner whose binary did not fit, as may happen with other alignments.

        Nothing has run yet.
        """
        choice.decision = choice.decision._replace(ours=None)
        self._add_forwarder(choice, run)
        return run(jit, *args, **kwargs)

    def _add_forwarder(self, choice: PlainChoice, run: Run) -> None:
        choice.has_launched = True
        if len(self._forwarders) >= MOST_SIGNATURES:
            self.forget_choices()
        if not choice.decision.ours:
            self._forwarders[choice.signature] = make_forwarder(choice.form, run, {})
        elif not choice.heuristics:  # Otherwise `_launch` has to run them.
            self._forwarders[choice.signature] = self._winners_forwarder(choice, run)

    def _winners_forwarder(self, choice: PlainChoice, run: Run) -> Forwarder:
        def on_unfit(*values: Any) -> Any:
            return self._launch_without_winner(choice, run, *unpacked(choice.form, values))

        def load_binary(*values: Any) -> Any:
            return _load_binary(run, *unpacked(choice.form, values))

        return make_forwarder(
            choice.form,
            run,
            choice.changes,
            WINNERS_FORWARDER,
            unfit_errors=unfit_errors(),
            on_unfit=on_unfit,
            load_binary=load_binary,
            authors_binaries=choice.authors_binaries,
        )


def _load_binary(run: Run, jit: Any, args: Args, kwargs: Keywords) -> Any:
    """What a launch would return, without making the launch. None under the interpreter."""
    binary = run(jit, *args, **(kwargs | {"warmup": True}))
    if binary:
        with contextlib.suppress(*unfit_errors()):
            binary._init_handles()
    return binary
