"""Launching a program's plain `@triton.jit` kernels with their winners."""

import contextlib
from typing import Any

from ktui.frontends.protocol import WinnerSource
from ktui.frontends.triton import intercept
from ktui.frontends.triton.errors import unfit_errors
from ktui.frontends.triton.intercept import Args, Keywords, Run
from ktui.frontends.triton.plain_route import PlainRoutes


class PlainApplier:
    """Takes the place of `JITFunction.run`. Where anything goes wrong, the launch is unchanged."""

    def __init__(self, winners: WinnerSource) -> None:
        self.routes = PlainRoutes(winners)
        intercept.around_jit_launches(self._launch)

    def _launch(self, run: Run, jit: Any, args: Args, kwargs: Keywords) -> Any:
        """Launch with the winner, but return the binary that the program asked for.

        The program may launch that binary directly, with a grid and on sizes of its own.
        """
        choice = self.routes.choice(jit, args, kwargs)
        if choice is None:
            return run(jit, *args, **kwargs)
        changed = choice.arguments(args, kwargs)
        if changed is None:
            return run(jit, *args, **kwargs)
        our_args, our_keywords = changed
        try:
            binary = run(jit, *our_args, **our_keywords)
        except unfit_errors():
            # Triton builds another binary for other alignments, and that of ktui's config did not
            # fit. Nothing has run yet.
            choice.decision = choice.decision._replace(ours=None)
            return run(jit, *args, **kwargs)
        if binary not in choice.authors_binaries:
            choice.authors_binaries[binary] = _load_binary(run, jit, args, kwargs)
        return choice.authors_binaries[binary]


def _load_binary(run: Run, jit: Any, args: Args, kwargs: Keywords) -> Any:
    """What a launch would return, without making the launch. None under the interpreter."""
    binary = run(jit, *args, **(kwargs | {"warmup": True}))
    if binary:
        with contextlib.suppress(*unfit_errors()):
            binary._init_handles()
    return binary
