"""Passing a program's Triton launches to the recorder of `ktui capture`."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from ktui.frontends.imports import when_imported
from ktui.frontends.protocol import Identity, InterceptedLaunch, Reason, Recorder
from ktui.frontends.triton import intercept
from ktui.frontends.triton.configs import config_values
from ktui.frontends.triton.intercept import Args, Keywords, Run
from ktui.frontends.triton.internals import python_function
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.launch import TritonLaunch
from ktui.frontends.triton.plain import PlainLaunch, takes_any_number_of_arguments
from ktui.frontends.triton.repeats import RepeatCounter
from ktui.frontends.triton.signatures import rough_signature

# Why launches cannot be tuned.
FOREIGN_TUNER = (
    "Its autotuner, {}, does not derive from Triton's. Give its configs to @triton.autotune "
    "instead."
)
FROM_INDUCTOR = Reason(
    "from torch.compile",
    "torch.compile generates or launches it. Tune it with mode='max-autotune'; or, for a "
    "kernel of your own, capture with TORCHDYNAMO_DISABLE=1.",
)
FIXED_GRID = Reason(
    "goes past its autotuner",
    "They go past its autotuner with a grid that is fixed for one config, so no other can be "
    "tried on them.",
)
TRACED_PLAIN = Reason(
    "traced by PyTorch",
    "PyTorch traces its launches, and those keep the values that the program gives them.",
)
ANY_ARGUMENTS = Reason("takes *args", "It takes *args, and ktui saves only named arguments.")
GRID_PARAMETER = Reason(
    "has a parameter `grid`",
    "One of its parameters is named `grid`, as is the launch's own. Rename it.",
)

# Why launches can get only the author's configs.
TRACED = "PyTorch traces some launches of {name}, so those keys can get only the author's configs."
DIRECT = (
    "Some launches of {name} go past its autotuner, as with {name}.fn[grid]. Their keys "
    "can get only the author's configs, and only if the program takes them from best_config."
)
REPLACED_RUN = (
    "The program has replaced Autotuner.run and picks the configs of {name} itself, so no "
    "winner can reach it. `ktui export --format triton` gives the winners to put into its "
    "list."
)

_identities = weakref.WeakKeyDictionary[Any, tuple[list[Keywords], Identity]]()
"""By autotuner: its configs' constexprs when it was last identified, and its identity then."""


@dataclass
class _Intercepted(InterceptedLaunch):
    tuner: Any
    launch: TritonLaunch
    make_launch: Callable[[], Any]

    def identity(self) -> Identity:
        """A program may change its configs as it runs, and then has another kernel."""
        kernel = self.launch.kernel
        values = [dict(config.kwargs) for config in kernel.configs]
        known = _identities.get(self.tuner)
        if known is None or known[0] != values:
            known = (values, kernel.identity())
            _identities[self.tuner] = known
        return known[1]

    def proceed(self) -> Any:
        return self.make_launch()

    def config_that_ran(self) -> Any:
        return self.config or getattr(self.tuner, "best_config", None)


@dataclass
class _InterceptedPlain(InterceptedLaunch):
    launch: PlainLaunch
    make_launch: Callable[[], Any]

    def identity(self) -> Identity:
        return self.launch.kernel.identity()

    def proceed(self) -> Any:
        return self.make_launch()


