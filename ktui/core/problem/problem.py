"""The `Problem` class: the user's description of what to tune, and its validation."""

import dataclasses
import keyword
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from msgspec import structs

from ktui.core.capabilities import CAPABILITIES, Capabilities
from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.formatting import listing
from ktui.core.problem.autotuned import AutotunedKernel, captured_functions, describe_captured
from ktui.core.problem.command import Command
from ktui.core.problem.kernel import Kernel, Python, Replay, SourceKernel
from ktui.core.problem.recording import Recording
from ktui.core.problem.shape import Shape, make_shape
from ktui.core.schedule import (
    Config,
    Fields,
    Value,
    describe,
    plain_value,
    schedule_id,
    shape_key,
    with_values_of,
)
from ktui.core.space.knobs import checked_knobs

if TYPE_CHECKING:
    from ktui.core.space.space import Space

MAX_LISTED = 10_000
Tolerance = float | Mapping[str, float] | None
"""One number for all outputs, or numbers by the name of an output or of a float type."""


def _no_arguments(rng: object, **fields: Value) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Problem:
    """A kernel, its knobs and its arguments. docs/problem-file.md describes each field.

    A problem file sets `problem` to one of these for `ktui run`. A script passes it to `ktui.tune`.

    >>> import numpy as np, ktui
    >>> def transpose(out, x, *, ROWS, COLUMNS):
    ...     for i in range(0, len(x), ROWS):
    ...         for j in range(0, len(x), COLUMNS):
    ...             out[j : j + COLUMNS, i : i + ROWS] = x[i : i + ROWS, j : j + COLUMNS].T
    >>> problem = ktui.Problem(
    ...     kernel=ktui.Python(transpose),
    ...     space={"ROWS": [16, 32, 64], "COLUMNS": [16, 32, 64]},
    ...     rules=["ROWS * COLUMNS <= 2048"],
    ...     default={"ROWS": 16, "COLUMNS": 16},
    ...     shapes=[{"N": 128}, {"N": 256}],
    ...     args=lambda rng, N: {"out": ktui.Output((N, N)), "x": rng.random((N, N), np.float32)},
    ...     reference=lambda x: {"out": x.T},
    ... )

    `reference` may also name knobs, as it must where an output's size depends on one. A kernel that
    serves as the reference takes the same arguments, and runs with the default's knobs.

    `verify(actual, expected)` passes a schedule by returning None or True. `expected` holds
    whatever the reference returns, or with no reference the default's outputs. Further parameters
    get the inputs, shape fields and knobs that they name.

    `baseline` gets the inputs in call order if it names none of them. It gets NumPy arrays, or
    beside a `ktui.Python` kernel that kernel's arrays. On a GPU it must use the default stream, and
    should not wait for the GPU. Its results are not checked.

    A schedule's id is the first 16 hex digits of the SHA-256 of `json.dumps(schedule,
    sort_keys=True)`.
    """

    kernel: Kernel | Sequence[Kernel]
    space: Mapping[str, Collection[Any]]
    args: Callable[..., Mapping[str, Any]] = _no_arguments
    rules: Sequence[str] = ()
    default: Mapping[str, Any] | None = None
    shapes: Sequence[Mapping[str, Any] | Shape] = ()
    reference: Callable[..., Any] | Kernel | Sequence[Kernel] | None = None
    rtol: Tolerance = None
    atol: Tolerance = None
    flops: str | None = None
    bytes: str | None = None
    baseline: Callable[..., Any] | Python | None = None
    edge_shapes: Sequence[Mapping[str, Any]] = ()
    features: Sequence[str] = ()
    name: str = ""
    folder: Path | None = None
    """What source paths are relative to: the problem file's folder, or else the working folder."""
    warnings: Sequence[str] = ()
    """Warnings from reading the problem's file, which a run shows."""
    verify: Callable[..., Any] | None = None
    known: Sequence[Mapping[str, Any]] = ()

    def __post_init__(self) -> None:
        knobs = checked_knobs(self.space)
        for name, values in knobs.items():
            check_knob(name, values)
        object.__setattr__(self, "space", knobs)
        # One item may stand for a list of one, and a number for an expression.
        for name in ("rules", "features", "shapes", "edge_shapes", "known"):
            given = getattr(self, name)
            if isinstance(given, str | Mapping):
                object.__setattr__(self, name, [given])
        for name in ("flops", "bytes"):
            given = getattr(self, name)
            if given is not None:
                object.__setattr__(self, name, str(given))

        _check_count("shapes", self.shapes)
        _check_count("edge shapes", self.edge_shapes)
        _check_count("known schedules", self.known)
        self._check_kernel()
        self._check_functions()
        self._check_reference_kernel()
        _check_tolerance("rtol", self.rtol)
        _check_tolerance("atol", self.atol)
        self._check_schedules_and_rules()
        self._check_names()

    @classmethod
    def from_recording(cls, recording: Recording, **replay_options: Any) -> Self:
        """A problem that replays a recorded tuning run. The options are the fields of `Replay`."""
        return cls(
            Replay(recording, **replay_options),
            recording.knobs,
            _no_arguments,
            shapes=[Shape(recording.shape)],
            name=recording.name,
            warnings=recording.warnings,
        )

    @property
    def launches(self) -> list[Kernel]:
        """`kernel` as a list."""
        if isinstance(self.kernel, Sequence):
            return list(self.kernel)
        return [self.kernel]

    @property
    def first_launch(self) -> Kernel:
        """All launches are of one kind, so the first answers questions about the kind."""
        return self.launches[0]

    @property
    def reference_launches(self) -> list[Kernel]:
        """The reference's launches; empty unless the reference is itself a kernel."""
        if self.reference is None or callable(self.reference):
            return []
        if isinstance(self.reference, list | tuple):
            return list(self.reference)
        return [cast(Kernel, self.reference)]

    @property
    def kind(self) -> str:
        return self.launches[0].kind

    @property
    def can(self) -> Capabilities:
        return CAPABILITIES[self.kind]

    @cached_property
    def knobs(self) -> dict[str, list[Value]]:
        return {name: list(values) for name, values in self.space.items()}

    @cached_property
    def sizes(self) -> list[Shape]:
        """The shapes, without repeats; one with no fields when the problem names none."""
        if not self.shapes:
            return [Shape()]
        by_key = {shape.key: shape for shape in map(make_shape, self.shapes)}
        return list(by_key.values())

    @cached_property
    def edges(self) -> list[Fields]:
        """The edge shapes, with the first shape's value for each field that they leave out."""
        if not self.can.runs_kernels:
            return []
        return [{**self.sizes[0].fields, **make_shape(edge).fields} for edge in self.edge_shapes]

    @cached_property
    def default_config(self) -> Config | None:
        """The default as a complete schedule. Raises InputError if the knobs lack its values."""
        if self.default is None:
            return None
        given = {
            name: plain_value(value, f"The default's {name}")
            for name, value in self.default.items()
        }
        is_listed = all(value in self.knobs.get(name, ()) for name, value in given.items())
        if captured_functions(self.launches) and not is_listed:
            # The user has taken that config out of the space. The author's others give the answers.
            return None
        return complete(given, self.knobs, "The default")

    @cached_property
    def known_configs(self) -> list[Config]:
        """The known schedules without repeats. The default fills in knobs that they leave out."""
        configs = []
        for number, known in enumerate(self.known, 1):
            what = f"Known schedule {number}"
            given = {name: plain_value(value, f"{what}'s {name}") for name, value in known.items()}
            for name, value in given.items():
                check_knob(str(name), [value])
            filled = (self.default_config or {}) | given
            # A known schedule may have values that the space lacks.
            knobs = with_values_of([given], self.knobs)
            configs.append(complete(filled, knobs, what))
        return _without_repeats(configs)

    def forbidden_known(self) -> list[str]:
        """A warning if some known schedules break a rule on every shape, and so are never tried."""
        barred = []
        for config in self.known_configs:
            if all(self._broken_rule(config, shape.fields) for shape in self.sizes):
                barred.append(config)
        if not barred:
            return []
        first = barred[0]
        rule = self._broken_rule(first, self.sizes[0].fields)
        warning = (
            f"The known schedule {describe(first)} breaks the rule {rule!r}, and is not tried."
        )
        if len(barred) > 1:
            warning += f" The same goes for {len(barred) - 1} more."
        return [warning]

    def _broken_rule(self, config: Config, fields: Fields) -> str:
        """The first rule that a schedule breaks on a shape. Empty if it breaks none."""
        for rule in self.rules:
            if not parse(rule).holds(fields | config):
                return rule
        return ""

    def some_configs(self, count: int, seed: int = 0, fields: Fields | None = None) -> list[Config]:
        """Up to `count` valid schedules of a shape: the default, known ones, then random ones."""
        import numpy as np

        if fields is None:
            fields = self.sizes[0].fields
        configs = []
        for config in (self.default_config, *self.known_configs):
            if config and not self._broken_rule(config, fields):
                configs.append(config)
        if len(configs) < count:
            space = self.space_for(fields)
            rows = space.sample(np.random.default_rng(seed), count)
            configs += [space.config(row) for row in rows]
        return _without_repeats(configs)[:count]

    @property
    def listed(self) -> list[Config] | None:
        """The schedules in a replay's recording, which are its only valid ones. Otherwise None."""
        if not isinstance(self.kernel, Replay):
            return None
        return self.kernel.recording.schedules_at([shape.fields for shape in self.sizes])

    @property
    def verified(self) -> str:
        """What outputs are checked against.

        - "reference": the reference, through `verify` if there is one.
        - "verify": whatever `verify` compares them with.
        - "default": the default schedule's outputs.
        - "command": the user's own program checks them.
        - "none": nothing.
        """
        launch = self.first_launch
        if isinstance(launch, Command):
            return "command" if launch.passed else "none"
        if self.reference:
            return "reference"
        if self.verify:
            return "verify"
        if self.default is not None or captured_functions(self.launches):
            return "default"
        return "none"

    @cached_property
    def golden(self) -> Config | None:
        """The schedule that is run to get the expected outputs, if no function gives them.

        It is the default. A reference kernel is built with it too, or else with any valid schedule.
        """
        if self.reference_launches:
            return self.default_config or self.some_configs(1)[0]
        if self.reference or self.can.builds_itself:
            return None
        return self.default_config

    def golden_at(self, fields: Fields) -> Config | None:
        """The schedule that gives one shape's expected outputs.

        For a captured kernel with no reference, it is the config that the capture ran.
        """
        kernel = describe_captured(self.launches)
        key = shape_key(fields)
        if kernel is None or self.reference or key not in kernel.keys:
            return self.golden
        captured_index = kernel.keys[key].authors[0]
        return kernel.configs[captured_index]

    def describe_captured(self) -> AutotunedKernel | None:
        """A captured kernel, with what this problem adds to it.

        Loading the kernel imports Triton.
        """
        kernel = describe_captured(self.launches)
        if kernel is None:
            return None
        rtol = _plain_tolerance(self.rtol)
        atol = _plain_tolerance(self.atol)
        return structs.replace(kernel, users_values=self.users_values(), rtol=rtol, atol=atol)

    def users_values(self) -> dict[str, list[Value]]:
        """The values that the user has added to a captured kernel's problem file."""
        offered = captured_functions(self.launches)[0].offered_values()
        added = {}
        for knob, values in with_values_of(self.known_configs, self.knobs).items():
            new = [value for value in values if value not in offered.get(knob, ())]
            if new:
                added[knob] = new
        return added

    def space_for(self, fields: Fields | None = None) -> "Space":
        """The valid schedules of one shape; of the first when none is given."""
        if fields is None or fields == self.sizes[0].fields:
            return self._first_space
        return self._new_space(fields)

    @cached_property
    def _first_space(self) -> "Space":
        return self._new_space(self.sizes[0].fields)

    def _new_space(self, fields: Fields) -> "Space":
        from ktui.core.space.space import Space

        return Space(self.knobs, self.rules, fields, self.listed)

    def with_shapes(self, shapes: Sequence[Shape]) -> Self:
        """This problem on other shapes, or unchanged if none are given.

        A field that a new shape leaves out keeps the first declared shape's value.
        """
        if not shapes:
            return self
        declared = self.sizes[0].fields
        completed = []
        for shape in shapes:
            for name in shape.fields:
                if declared and name not in declared:
                    hint = did_you_mean(name, declared)
                    raise InputError(f"The problem's shapes have no field {name}. {hint}")
            completed.append(Shape(declared | shape.fields, shape.weight, shape.label))
        return dataclasses.replace(self, shapes=completed)

    def check_space(self) -> None:
        """Refuse a space that the rules leave empty, or a default that is valid on no shape."""
        spaces = [self.space_for(shape.fields) for shape in self.sizes]
        if not spaces[0].depends_on_shape:
            spaces = spaces[:1]
        for space in spaces:
            space.require_nonempty()
        default = self.default_config
        if default and all(space.why_not(default) for space in spaces):
            reason = spaces[0].why_not(default)
            raise InputError(f"The default ({describe(default)}) is outside the space: {reason}")

    def _check_kernel(self) -> None:
        if not self.launches or not all(isinstance(launch, Kernel) for launch in self.launches):
            raise InputError(
                "`kernel` must be a ktui.Cuda, ktui.CudaHost, ktui.C, ktui.OpenCL or ktui.Python, "
                "or a list of them; or a ktui.Command."
            )
        if len({launch.kind for launch in self.launches}) > 1:
            raise InputError(
                "The launches in `kernel` must all be of one kind, since they share their "
                "arguments."
            )
        if self.can.builds_itself:
            self._check_command()
        elif self.args is _no_arguments and self.can.runs_kernels:
            raise InputError(
                "The problem needs `args`: a function that returns the kernel's arguments by name."
            )

    def _check_functions(self) -> None:
        _check_callable("args", self.args)
        if isinstance(self.baseline, Python):
            _check_callable("baseline", self.baseline.function)
        elif self.baseline is not None:
            _check_callable("baseline", self.baseline)
        if self.verify is not None:
            _check_callable("verify", self.verify)

    def _check_reference_kernel(self) -> None:
        """Refuse a reference that is neither a function nor a kernel that this device can run."""
        usable_kinds = (self.kind, self.can.other_reference)
        for launch in self.reference_launches:
            if isinstance(launch, SourceKernel) and launch.kind in usable_kinds:
                continue
            wanted = "a function"
            if isinstance(self.first_launch, SourceKernel):
                wanted += f" or a ktui.{type(self.first_launch).__name__}"
            raise InputError(f"`reference` must be {wanted}, not a {type(launch).__name__}.")

    def _check_schedules_and_rules(self) -> None:
        if not all(isinstance(known, Mapping) for known in self.known):
            raise InputError(
                "`known` must be a list of schedules, each a dictionary such as {'BM': 64, "
                "'BN': 32}. ktui.load_vllm(path) reads those of a vLLM config file."
            )
        if not all(isinstance(text, str) for text in (*self.rules, *self.features)):
            raise InputError(
                "Rules and features are expressions written as text, such as 'BM * BN <= 1024'."
            )
        if self.default is not None and not isinstance(self.default, Mapping):
            raise InputError("`default` must map each knob to one value.")

    def _check_command(self) -> None:
        if len(self.launches) > 1:
            raise InputError(
                "A problem has one ktui.Command. Its `build` may be a list of commands."
            )
        for name in ("reference", "verify", "rtol", "atol"):
            if getattr(self, name) is not None:
                raise InputError(
                    f"A ktui.Command checks its own results, so `{name}` has no use. "
                    "See its `passed`."
                )

    def _check_names(self) -> None:
        fields = self.sizes[0].fields
        for shape in self.sizes:
            if shape.fields.keys() != fields.keys():
                raise InputError(
                    f"Every shape needs the same fields, but {shape.key} differs from "
                    f"{describe(fields)}."
                )
        for name in self.knobs:
            if name in fields:
                raise InputError(
                    f"{name} is both a knob and a field of the shapes; rename one of them."
                )
        # Shapes may also come from the command line. The expressions are checked when they do.
        if self.shapes:
            self.check_expressions()

    def check_expressions(self) -> None:
        """Refuse an expression or a macro option that names neither a knob nor a shape field."""
        known = [*self.knobs, *self.sizes[0].fields]
        launch_sizes = []
        for launch in (*self.launches, *self.reference_launches):
            if isinstance(launch, SourceKernel):
                _check_macro_names("defines", launch.defines or (), known)
                _check_macro_names("overrides", launch.overrides or (), known)
                launch_sizes += launch.expressions()
        groups = {
            "rule": self.rules,
            "feature": self.features,
            "launch size": launch_sizes,
            "work expression": [text for text in (self.flops, self.bytes) if text],
        }
        for what, texts in groups.items():
            for text in texts:
                parse(text).check_names(known, what=what)


