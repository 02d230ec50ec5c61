"""Telling a kernel's launches apart in about a microsecond.

A *signature* is a tuple that is equal for two launches only if their keys and constants are equal.
It is taken at every launch of a program. So, as in Triton's own binder, a function with no loops is
generated for each *form* of call: each list of keywords and argument types. For
`kernel[grid](x, n, BLOCK=64)`, the reader is:

    def read(args, kwargs):
        if len(args) != 2 or tuple(kwargs) != keywords:
            return None
        [v0, v1] = args
        [grid, warmup, v2] = kwargs.values()
        if type(v0) is not v0_type or type(v1) is not v1_type or ...:
            return None
        return (7, v0.dtype, v2)
"""

import itertools
import keyword
from collections.abc import Callable, Hashable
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
    return {signature}
"""

_form_numbers = itertools.count()


class Signatures:
    """The signatures of one kernel's launches. This keeps neither the kernel nor a tensor alive.

    `with_sizes` makes each signature a triple: the constants, the tensors' bytes, and the whole
    numbers among the arguments and the grid.
    """

    def __init__(self, kernel: Autotuned, with_sizes: bool = False) -> None:
        self.parameters = kernel.parameters
        self.constant_names = {*kernel.keys, *kernel.constexprs}
        self.has_hooks = kernel.has_hooks
        self.is_plain = kernel.is_plain
        self.with_sizes = with_sizes
        self._forms: dict[tuple[Any, ...], Form] = {}
        self.latest_form: Form | None = None
        """The form of the launch that `of` was last given, by any thread."""

    def of(self, args: Args, kwargs: Keywords) -> Hashable:
        form = self.latest_form
        if form is not None:
            signature = form.read(args, kwargs)
            if signature is not None:
                return signature
        form = self.form_of(args, kwargs)
        self.latest_form = form
        return form.read(args, kwargs)

    def form_of(self, args: Args, kwargs: Keywords) -> "Form":
        types_and_keywords = (*map(type, args), *map(type, kwargs.values()), *kwargs)
        form = self._forms.get(types_and_keywords)
        if form is None:
            form = Form(self, args, kwargs)
            self._forms[types_and_keywords] = form
        return form


def rough_signature(signature: Any) -> Hashable:
    """A signature with sizes, made the same for sizes within a factor of two. None stays None."""
    if signature is None:
        return None
    constants, byte_counts, numbers = signature
    return constants, (sum(byte_counts) - 1).bit_length(), *map(int.bit_length, numbers)


class Slot(NamedTuple):
    """The place of one argument or option in a form."""

    name: str
    variable: str
    """Its name in generated functions."""


class Form:
    """One way to call a kernel, with the Python expressions that read such a call."""

    def __init__(self, signatures: Signatures, args: Args, kwargs: Keywords) -> None:
        """`args` and `kwargs` are those of any launch with this form."""
        if not all(map(_is_name, kwargs)):
            raise TypeError("a keyword of the launch is no Python name")
        self.number = next(_form_numbers)
        """Each signature starts with this, so no two forms or kernels share a signature."""
        self.positional = []
        for index in range(len(args)):
            self.positional.append(Slot(signatures.parameters[index], f"v{index}"))
        self.named = []
        for index, name in enumerate(kwargs, start=len(args)):
            self.named.append(Slot(name, name if name in LAUNCH_KEYWORDS else f"v{index}"))
        slots = [*self.positional, *self.named]
        examples = dict(zip(slots, [*args, *kwargs.values()], strict=True))

        self._scope: dict[str, Any] = {
            "keywords": tuple(kwargs),
            "has_hooks": signatures.has_hooks,
            "plain": plain,
            "static_part": static_part,
            "tensor_bytes": tensor_bytes,
        }
        type_tests = []
        for slot, value in examples.items():
            if slot.name != "warmup":
                self._scope[f"{slot.variable}_type"] = type(value)
                type_tests.append(f"type({slot.variable}) is not {slot.variable}_type")
        self._has_other_types = " or ".join(type_tests)
        self._signature = _signature_expression(signatures, self.number, examples)
        self.read: Callable[[Args, Keywords], Hashable] = self.define(
            "read",
            READER,
            positional_count=len(args),
            positional=", ".join(slot.variable for slot in self.positional),
            named=", ".join(slot.variable for slot in self.named),
        )
        """Gives a launch's signature, or None if the launch has another form."""

    def define(
        self, name: str, template: str, scope: Keywords | None = None, **texts: object
    ) -> Any:
        """Make the function `name` from a template of source, with `scope` as further globals.

        Beside `texts`, the template may use the expressions `has_other_types` and `signature`.
        """
        source = template.format(
            has_other_types=self._has_other_types, signature=self._signature, **texts
        )
        namespace = self._scope | (scope or {})
        exec(source, namespace)
        return namespace[name]


def _signature_expression(
    signatures: Signatures, form_number: int, examples: dict[Slot, Any]
) -> str:
    constants = [str(form_number)]
    byte_counts = []
    numbers = []
    for slot, value in examples.items():
        constants += _constant_parts(signatures, slot, value)
        if slot.name == "grid":
            if not callable(value):
                has_only_ints = all(type(count) is int for count in value)
                numbers.append("*grid" if has_only_ints else "*map(int, grid)")
        elif type(value) is int:
            numbers.append(slot.variable)
        elif hasattr(value, "untyped_storage"):
            byte_counts.append(f"{slot.variable}.nbytes")
        elif isinstance(value, tuple) or hasattr(value, "base"):
            byte_counts.append(f"tensor_bytes({slot.variable})")
    if signatures.with_sizes:
        return _tuple_of([_tuple_of(constants), _tuple_of(byte_counts), _tuple_of(numbers)])
    if signatures.is_plain and byte_counts:  # The key has the tensors' rough size.
        constants.append(f"({' + '.join(byte_counts)} - 1).bit_length()")
    return _tuple_of(constants)


def _constant_parts(signatures: Signatures, slot: Slot, value: Any) -> list[str]:
    """Expressions for what the key and the compiler see of an argument, beside its type."""
    name, variable = slot
    if name == "grid" and signatures.is_plain and hasattr(value, "__code__"):
        # A plain kernel's knobs depend on its grid function. An id is far quicker to hash.
        return ["id(grid.__code__)"]
    if name in LAUNCH_KEYWORDS:
        return []
    is_option = name not in signatures.parameters
    is_constant = is_option or name in signatures.constant_names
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


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _compares_by_value(value: Any) -> bool:
    return type(value) in RUN_TIME_TYPES or is_dtype(value) or is_jit(value)


def _tuple_of(expressions: list[str]) -> str:
    items = "".join(f"{expression}, " for expression in expressions)
    return f"({items})"