class Capturer:
    """Steps into every way to launch a Triton kernel. Whatever goes wrong, the launch is made."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._tuners: dict[int, weakref.WeakSet[Any]] = {}
        """By the id of a `@triton.jit` function, its autotuners."""
        self._repeats = RepeatCounter(recorder)

    def install(self) -> None:
        intercept.around_autotuned_launches(self._on_autotuned_launch)
        intercept.on_new_tuner(self._adopt)
        intercept.time_nothing_in_interpreter(self._recorder.restart_stopwatch)
        intercept.around_jit_launches(self._on_jit_launch)
        when_imported(intercept.INDUCTOR, self._step_into_inductor)

    def _step_into_inductor(self) -> None:
        launcher_class = getattr(sys.modules[intercept.INDUCTOR], "CachingAutotuner", None)
        if launcher_class:
            intercept.around_launches(launcher_class, self._on_inductor_launch)

    def _adopt(self, tuner: Any) -> None:
        with contextlib.suppress(AttributeError):  # It wraps no kernel of Triton's.
            jit = Autotuned.of(tuner).jit
            self._tuners.setdefault(id(jit), weakref.WeakSet()).add(tuner)

    # Autotuners

    def _on_autotuned_launch(self, run: Run, tuner: Any, args: Args, kwargs: Keywords) -> Any:
        repeats = self._repeats
        if repeats.thread.is_in_launch:
            return run(tuner, *args, **kwargs)
        if self._recorder.is_inside_launch:
            return self._launch_untuned(run, tuner, args, kwargs)
        is_counted, signature = repeats.count(run, tuner, args, kwargs)
        if is_counted:
            return repeats.launch_counted(run, tuner, args, kwargs)
        if self._recorder.has_ended:
            return run(tuner, *args, **kwargs)

        launch = TritonLaunch(Autotuned.of(tuner), args, kwargs)
        make_launch = functools.partial(self._launch_untuned, run, tuner, args, kwargs)
        intercepted = _Intercepted(tuner, launch, make_launch)
        if intercept.is_traced_launch():
            intercepted.authors_only = TRACED.format(name=launch.kernel.name)
        return self._record(intercepted, signature)

    def _record(self, intercepted: InterceptedLaunch, signature: Hashable) -> Any:
        intercepted.exact_signature = signature
        intercepted.rough_signature = rough_signature(signature)
        return self._recorder.record(intercepted)

    def _launch_untuned(self, run: Run, tuner: Any, args: Args, kwargs: Keywords) -> Any:
        # A subclass that tunes in its own way might store the first fit as its best.
        if intercept.is_tritons_run(run):
            self._skip_autotuning(tuner, TritonLaunch(Autotuned.of(tuner), args, kwargs))
        return run(tuner, *args, **kwargs)

    def _skip_autotuning(self, tuner: Any, launch: TritonLaunch) -> None:
        """Give a new key the first config that fits, in place of Triton's timing them all."""
        # Triton will meet the same error, and report it as it always does.
        with contextlib.suppress(Exception):
            if len(launch.kernel.configs) == 1 or launch.key in tuner.cache:
                return
            config = launch.first_that_fits()
            intercept.note_as_tuned(tuner, launch.key, config)
            if launch.reset(tuner, config):
                self._recorder.reread_inputs()
            self._recorder.restart_stopwatch()

    # Launches with no autotuner

    def _on_jit_launch(self, run: Run, jit: Any, args: Args, kwargs: Keywords) -> Any:
        recorder = self._recorder
        if self._repeats.thread.is_in_launch or recorder.is_inside_launch:
            return run(jit, *args, **kwargs)
        is_counted, signature = self._repeats.count(run, jit, args, kwargs)
        if is_counted or recorder.has_ended:
            return run(jit, *args, **kwargs)

        make_launch = functools.partial(run, jit, *args, **kwargs)
        found = self._read_jit_launch(jit, args, kwargs, make_launch)
        if isinstance(found, Reason):
            name = python_function(jit).__name__
            return recorder.count(name, "jit", found, make_launch, rough_signature(signature))
        return self._record(found, signature)

    def _read_jit_launch(
        self, jit: Any, args: Args, kwargs: Keywords, make_launch: Callable[[], Any]
    ) -> InterceptedLaunch | Reason:
        """A launch as its autotuner's or as a plain one; or the reason why it is neither."""
        for tuner in list(self._tuners.get(id(jit), ())):
            # An argument may not be comparable with a config's value.
            with contextlib.suppress(Exception):
                bypass = _as_bypass(tuner, jit, args, kwargs, make_launch)
                if bypass:
                    return bypass
        foreign = intercept.foreign_tuner()
        if foreign:
            return Reason("has its own autotuner", FOREIGN_TUNER.format(foreign))
        if intercept.is_traced_launch():
            return TRACED_PLAIN
        if takes_any_number_of_arguments(jit):
            return ANY_ARGUMENTS
        if "grid" in jit.arg_names:
            return GRID_PARAMETER
        try:
            return _InterceptedPlain(PlainLaunch.of(jit, args, kwargs), make_launch)
        except Exception as error:  # If the fault is the program's, its own launch meets it too.
            text = f"Reading its arguments failed ({type(error).__name__}: {error})."
            return Reason("cannot be saved", text)

    def _on_inductor_launch(self, run: Run, launcher: Any, args: Args, kwargs: Keywords) -> Any:
        recorder = self._recorder
        if recorder.is_inside_launch:
            return run(launcher, *args, **kwargs)
        name = launcher.fn.__name__
        counter = recorder.counters.get(name)
        is_counted = counter is not None and counter.add()
        if is_counted or recorder.has_ended:
            return run(launcher, *args, **kwargs)
        make_launch = functools.partial(run, launcher, *args, **kwargs)
        return recorder.count(name, "torch.compile", FROM_INDUCTOR, make_launch, signature=name)


def _as_bypass(
    tuner: Any, jit: Any, args: Args, kwargs: Keywords, make_launch: Callable[[], Any]
) -> _Intercepted | None:
    """Read a launch of an autotuner's body, as by `kernel.fn[grid]`, as one of that autotuner's.

    Returns None unless the launch has the values of one of the author's configs.
    """
    kernel = Autotuned.of(tuner)
    given = dict(zip(kernel.parameters, args, strict=False), **kwargs)
    config = _config_among(given, [getattr(tuner, "best_config", None), *kernel.configs])
    if config is None or kernel.jit is not jit:
        return None
    added_by_tuner = {*config_values(config), *kernel.heuristics}
    launch = TritonLaunch.without(added_by_tuner, kernel, given, len(args))
    intercepted = _Intercepted(tuner, launch, make_launch)
    intercepted.config = config
    if intercept.has_replaced_run(tuner):
        intercepted.authors_only = REPLACED_RUN.format(name=kernel.name)
    else:
        intercepted.authors_only = DIRECT.format(name=kernel.name)
        if launch.has_fixed_grid and len(kernel.configs) > 1:
            intercepted.refusal = FIXED_GRID
    return intercepted


def _config_among(given: Keywords, configs: list[Any]) -> Any:
    """The first config whose constexprs are all among a launch's arguments, or None."""
    for config in configs:
        if config and config.kwargs.items() <= given.items():
            return config
    return None