def _check_count(what: str, items: Collection[object]) -> None:
    if len(items) > MAX_LISTED:
        raise InputError(f"The problem has {len(items):,} {what}, and the limit is {MAX_LISTED:,}.")


def _check_callable(name: str, given: object) -> None:
    if not callable(given):
        raise InputError(f"`{name}` must be a function, not a {type(given).__name__}.")


def _check_tolerance(name: str, given: Tolerance) -> None:
    if given is None:
        return
    numbers = list(given.values()) if isinstance(given, Mapping) else [given]
    for number in numbers:
        # Written with `not`, so that NaN is refused too.
        if not hasattr(number, "__float__") or not number >= 0:
            raise InputError(
                f"`{name}` must be a number, zero or more, or one for each output, not {given!r}."
            )


def _check_macro_names(option: str, names: Sequence[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            hint = did_you_mean(str(name), known)
            raise InputError(
                f"`{option}` names {name}, which is no knob and no field of the shapes. {hint}"
            )


def _without_repeats(configs: list[Config]) -> list[Config]:
    by_id = {schedule_id(config): config for config in configs}
    return list(by_id.values())


def _plain_tolerance(given: Tolerance) -> float | dict[str, float] | None:
    if isinstance(given, Mapping):
        return {name: float(number) for name, number in given.items()}
    return None if given is None else float(given)


def complete(given: Mapping[str, Value], knobs: Mapping[str, Sequence[Value]], what: str) -> Config:
    """`given` as a whole schedule, in knob order. `what` names it in an InputError.

    A knob with only one value may be left out. A value takes the type that the space gives it, so
    "64" becomes 64.
    """
    for name in given:
        if name not in knobs:
            hint = did_you_mean(name, knobs)
            raise InputError(f"{what} names {name}, which is not a knob. {hint}")
    config = {}
    for name, values in knobs.items():
        if name not in given and len(values) > 1:
            raise InputError(f"{what} has no value for the knob {name}; give every knob one.")
        wanted = given.get(name, values[0])
        matches = [value for value in values if value == wanted or str(value) == str(wanted)]
        if not matches:
            listed = listing(values, 20)
            raise InputError(
                f"{what} is outside the space: {name}={wanted} is not among its values ({listed})."
            )
        config[name] = matches[0]
    return config


def check_knob(name: str, values: Sequence[Value]) -> None:
    """Refuse a knob whose name or values cannot go into a `#define`."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(
            f"The knob name {name!r} must be an identifier, since it becomes a macro and a "
            "variable."
        )
    for value in values:
        plain_value(value, f"A value of the knob {name}")
        if isinstance(value, str) and ("\n" in value or "\r" in value):
            raise InputError(
                f"A value of the knob {name} holds a line break, which a #define cannot."
            )
