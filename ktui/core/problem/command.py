"""`Command`: a kernel that the user's own build and benchmark compile, check and time."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import ClassVar

from msgspec import Struct, structs, to_builtins

from ktui.core.errors import InputError
from ktui.core.problem.kernel_base import KernelBase
from ktui.core.schedule import Value, source_text

PLACEHOLDER = re.compile(r"(?<!\$)\{([^\W\d]\w*)\}")
"""Such as `{TILE}`. `${NAME}` is left for a shell that the user starts."""

_MS_PER_UNIT = {
    **dict.fromkeys(("ps", "psec", "picosecond"), 1e-9),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanosec", "nanosecond"), 1e-6),
    **dict.fromkeys(("us", "μs", "usec", "μsec", "micros", "microsec", "microsecond"), 1e-3),
    **dict.fromkeys(("ms", "msec", "millis", "millisec", "millisecond"), 1.0),
    **dict.fromkeys(("s", "sec", "second"), 1e3),
    **dict.fromkeys(("min", "minute"), 60e3),
    **dict.fromkeys(("h", "hr", "hour"), 3600e3),
}
_LONGEST_SYMBOL = 3
"""A unit of up to this many letters has no plural: "ss" and "hs" are no units."""
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"(?<!\S)(?:&&?|\|\|?|;|\d?>\S*|<)(?!\S)|;(?=\s)")


class Command(KernelBase, Struct, frozen=True, omit_defaults=True):
    r"""A kernel that your own build and benchmark compile, check and time.

    The commands run in the problem file's folder, with no shell. `{TILE}` in a command becomes the
    value of that knob or shape field, and `{out}` an empty folder for this schedule's build. A run
    passes if it exits with status 0, prints `passed`, and reports no failure.

    This benchmark prints a made-up time, and fails its check with the smallest tile:

    >>> import pathlib, ktui
    >>> _ = pathlib.Path("bench.c").write_text('''
    ... #include <stdio.h>
    ... int main(void) { printf("%s in %d us", TILE < 16 ? "FAILED" : "PASSED", 10 * TILE); }
    ... ''')
    >>> _ = pathlib.Path("tiles.py").write_text(r'''
    ... import ktui
    ... kernel = ktui.Command(
    ...     build="cc -DTILE={TILE} bench.c -o {out}/bench",
    ...     run="{out}/bench",
    ...     time=r"in ([\d.]+)",
    ...     passed="PASSED",
    ... )
    ... problem = ktui.Problem(kernel, space={"TILE": [32, 16, 8]})
    ... ''')
    >>> study = ktui.tune("tiles.py", study="tiles.study")
    >>> study.winners()["winners"][0]["config"]
    {'TILE': 16}

    Commands:

    - For pipes or `&&`, write a script or `sh -c '...'`. Leading `NAME=value` words set variables.
    - Each run sees one GPU, through `CUDA_VISIBLE_DEVICES` and `HIP_VISIBLE_DEVICES`, unless `run`
      has `{device}`, which becomes the device's number. `device="gpu"` lets builds go on during a
      run, and `device="cpu"` ignores the machine's GPUs.
    - Without `{out}`, builds take turns, and a race rebuilds at every turn. GNU make gets `-B`,
      since it would not rebuild when only a variable differs. Start the command with
      `GNUMAKEFLAGS=` to go without that.

    Times:

    - Each match of `time`, on either stream, is a sample. The pattern's one group, or its group
      named `time`, points at the number. ktui reads the whole number, such as `1.23D-03` or
      `1m2.5s`.
    - The unit is the first of these that exists: a group named `unit`, the unit after the number,
      the option `unit`, the unit in the number's label or its table's heading, and milliseconds.
    - A trial fails if its time could be read in two ways. For several matches that are not plainly
      repeats, narrow the pattern, or set `times` to "repeats" or "sum".

    The check:

    - Each program within the run that uses a file of the project must exit with 0 too.
    - A run must print `passed` as often as the other schedules do, or at least `checks` times.
    - Lines such as `rank 0 failed`, `max error nan` and `3 of 4 PASSED` report a failure, and lines
      such as `0 failed` and `max error 1e-7` do not. The pattern `failed` replaces both these words
      and the exit statuses of the programs within the run.

    Files:

    - The search stops if a command reads a file that another schedule left, links an object file
      that it did not compile, or rewrites one of your files. If a knob affects that file, have the
      build write it into `{out}`. If none does, name it in `shared`.
    - A new revision starts when a command changes, or any file, program or variable that it used.
    - ktui watches through `LD_PRELOAD`, which needs `cc` and glibc on x86-64 or AArch64. It cannot
      follow static binaries, Go programs, `sudo`, build servers or network connections. For those,
      name every file that is read in `sources`, and pass `trust_sources=True`.
    """

    kind: ClassVar[str] = "command"
    run: str
    """The benchmark."""
    build: Sequence[str] = ()
    """One command, or several that run in order."""
    time: str | None = None
    """A regular expression for each time in the output. When None, the whole run is timed."""
    unit: str | None = None
    """The unit of a time that has none printed after it."""
    passed: str | None = None
    """The text that the program prints when its own check succeeds."""
    sources: Sequence[str] = ()
    """The files, folders and globs that you edit. A revision keeps a copy of them."""
    device: str = "auto"
    """With "gpu", builds go on while the program runs. With "cpu", the GPUs are ignored."""
    times: str | None = None
    """Whether a run's several times are "repeats", or parts to "sum"."""
    failed: str | None = None
    """A regular expression for a failure in the output, in place of the usual words."""
    checks: int | None = None
    """How often a run must print `passed`. When None, as often as the other schedules do."""
    shared: Sequence[str] = ()
    """The files, folders and globs that any schedule may use as it finds them."""
    trust_sources: bool = False
    """Whether `sources` names all that is read by programs that ktui cannot watch."""

    def __post_init__(self) -> None:
        structs.force_setattr(self, "build", _as_tuple(self.build))
        structs.force_setattr(self, "sources", tuple(map(os.fspath, _as_tuple(self.sources))))
        structs.force_setattr(self, "shared", tuple(map(os.fspath, _as_tuple(self.shared))))
        for text in self.texts:
            _check_command(text)
        self._check_time_options()
        self._check_verdict_options()
        if self.device not in ("auto", "cpu", "gpu"):
            raise InputError(
                f"Unknown device {self.device!r} for a ktui.Command; use 'auto', 'cpu' or 'gpu'."
            )

    @property
    def args(self) -> None:
        """A command takes none of a problem's arguments."""

    @property
    def texts(self) -> list[str]:
        """The build's commands, and then the run's."""
        return [*self.build, self.run]

    @property
    def builds_apart(self) -> bool:
        """Whether each schedule has a build of its own, in `{out}`."""
        return "out" in placeholders(*self.build) and "out" in placeholders(self.run)

    def identity(self) -> dict[str, object]:
        """The contents of `sources` count towards a revision, and their names do not."""
        command = structs.replace(self, sources=(), trust_sources=False)
        return {"command": to_builtins(command)}

    def _check_time_options(self) -> None:
        if self.time is not None:
            _check_time_groups(_compile(self.time, "time"))
        if self.times not in (None, "repeats", "sum"):
            raise InputError(f"`times` is {self.times!r}; use 'repeats' or 'sum'.")
        if self.unit is not None and not ms_per_unit(str(self.unit)):
            raise InputError(
                f"The unit {self.unit!r} is not one of time; use 'ns', 'us', 'ms' or 's'."
            )

    def _check_verdict_options(self) -> None:
        passed_is_text = isinstance(self.passed, str) and self.passed.strip()
        if self.passed is not None and not passed_is_text:
            raise InputError(
                "`passed` must be the text that the program prints when its check succeeds."
            )
        if self.failed is not None and _compile(self.failed, "failed").search(""):
            raise InputError(
                "`failed` matches any output. Give what the program prints for a failure, as in "
                "'FAILED'."
            )
        checks_is_count = type(self.checks) is int and self.checks > 0
        if self.checks is not None and not (checks_is_count and self.passed):
            raise InputError(
                "`checks` is how often a run must print `passed`: give both, and a number from 1 "
                "up."
            )


