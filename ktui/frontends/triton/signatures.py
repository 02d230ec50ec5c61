"""Telling a kernel's launches apart in about a microsecond.

A *signature* is a tuple that is equal for two launches only if their keys and constants are equal.
It is taken at every launch of a program. So, as in Triton's own binder, a function with no loops is
generated for each *form* of call: each list of keywords and argument types. For
`kernel[grid](x, n, BLOCK=64)`, that function is:

    def read(args, kwargs):
        if len(args) != 2 or tuple(kwargs) != keywords:
            return None
        [v0, v1] = args
        [v2, v3, v4] = kwargs.values()
        if type(v0) is not t0 or type(v1) is not t1 or ...:
            return None
        return (7, v0.dtype, v4)
"""

import enum
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ktui.frontends.triton.configs import plain
from ktui.frontends.triton.constants import LAUNCH_KEYWORDS, RUN_TIME_TYPES, static_part
from ktui.frontends.triton.intercept import Args, Keywords
from ktui.frontends.triton.internals import is_dtype, is_jit, is_tensor, tensor_bytes
from ktui.frontends.triton.kernel import Autotuned

READER = """
def read(args, kwargs):
    if len(args) != {positional_count} or tuple(kwargs) != keywords:
        return None
    [{positional}] = args
    [{named}] = kwargs.values()
    if {has_other_types}:
        return None
    return ({parts},)
"""

Reader = Callable[[Args, Keywords], Hashable]
"""Gives a launch's signature, or None if the launch has another form."""

_form_numbers = itertools.count()
"""Each signature starts with a number for its form, so no two kernels share a signature."""


class Sizes(enum.Enum):
    """What signatures show of a launch's size."""

    KEY = enum.auto()
    """Only what the launch's key has."""
    ROUGH = enum.auto()
    """The logarithms of its tensors' total size, its whole numbers and its grid."""
    EXACT = enum.auto()
    """Each tensor's size, each whole number and the grid."""


class _Argument(NamedTuple):
    """One argument or option of the first launch with a form."""

    name: str
    value: Any
    variable: str
    """Its name in the generated function."""


class Signatures:
    """The signatures of one kernel's launches."""

    def __init__(self, kernel: Autotuned, sizes: Sizes = Sizes.KEY) -> None:
        self._kernel = kernel
        self._sizes = sizes
        self._readers: dict[tuple[Any, ...], Reader] = {}
        self._latest_reader: Reader = lambda args, kwargs: None

    def of(self, args: Args, kwargs: Keywords) -> Hashable:
        signature = self._latest_reader(args, kwargs)
        if signature is not None:
            return signature
        form = (*map(type, args), *map(type, kwargs.values()), *kwargs)
        reader = self._readers.get(form)
        if reader is None:
            reader = self._generate_reader(args, kwargs)
            self._readers[form] = reader
        self._latest_reader = reader
        return reader(args, kwargs)

    def _generate_reader(self, args: Args, kwargs: Keywords) -> Reader:
        """The reader for this launch's form. None of the program's text goes into its source."""
        names = [*self._kernel.parameters[: len(args)], *kwargs]
        values = [*args, *kwargs.values()]
        scope: dict[str, Any] = {
            "keywords": tuple(kwargs),
            "has_hooks": self._kernel.has_hooks,
            "plain": plain,
            "static_part": static_part,
            "tensor_bytes": tensor_bytes,
            "grid_bits": _grid_bits,
        }
        arguments = []
        type_tests = []
        for index, (name, value) in enumerate(zip(names, values, strict=True)):
            arguments.append(_Argument(name, value, f"v{index}"))
            if name != "warmup":
                scope[f"t{index}"] = type(value)
                type_tests.append(f"type(v{index}) is not t{index}")

        parts = [str(next(_form_numbers))]
        for argument in arguments:
            parts += self._constant_parts(argument)
        parts += self._size_parts(arguments)
        variables = [argument.variable for argument in arguments]
        source = READER.format(
            positional_count=len(args),
            positional=", ".join(variables[: len(args)]),
            named=", ".join(variables[len(args) :]),
            has_other_types=" or ".join(type_tests),
            parts=", ".join(parts),
        )
        exec(source, scope)
        reader: Reader = scope["read"]
        return reader

    def _constant_parts(self, argument: _Argument) -> list[str]:
        """Expressions for what the key and the compiler see of an argument, beside its type."""
        kernel = self._kernel
        name, value, variable = argument
        if name == "grid" and kernel.is_plain and hasattr(value, "__code__"):
            # A plain kernel's knobs depend on its grid function. An id is far quicker to hash.
            return [f"id({variable}.__code__)"]
        if name in LAUNCH_KEYWORDS:
            return []
        is_option = name not in kernel.parameters
        is_constant = is_option or name in kernel.keys or name in kernel.constexprs
        if is_tensor(value):
            if is_constant:
                return [f"{variable}.dtype", f"plain({variable})"]
            return [f"{variable}.dtype"]
        if type(value) in (bool, str):
            return [variable]
        if is_constant:
            return [variable if _compares_by_value(value) else f"plain({variable})"]
        if type(value) in RUN_TIME_TYPES:
            return []
        return [f"static_part({variable}, has_hooks)"]

    def _size_parts(self, arguments: Sequence[_Argument]) -> list[str]:
        """Expressions for as much of the launch's size as these signatures show."""
        byte_counts = []
        numbers = []
        fixed_grids = []
        for name, value, variable in arguments:
            if name == "grid":
                if not callable(value):
                    fixed_grids.append(variable)
            elif type(value) is int:
                numbers.append(variable)
            elif hasattr(value, "untyped_storage"):
                byte_counts.append(f"{variable}.nbytes")
            elif isinstance(value, tuple) or hasattr(value, "base"):
                byte_counts.append(f"tensor_bytes({variable})")

        if self._sizes is Sizes.EXACT:
            return [*byte_counts, *numbers, *(f"tuple({grid})" for grid in fixed_grids)]
        total_bytes = " + ".join(byte_counts) or "0"
        rough_bytes = f"({total_bytes} - 1).bit_length()"
        if self._sizes is Sizes.ROUGH:
            rough_numbers = [f"{number}.bit_length()" for number in numbers]
            return [rough_bytes, *rough_numbers, *(f"grid_bits({grid})" for grid in fixed_grids)]
        return [rough_bytes] if self._kernel.is_plain else []


def _compares_by_value(value: Any) -> bool:
    return type(value) in RUN_TIME_TYPES or is_dtype(value) or is_jit(value)


def _grid_bits(grid: Iterable[Any]) -> int:
    bits = 0
    for count in grid:
        bits += int(count).bit_length()
    return bits
