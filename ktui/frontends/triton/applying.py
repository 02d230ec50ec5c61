"""Launching a program's `@triton.autotune` kernels with their winners, and with no autotuning."""

from typing import Any

from ktui.frontends.protocol import WinnerSource
from ktui.frontends.triton import intercept
from ktui.frontends.triton.errors import unfit_errors
from ktui.frontends.triton.intercept import Args, Keywords, Run
from ktui.frontends.triton.launch import TritonLaunch
from ktui.frontends.triton.route import Choice, Route, add_heuristics
from ktui.frontends.triton.routes import Routes
from ktui.frontends.triton.shortcuts import all_shortcuts


class Applier:
    """Takes the place of `Autotuner.run`. Where anything goes wrong, Triton launches as usual."""

    def __init__(self, winners: WinnerSource) -> None:
        self._winners = winners
        self.routes = Routes(winners, self._launch)

    def _launch(self, route: Route, run: Run, tuner: Any, args: Args, kwargs: Keywords) -> Any:
        try:
            choice = route.choice(tuner, args, kwargs)
            if choice is not None:
                if not choice.is_ready:
                    launch = TritonLaunch(route.kernel, args, kwargs)
                    self._prepare(choice, route, run, tuner, launch)
                config, keywords = route.winner(choice, args, kwargs)
        except Exception as error:
            self._warn_of(error, route.name)
            choice = None
        if choice is None:
            self._winners.note_launch(route.name, has_winner=False)
            return run(tuner, *args, **kwargs)
        if config is None and not choice.decision.authors:
            return run(tuner, *args, **kwargs)
        try:
            if config is None or not choice.is_direct:
                return self._launch_narrowed(config, choice, route, run, tuner, args, kwargs)
            tuner.best_config = config
            if keywords is None or config.pre_hook:
                keywords = _run_hook_and_heuristics(config, choice, route, args, kwargs)
            return route.body.launch(args, keywords)
        except unfit_errors():
            if config is None or config is not choice.decision.ours:
                raise
        # Triton builds another binary for other alignments, and that of ktui's config did not fit.
        # Nothing has run yet, so try again without it.
        choice.decision = choice.decision._replace(ours=None)
        return self._launch(route, run, tuner, args, kwargs)

    def _warn_of(self, error: Exception, name: str) -> None:
        why = f"{type(error).__name__}: {error}"
        self._winners.warn(name, f"the winners of {name} are not applied ({why}).")

    def _prepare(
        self, choice: Choice, route: Route, run: Run, tuner: Any, launch: TritonLaunch
    ) -> None:
        """Get ready for the first launch with a choice."""
        decision = choice.decision
        choice.is_direct = intercept.is_tritons_run(run) and not launch.kernel.has_own_layers
        self._winners.note_launch(route.name, has_winner=bool(decision.is_winner or decision.ours))
        is_programs_choice = decision.warning and choice.key in tuner.cache
        if decision.ours or len(decision.authors) == 1:
            route.act_as_if_tuned(tuner, choice, launch)
        elif not is_programs_choice:
            route.leave_to_triton([choice.key])
        if decision.ours:
            self.routes.add_fallback(launch.kernel, decision.ours)
        all_shortcuts().skip_run(tuner, run)
        choice.is_ready = True

    def _launch_narrowed(
        self,
        config: Any,
        choice: Choice,
        route: Route,
        run: Run,
        tuner: Any,
        args: Args,
        kwargs: Keywords,
    ) -> Any:
        """Have the autotuner itself launch `config`; with None, choose among those allowed."""
        view = choice.views.get(id(config))
        if view is None:
            configs = [config] if config else choice.decision.authors
            view = route.narrowed(tuner, configs)
            choice.views[id(config)] = view
        result = run(view, *args, **kwargs)
        ran = getattr(tuner, "best_config", config)
        if config and ran is not config and ran != config:
            self._winners.warn(
                route.name,
                f"the winners of {route.name} are not applied: its autotuner, "
                f"{type(tuner).__name__}, takes its configs from a store of its own.",
            )
        return result


def _run_hook_and_heuristics(
    config: Any, choice: Choice, route: Route, args: Args, kwargs: Keywords
) -> Keywords:
    """Do what Triton does between choosing a config and launching. Returns the body's keywords."""
    keywords = kwargs | choice.keywords[id(config)]
    if config.pre_hook:
        config.pre_hook(dict(zip(route.kernel.parameters, args, strict=False), **keywords))
    if route.heuristics:
        add_heuristics(route.heuristics, route.kernel.parameters, args, keywords)
    return keywords
