"""Reads the marked guesses of a problem file, and says which of them a failure points to."""

import re
from typing import NamedTuple

MARK = "guess:"
MARKED_LINE = re.compile(rf"^\s*(?P<code>\S.*?)\s*# {MARK} *(?P<doubt>.*)$")
ARRAY = re.compile(r"\brng\.|\bktui\.(?:Output|InOut|Scratch)\(")
LAUNCH_OPTIONS = ("block", "grid", "shared_bytes")
NAMED_ARGUMENT = re.compile(r"^(\w+)(?::| is )|\b(?:end|start|input) (?:of )?(\w+);")
"""The argument that a failed check names."""
MEMORY_FAULT = re.compile(r"(?i)illegal|misaligned|SIGSEGV|SIGBUS|\bnan\b|not finite")


class Guess(NamedTuple):
    line: int
    code: str
    doubt: str

    @property
    def subject(self) -> str:
        """The argument, the knob or the keyword that the line sets."""
        words: list[str] = re.findall(r"\w+", self.code)
        return words[0] if words else ""

    @property
    def is_array(self) -> bool:
        return bool(ARRAY.search(self.code))

    def describe(self, file_name: str) -> str:
        return f"{file_name}:{self.line}: {self.code.rstrip(',')}  # {MARK} {self.doubt}"


def marked_guesses(text: str) -> list[Guess]:
    """The lines of a problem file that end in a `# guess:` comment."""
    guesses = []
    for number, line in enumerate(text.split("\n"), start=1):
        found = MARKED_LINE.match(line)
        if found:
            guesses.append(Guess(number, found["code"], found["doubt"]))
    return guesses


def suspects(guesses: list[Guess], reason: str, changed_knobs: list[str]) -> list[Guess]:
    """The guesses that a failure points to, the likeliest first.

    `changed_knobs` are those in which the failed schedule differs from the default.
    """
    knobs = [guess for guess in guesses if guess.subject in changed_knobs]
    launch = [guess for guess in guesses if guess.subject in LAUNCH_OPTIONS]
    arrays = [guess for guess in guesses if guess.is_array]
    found = NAMED_ARGUMENT.search(reason)
    name = (found[1] or found[2]) if found else ""
    named = [guess for guess in guesses if guess.subject == name]

    if knobs:
        return knobs
    if MEMORY_FAULT.search(reason):
        # A NaN comes from reading past an input, into its guard band.
        return [*arrays, *launch]
    if reason.startswith(("changed the input", f"{name} is ")):
        return named
    if named or launch:
        return [*named, *launch]
    return [guess for guess in guesses if not guess.is_array]
