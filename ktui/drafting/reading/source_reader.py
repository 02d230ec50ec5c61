"""What all steps of a first draft share: the kernel, its launch, and a way to add variables."""

from ktui.core.problem.kernel import IDENTIFIER
from ktui.core.schedule import Fields, Value
from ktui.drafting.draft import Draft, Role, Variable
from ktui.drafting.reading import names
from ktui.drafting.reading.constants import constant_named, sort_constants
from ktui.drafting.reading.kernels import KernelSource, declared_name
from ktui.drafting.reading.launch_guesses import USUAL_BLOCKS, block_axes, is_side_of_square
from ktui.drafting.reading.launch_sites import find_launch
from ktui.drafting.reading.translation import Translator, Untranslatable

GUESSED_SIZE = 256
GUESSED_SIZE_AMONG_MANY = 16
"""For a kernel with more than FEW_SIZES integer parameters, whose product would be huge."""
FEW_SIZES = 3
GUESSED_FACTOR = 4
"""For a constant that is no size, no count of threads and no side of a tile."""
NOT_IN_THE_SOURCE = "the default, which the source does not give"
NO_VALUE_GIVEN = "its value; give the real one"


class SourceReader:
    """Starts a draft from a kernel's constants, and adds knobs and shape fields on request."""

    def __init__(self, kernel: KernelSource, shape: Fields) -> None:
        self.kernel = kernel
        self.site = find_launch(kernel)
        self.draft = Draft(kernel.kind, kernel.location, kernel.name)
        for name, value in shape.items():
            self.draft.fields[self._as_spelled_in_source(name)] = Variable(value)
        self.given_fields = list(self.draft.fields)
        self.fixed_constants = sort_constants(self.draft, kernel)
        self.translator = Translator(self.draft, self.site.lookup)

    def new_knob(self, name: str, value: float | None) -> str:
        """Add a knob for a host variable, unless that is named like a size. Returns its name."""
        is_other_property = not name.isidentifier() and not names.suggests_knob(name)
        if names.suggests_size(name) or is_other_property:
            return self.new_field(name, value)
        knob = self._constant(name, value)
        if knob is None:
            knob = Variable(self._guessed_knob_value(name), guess=NOT_IN_THE_SOURCE)
        name = names.python_name(name)
        if name not in self.draft.variables:
            self.draft.knobs[name] = knob
        return name

    def new_field(self, name: str, value: float | None) -> str:
        """Add a shape field for a host variable or a parameter. Returns its name."""
        field = self._constant(name, value)
        if field is None:
            field = Variable(self._guessed_field_value(name), guess=NO_VALUE_GIVEN)
        name = names.python_name(name)
        if name not in self.draft.variables:
            self.draft.fields[name] = field
        return name

    def new_variable(self, name: str, value: float | None) -> str:
        """Add a knob or a shape field, whichever the name suggests. Returns its name."""
        if value is None and names.COUNT_OF_BLOCKS.search(name):
            raise Untranslatable
        if names.suggests_knob(name):
            return self.new_knob(name, value)
        return self.new_field(name, value)

    def add_missing(self, name: str) -> Variable:
        """The knob or the shape field for a name that the source uses and does not define."""
        if names.suggests_knob(name):
            name = self.new_knob(name, None)
        else:
            name = self.new_field(name, None)
        return self.draft.variables[name]

    def _as_spelled_in_source(self, name: str) -> str:
        """A shape field's name, in the case in which the source has it: `N` for a given `n`."""
        own_names = [declared_name(parameter) for parameter in self.kernel.parameters]
        for word in set(IDENTIFIER.findall(self.kernel.used_code)):
            if word.lower() == name.lower() and constant_named(word, self.kernel):
                own_names.append(word)
        alike = [own for own in own_names if own.lower() == name.lower()]
        if name in alike or not alike:
            return names.python_name(name)
        return names.python_name(alike[0])

    def _constant(self, name: str, value: float | None) -> Variable | None:
        """The source's constant of this name, or else a plain variable with the host's value."""
        if value is None:
            return None
        constant = constant_named(name, self.kernel)
        if constant and constant.value == value:
            self.draft.fixed.pop(name, None)
            return constant
        return Variable(int(value))

    def _guessed_knob_value(self, name: str) -> int:
        if is_side_of_square(name, self.kernel):
            return USUAL_BLOCKS[2][0]
        axes = block_axes(self.kernel)
        is_tile_side = "tile" in name.lower() and axes > 1
        if names.THREAD_COUNT.search(name) or is_tile_side:
            return USUAL_BLOCKS[axes][0]
        return GUESSED_FACTOR

    def _guessed_field_value(self, name: str) -> Value:
        usual = names.usual_value(name)
        if usual is not None:
            return usual
        is_compiled_in = not self.draft.arguments  # Parameters get their values later.
        if is_compiled_in and not names.suggests_size(name):
            return 1 if names.COUNT.match(name) else GUESSED_FACTOR
        scalars = [each for each in self.draft.arguments if each.role == Role.SCALAR]
        if sum(scalar.is_integer for scalar in scalars) > FEW_SIZES:
            return GUESSED_SIZE_AMONG_MANY
        return GUESSED_SIZE
