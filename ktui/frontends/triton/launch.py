"""One call of a `@triton.autotune` kernel, as a `Launch`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ktui.core.schedule import Config, Fields
from ktui.frontends.protocol import Launch
from ktui.frontends.triton.configs import (
    changed_config,
    config_like_nearest,
    config_values,
    is_same_config,
    knob_names,
    plain,
    schedule_of,
)
from ktui.frontends.triton.constants import LAUNCH_KEYWORDS, argument_constants, constant
from ktui.frontends.triton.errors import unfit_errors
from ktui.frontends.triton.internals import Arguments, api, cache_key, is_descriptor, is_tensor
from ktui.frontends.triton.kernel import Autotuned

RESERVED_FIELDS = ("weight", "class", "dtype", "rng", "self")
"""Names that a shape cannot give to a key's argument. They get an underscore."""
EXTREMES = (1, 2**20)
"""Values that a knob is set to, to see what depends on it."""


@dataclass
class TritonLaunch(Launch):
    """The arguments of `Autotuner.run`. Pickles hold its fields."""

    kernel: Autotuned
    args: Sequence[Any]
    kwargs: dict[str, Any]
    """With `grid` and `warmup`, as `kernel[grid](...)` adds them."""

    @classmethod
    def without(
        cls, dropped: Collection[str], kernel: Autotuned, given: Arguments, positional_count: int
    ) -> Self:
        """A launch with the `given` arguments, less some. Those after a dropped one go by name."""
        kwargs = {name: value for name, value in given.items() if name not in dropped}
        args = []
        for name in kernel.parameters[:positional_count]:
            if name in dropped:
                break
            args.append(kwargs.pop(name))
        return cls(kernel, args, kwargs)

    # Arguments

    @property
    def named(self) -> dict[str, Any]:
        given = self._given()
        return {name: given[name] for name in self.kernel.parameters if name in given}

    @property
    def key(self) -> tuple[Any, ...]:
        """What Triton keeps this launch's config under, in the autotuner's `cache`."""
        parameters = self.kernel.parameters
        in_call_order = {name: value for name, value in self._given().items() if name in parameters}
        return cache_key(self.kernel.keys, in_call_order)

    @property
    def has_fixed_grid(self) -> bool:
        return not callable(self.kwargs["grid"])

    def fields(self) -> Fields:
        """The arguments that the autotuner's `key` names, and the tensors' types as `dtype`."""
        named = self.named
        fields: Fields = {}
        for name in self.kernel.keys:
            if name not in named:
                continue
            value = plain(named[name])
            if isinstance(value, str):
                value = value.replace(",", ";")  # `--shape` splits its fields at commas.
            field = f"{name}_" if name in RESERVED_FIELDS else name
            fields[field] = value
        fields["dtype"] = _dtype_field(list(named.values()))
        return fields

    def constants(self, config: Any) -> Fields:
        """The constexprs outside the key, the heuristics' values, and the kind of grid."""
        options = {
            name: value for name, value in self.kwargs.items() if name not in LAUNCH_KEYWORDS
        }
        constants = argument_constants(self.kernel, self.named | options)
        for name, value in self.heuristic_values(config).items():
            constants[name] = constant(value)
        constants["grid"] = "fixed" if self.has_fixed_grid else "function"
        return constants

    def sizes(self) -> list[int]:
        sizes = super().sizes()
        if self.has_fixed_grid:
            sizes += map(int, self.kwargs["grid"])
        return sizes

    def with_arguments(self, arguments: Arguments) -> Self:
        args = [arguments.get(name, value) for name, value in self._positional().items()]
        kwargs = {name: arguments.get(name, value) for name, value in self.kwargs.items()}
        return type(self)(self.kernel, args, kwargs)

    def with_functions(self, replace: Callable[[Any], Any]) -> Self:
        kwargs = self.kwargs | {"grid": replace(self.kwargs["grid"])}
        return type(self)(self.kernel.with_functions(replace), self.args, kwargs)

    # Configs

    def pruned(self, configs: Sequence[Any]) -> list[Any]:
        """What the author's `early_config_prune` leaves. It gets copies, since some change them."""
        if not self.kernel.prune:
            return list(configs)
        copies = [changed_config(config, {}) for config in configs]
        return list(self.kernel.prune(copies, self._positional(), **self.kwargs))

    def offered(self) -> list[Any]:
        """The configs that Triton would time: those that pruning and `perf_model` leave.

        Each is the very object that the author listed, unless the pruning has altered it.
        """
        listed = self.kernel.configs
        if len(listed) == 1:  # Triton launches it unpruned.
            return list(listed)
        configs = self._best_by_model(self.pruned(listed))
        if not self.kernel.prune:
            return configs
        return [_as_listed(config, listed) for config in configs]

    def _best_by_model(self, configs: list[Any]) -> list[Any]:
        model = self.kernel.model
        count = self.kernel.top_k
        if not isinstance(count, int):  # A share of the configs.
            count = max(int(len(configs) * count), 1)
        if model is None or len(configs) <= count:
            return configs
        ranked = sorted(configs, key=lambda config: model(**self._with_config(config)))
        return ranked[:count]

    def authors_configs(self) -> list[Any]:
        if self.kernel.model:
            return self.offered()
        listed = self.kernel.configs
        return [*self.pruned(listed), *listed]

    def config_for(self, schedule: Config) -> Any:
        """The config as the author's pruning returns it, perhaps with more values or a hook."""
        listed = self.kernel.configs
        if not self.kernel.prune:
            return config_like_nearest(schedule, listed, listed)
        survivors = self.pruned(listed)
        config = config_like_nearest(schedule, listed, [*survivors, *listed])
        if len(listed) == 1 and config_values(config) == config_values(listed[0]):
            return config  # Triton launches a single config without pruning it.
        survivor = _find_schedule(schedule, survivors)
        if survivor is not None:
            return survivor
        # Last and not alone, since some pruning falls back on the first config if it rejects all.
        return _find_schedule(schedule, self.pruned([*listed, config]))

    # Host functions

    def heuristic_values(self, config: Any) -> dict[str, Any]:
        """What the heuristics inside the autotuner give under a config."""
        heuristics = self.kernel.heuristics
        values = self._with_config(config)
        for name, heuristic in heuristics.items():
            values[name] = heuristic(values)
        return {name: values[name] for name in heuristics}

    def grid(self, config: Any) -> tuple[int, ...]:
        defaults = self.kernel.function().__defaults__ or ()
        values = dict(zip(reversed(self.kernel.parameters), reversed(defaults), strict=False))
        values |= self._with_config(config)
        values |= self.heuristic_values(config)
        grid = self.kwargs["grid"]
        if callable(grid):
            grid = grid(values)
        return tuple(map(int, grid))

    def hooks(self) -> list[Any]:
        """The hooks of the listed configs, and those that the pruning adds."""
        listed = self.kernel.configs
        return [config.pre_hook for config in [*listed, *self.pruned(listed)]]

    def host_results(self) -> list[object]:
        """What pruning, heuristics and grid give for the author's configs and for extreme ones.

        An error counts as a result, since the functions were not written for such configs.
        """
        listed = self.kernel.configs
        configs = list(listed)
        for knob, value in config_values(listed[0]).items():
            if type(value) is int:
                configs += [changed_config(listed[0], {knob: size}) for size in EXTREMES]
        results: list[object] = []
        survivors: list[Any] = []
        for offered in (listed, configs):
            try:
                pruned = self.pruned(offered)
            except Exception as error:
                results.append(type(error).__name__)
                continue
            results.append([schedule_of(config, knob_names([config])) for config in pruned])
            if self.kernel.prune and offered is listed:
                survivors = pruned
        for config in [*configs, *survivors]:
            try:
                heuristics = [plain(value) for value in self.heuristic_values(config).values()]
                results.append((self.grid(config), heuristics))
            except Exception as error:
                results.append(type(error).__name__)
        return results

    def knobs_in_grid(self, config: Any) -> list[str]:
        knobs = knob_names(self.kernel.configs)
        return [knob for knob in knobs if _depends_on(knob, self.grid, config)]

    def knobs_in_heuristics(self, config: Any) -> list[str]:
        knobs = knob_names(self.kernel.configs)
        return [knob for knob in knobs if _depends_on(knob, self.heuristic_values, config)]

    # Running

    def run(self, config: Any) -> None:
        if config.pre_hook:
            config.pre_hook(self._with_config(config))
        self.kernel.inner.run(*self.args, **self.kwargs, **config.all_kwargs())

    def fits(self, config: Any) -> bool:
        """Compile and load a config. False for the errors that Triton's autotuner passes over."""
        kwargs = self.kwargs | {"warmup": True}
        try:
            if config.pre_hook and any(map(is_descriptor, self.named.values())):
                # The hook gives tensor descriptors this config's tile.
                config.pre_hook(self._with_config(config))
            compiled = self.kernel.inner.run(*self.args, **kwargs, **config.all_kwargs())
            if compiled:  # The interpreter compiles nothing.
                compiled._init_handles()
        except unfit_errors():
            return False
        return True

    def reset(self, tuner: Any, config: Any) -> bool:
        """Apply `reset_to_zero` or the autotuner's `pre_hook`, as Triton does after tuning a key.

        Returns whether anything was done.
        """
        has_reset = tuner.reset_to_zero or tuner.user_defined_pre_hook
        if not has_reset or len(self.kernel.configs) == 1:
            return False
        if len(self.offered()) == 1 and not api().times_lone_config:
            return False
        tuner.pre_hook(self._with_config(config), reset_only=True)
        return True

    def _positional(self) -> dict[str, Any]:
        return dict(zip(self.kernel.parameters, self.args, strict=False))

    def _given(self) -> dict[str, Any]:
        return self._positional() | self.kwargs

    def _with_config(self, config: Any) -> dict[str, Any]:
        """The arguments and a config's values, as Triton passes them to hooks and heuristics."""
        return self._given() | config_values(config)


def _dtype_field(arguments: list[Any]) -> str:
    """The type of all tensors if they have one, or else their types joined by "+"."""
    names = []
    for value in arguments:
        if value is None:
            names.append("none")
        elif is_tensor(value) or is_descriptor(value):
            tensor = getattr(value, "base", value)
            names.append(str(tensor.dtype).removeprefix("torch."))
    if len(set(names)) == 1:
        return names[0]
    return "+".join(names) or "none"


def _as_listed(config: Any, listed: Sequence[Any]) -> Any:
    """The author's own object for a config, or the config itself if they list none like it."""
    for original in listed:
        if is_same_config(original, config):
            return original
    return config


def _find_schedule(schedule: Config, configs: Sequence[Any]) -> Any:
    for config in configs:
        if schedule_of(config, list(schedule)) == schedule:
            return config
    return None


def _depends_on(knob: str, result_of: Callable[[Any], object], config: Any) -> bool:
    """Whether a function of a config gives another result once a knob has an extreme value."""
    try:
        usual = result_of(config)
        return any(result_of(changed_config(config, {knob: size})) != usual for size in EXTREMES)
    except Exception:  # The function was not written for such a value.
        return False
