"""Passing a program's Triton launches, with their winners, to the verifier of `ktui verify`."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from ktui.frontends.protocol import Verifier, WinnerSource
from ktui.frontends.triton import intercept
from ktui.frontends.triton.intercept import Args, Keywords, Run
from ktui.frontends.triton.launch import TritonLaunch
from ktui.frontends.triton.plain import PlainLaunch
from ktui.frontends.triton.plain_route import PlainChoice, PlainRoutes
from ktui.frontends.triton.route import Route
from ktui.frontends.triton.routes import Routes


class _Trying(threading.local):
    is_trying = False
    """This thread is trying a plain kernel's winner, so its launches are ktui's own."""


def verify_launches(winners: WinnerSource, verifier: Verifier) -> None:
    _verify_autotuned_launches(winners, verifier)
    _verify_plain_launches(winners, verifier)


def _verify_plain_launches(winners: WinnerSource, verifier: Verifier) -> None:
    routes = PlainRoutes(winners)
    thread = _Trying()

    def on_launch(run: Run, jit: Any, args: Args, kwargs: Keywords) -> Any:
        choice = None if thread.is_trying else routes.choice(jit, args, kwargs)
        if choice:
            thread.is_trying = True
            try:
                _try_plain_winner(verifier, choice, jit, args, kwargs)
            except Exception as error:
                verifier.leave_out(choice.kernel.name, error)
            finally:
                thread.is_trying = False
        return run(jit, *args, **kwargs)

    intercept.around_jit_launches(on_launch)


def _try_plain_winner(
    verifier: Verifier, choice: PlainChoice, jit: Any, args: Args, kwargs: Keywords
) -> None:
    launch = PlainLaunch.of(jit, args, kwargs)
    winner = None
    if choice.arguments(args, kwargs):
        winner = choice.decision.ours
    elif choice.decision.is_winner:
        winner = launch.config
    if winner is None or choice.rule is None:
        verifier.leave_out(launch.kernel.name)
        return
    verifier.compare(choice.rule, launch, winner, lambda _: launch.config)


def _verify_autotuned_launches(winners: WinnerSource, verifier: Verifier) -> None:
    def on_launch(route: Route, run: Run, tuner: Any, args: Args, kwargs: Keywords) -> Any:
        try:
            _try_winner(verifier, route, run, tuner, args, kwargs)
        except Exception as error:  # If the fault is the program's, its own launch meets it too.
            verifier.leave_out(route.name, error)
        # Last, so that the program's launch has the last word on what a hook or the grid changes.
        return run(tuner, *args, **kwargs)

    Routes(winners, on_launch).adopt_existing()


def _try_winner(
    verifier: Verifier, route: Route, run: Run, tuner: Any, args: Args, kwargs: Keywords
) -> None:
    choice = route.choice(tuner, args, kwargs)
    launch = TritonLaunch(route.kernel, args, kwargs)
    route.leave_to_triton([launch.key])
    winner = None
    if choice:
        winner, _ = route.winner(choice, args, kwargs)
    if winner is None or route.rule is None:
        verifier.leave_out(route.name)
        return
    programs_config = functools.partial(_programs_config, run, tuner, launch)
    verifier.compare(route.rule, launch, winner, programs_config)


def _programs_config(
    run: Run, tuner: Any, launch: TritonLaunch, copy_launch: Callable[[], Any]
) -> Any:
    """The config that the program's own launch will get. A new key is autotuned on a copy."""
    if intercept.is_tritons_run(run):
        if len(launch.kernel.configs) == 1:
            return launch.kernel.configs[0]
        if launch.key in tuner.cache:
            return tuner.cache[launch.key]
    keys_before = len(tuner.cache)
    copied = copy_launch()
    run(tuner, *copied.args, **copied.kwargs)
    config = getattr(tuner, "best_config", None)
    has_tuned = len(tuner.cache) > keys_before
    if config and has_tuned:
        launch.reset(tuner, config)  # As Triton has just done to the copy.
    return config