def ms_per_unit(unit: str) -> float | None:
    """The milliseconds in a unit such as "us" or "Seconds"; None for any other word."""
    unit = unit.strip().casefold()  # This also makes the two spellings of µ one.
    if unit not in _MS_PER_UNIT and len(unit) > _LONGEST_SYMBOL:
        unit = unit.removesuffix("s")
    return _MS_PER_UNIT.get(unit)


def placeholders(*texts: str) -> set[str]:
    """The names that stand in braces in these commands."""
    names = set()
    for text in texts:
        names.update(PLACEHOLDER.findall(text))
    return names


def filled(text: str, values: Mapping[str, Value]) -> list[str]:
    """Split a command into words, and then fill in its placeholders.

    In that order, a value stays within its word whatever it holds.
    """

    def value_of(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name in values:
            return source_text(values[name])
        return placeholder[0]

    words = shlex.split(text)
    if _ASSIGNMENT.match(words[0]):
        words.insert(0, "env")
    return [PLACEHOLDER.sub(value_of, word) for word in words]


def _as_tuple(given: Sequence[str] | None) -> tuple[str, ...]:
    """An option that takes a list also takes one item, or None."""
    if not given:
        return ()
    if isinstance(given, str | os.PathLike):
        return (given,)
    return tuple(given)


def _check_command(text: object) -> None:
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"A command is one string, such as './bench {{N}}', not {text!r:.80}.")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(
            f"Cannot split the command {text!r} into words: {str(error).lower()}."
        ) from None
    if not words:
        raise InputError("A command of a ktui.Command is empty.")
    operator = _SHELL_OPERATOR.search(_QUOTED.sub("_", text))
    if operator:
        raise InputError(
            f"The command {text!r} has a {operator[0]}, but no shell runs it. Give `build` a list "
            "of commands, put them in a script, or write sh -c '...'."
        )


def _compile(pattern: object, option: str) -> re.Pattern[str]:
    if not isinstance(pattern, str):
        raise InputError(
            f"`{option}` must be a regular expression written as text, not a "
            f"{type(pattern).__name__}."
        )
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"`{option}` is not a valid regular expression: {error}.") from None


def _check_time_groups(time: re.Pattern[str]) -> None:
    """It must be clear which group holds the number."""
    candidates = time.groups
    if "unit" in time.groupindex:
        candidates -= 1
    if candidates > 1 and "time" not in time.groupindex:
        raise InputError("`time` has several groups. Name the number's, as in (?P<time>[\\d.]+).")
