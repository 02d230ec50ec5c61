"""A `@triton.autotune` kernel, as a `Kernel`."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, Self

from ktui.core.problem.autotuned import FREE_OPTIONS, OPTIONS
from ktui.core.schedule import Config
from ktui.frontends.protocol import Identity, Kernel
from ktui.frontends.triton.configs import (
    changed_config,
    config_values,
    knob_names,
    plain,
    schedule_of,
)
from ktui.frontends.triton.identity import asks_for_warps, kernel_digest, tuner_digest
from ktui.frontends.triton.internals import INTERPRETER_NAME, api, is_interpreted, python_function


@dataclass
class Autotuned(Kernel):
    """What an Autotuner launches, and among which configs it chooses. Pickles hold its fields."""

    inner: Any
    """The `@triton.jit` function, inside any `@triton.heuristics` that see the config."""
    parameters: list[str]
    keys: list[str]
    configs: list[Any]
    prune: Callable[..., Any] | None
    """The author's `early_config_prune`."""
    model: Callable[..., float] | None = None
    """The author's `perf_model`. A capture does not save it, since it models the program's GPU."""
    top_k: float = 1.0

    @classmethod
    def of(cls, tuner: Any) -> "Autotuned":
        return cls(
            inner=tuner.fn,
            parameters=list(tuner.arg_names),
            keys=list(tuner.keys),
            configs=list(tuner.configs),
            prune=tuner.early_config_prune,
            model=tuner.perf_model,
            top_k=tuner.configs_top_k,
        )

    @property
    def jit(self) -> Any:
        """The `@triton.jit` function."""
        return self._layers()[-1]

    def function(self) -> FunctionType:
        return python_function(self.jit)

    def identity(self) -> Identity:
        return Identity(
            code=kernel_digest(self.function(), self.keys, self.configs, self.heuristics),
            tuner=tuner_digest(self.configs, self.prune),
        )

    def schedules(self, configs: Sequence[Any]) -> list[Config]:
        knobs = knob_names(self.configs)
        return [schedule_of(config, knobs) for config in configs]

    def hook_of(self, config: Any) -> Any:
        return config.pre_hook

    @property
    def prunes(self) -> bool:
        return bool(self.prune)

    @property
    def emulator(self) -> str:
        return INTERPRETER_NAME if is_interpreted(self.jit) else ""

    @property
    def constexprs(self) -> set[str]:
        """The parameters that are annotated as `tl.constexpr`."""
        annotations = self.function().__annotations__
        return {name for name, annotation in annotations.items() if "constexpr" in str(annotation)}

    @property
    def heuristics(self) -> dict[str, Any]:
        """The functions of `@triton.heuristics` by name, in the order in which they run."""
        functions = {}
        for layer in self._wrappers():
            if isinstance(layer, api().Heuristics):
                functions.update(layer.values)
        return functions

    @property
    def heuristic_names(self) -> Collection[str]:
        return self.heuristics.keys()

    @property
    def has_own_layers(self) -> bool:
        """Whether anything but Triton's heuristics lies between the autotuner and the body."""
        for layer in self._wrappers():
            if type(layer) is not api().Heuristics or "run" in vars(layer):
                return True
        return False

    def compiler_options(self) -> list[str]:
        return list(OPTIONS)

    def free_options(self) -> list[str]:
        visible = set(self.parameters)
        if asks_for_warps(self.function()):
            visible.add("num_warps")
        return [option for option in FREE_OPTIONS if option not in visible]

    def expressions(self) -> list[str]:
        texts = set()
        for config in self.configs:
            for value in config_values(config).values():
                text = plain(value)
                if isinstance(text, str) and not isinstance(value, str):
                    texts.add(text)
        return sorted(texts)

    def with_functions(self, change: Callable[[Any], Any]) -> Self:
        """A copy whose heuristics, hooks and pruning are what `change` gives for them."""
        inner = self.jit
        for wrapper in reversed(self._wrappers()):
            layer = copy.copy(wrapper)
            layer.fn = inner
            if isinstance(layer, api().Heuristics):
                layer.values = {name: change(function) for name, function in layer.values.items()}
            inner = layer
        configs = [changed_config(config, {}) for config in self.configs]
        for config in configs:
            config.pre_hook = change(config.pre_hook)
        prune = change(self.prune)
        return replace(self, inner=inner, configs=configs, prune=prune, model=None, top_k=1.0)

    def _wrappers(self) -> list[Any]:
        """The decorators between the autotuner and the `@triton.jit` function, outermost first."""
        return self._layers()[:-1]

    def _layers(self) -> list[Any]:
        layers = [self.inner]
        while not isinstance(layers[-1].fn, FunctionType):
            layers.append(layers[-1].fn)
        return layers
