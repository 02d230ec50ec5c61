"""Reading again the string that a study's source came from."""

from collections.abc import Iterable

from ktui.core.problem.source_string import VALUE_MACRO, HeldString
from ktui.formats.python_strings.finding import SourceString, chosen_string
from ktui.formats.python_strings.literals import PythonFile


def value_macros(names: Iterable[str]) -> dict[str, str]:
    """The macro that stands for each of these knobs and shape fields in a string."""
    return {name: VALUE_MACRO + name for name in names}


def read_again(held: HeldString, file: PythonFile) -> SourceString:
    """The string as it now is in `file`, read as it was for the study."""
    return chosen_string(file, held.wanted, held.function, value_macros(held.tuned))
