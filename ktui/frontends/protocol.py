"""The interfaces between ktui and a kernel language. Start at `Frontend`, at the end of this file.

A front end implements `Kernel`, `Launch`, `InterceptedLaunch` and `Frontend`. Members with a body
have a default that suits a language without that feature. It is handed a `Recorder`, a
`WinnerSource` and a `Verifier`, which are the same for all languages and live in `capture`.

A *config* is the language's own object for one choice of knobs, and is opaque to ktui. A
*schedule* is the same choice as plain values. Tensors are PyTorch's.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import FunctionType
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from ktui.core.errors import InputError
from ktui.core.schedule import Config, Fields
from ktui.formats.winners_reader import Check

# Plain values

PLAIN_PREFIX = "plain-"
"""Starts the hash of a plain kernel's code, since an autotuner may have the same name and body."""


class Identity(NamedTuple):
    """The hashes by which winners find their kernel again."""

    code: str
    """Of the kernel's body, with its helpers, its constants, its key and its knobs' names."""
    tuner: str
    """Of the author's configs, which tells apart several autotuners of one body."""


class Reason(NamedTuple):
    """Why some launches cannot be tuned."""

    label: str
    """A few words for a table, such as "loads addresses"."""
    text: str
    """Sentences that also say what the user can do."""


class Traits(Struct):
    """What a kernel's source shows about its parameters. Captures store this."""

    read: set[str] = set()
    written: set[str] = set()
    accumulated: set[str] = set()
    """The tensors that atomics update."""
    tiles: set[str] = set()
    """The parameters that are the size of a tile."""
    unmasked: set[str] = set()
    """Tile sizes for which some access has no mask, so that a larger tile could overrun."""
    looped: set[str] = set()
    """Tile sizes that a loop steps by, or counts its iterations with."""
    grouping: set[str] = set()
    """Tile sizes by which an input seems to be laid out, as block scales are."""
    spanned: dict[str, set[str]] = {}
    """For each tensor that program instances store to at offsets of their own: the tile sizes
    that all those stores span."""
    has_loop: bool = False
    has_dot: bool = False
    draws_random: bool = False
    follows_addresses: bool = False
    """The kernel makes pointers from numbers, which mean nothing in another process."""


class KnobUse(NamedTuple):
    """How a captured program uses one knob, all of whose values are whole numbers."""

    name: str
    values: list[int]
    """Those in the author's configs."""
    is_in_grid: bool
    has_output_per_tile: bool
    """An output may have a slot for each tile of this size, as partial sums do."""
    steps: int = 1
    """How many values to propose on each side of the author's."""


class Decision(NamedTuple):
    """The configs that the trust rule gives one launch."""

    authors: list[Any]
    """The author's configs that the launch may get: the winner alone, or those that the language
    is left to choose among. Empty where it chooses as it would without ktui."""
    is_winner: bool = False
    """Whether `authors` is a winner."""
    ours: Any = None
    """A config of ktui's, which goes before `authors`."""
    checked_heuristics: Sequence[Fields] = ()
    """`ours` may run only where the kernel's heuristics give one of these sets of values."""
    warning: str = ""
    """Why a winner is withheld."""


# What a front end implements


class Kernel(Protocol):
    """A kernel, with the configs that its author lists for it."""

    configs: list[Any]
    is_plain: bool = False
    """It has no autotuner, and its one config holds the values of one launch."""

    @abstractmethod
    def function(self) -> FunctionType:
        """The Python function that is the kernel's body."""

    @abstractmethod
    def schedules(self, configs: Sequence[Any]) -> list[Config]:
        """Configs as schedules, each with a value for every knob of this kernel."""

    def schedule_of(self, config: Any) -> Config:
        return self.schedules([config])[0]

    @property
    def name(self) -> str:
        return self.function().__name__

    def hook_of(self, config: Any) -> Any:
        """The function that runs on the host before each launch with this config, or None."""
        return None

    @property
    def has_hooks(self) -> bool:
        return any(self.hook_of(config) for config in self.configs)

    @property
    def prunes(self) -> bool:
        """Whether the author rules configs out by a launch's arguments."""
        return False

    @property
    def heuristic_names(self) -> Collection[str]:
        """The constants that the kernel works out from the config at each launch."""
        return ()

    @property
    def emulator(self) -> str:
        """The name of the emulator that runs this kernel; empty on a real device."""
        return ""

    def compiler_options(self) -> list[str]:
        """The knobs that go to the compiler, and are no arguments of the kernel."""
        return []

    def free_options(self) -> list[str]:
        """The knobs that only steer the compiler and that the body cannot see.

        ktui may change those without the user's approval.
        """
        return []

    def expressions(self) -> list[str]:
        """The text values in the author's schedules that stand for Python expressions."""
        return []


class Launch(Protocol):
    """One call of a kernel, with all its arguments but no config yet. A capture pickles it."""

    kernel: Kernel

    @property
    @abstractmethod
    def named(self) -> dict[str, Any]:
        """The arguments that were given, in the order of the kernel's parameters."""

    @abstractmethod
    def fields(self) -> Fields:
        """The launch's autotuning key, as a shape."""

    @abstractmethod
    def constants(self, config: Any) -> Fields:
        """All that the compiler sees of the launch beside its key.

        A config of ktui's is applied only where these are the same as in a checked launch.
        """

    @abstractmethod
    def config_for(self, schedule: Config) -> Any:
        """The config that launches a schedule; None if the author's pruning rules it out."""

    @abstractmethod
    def with_arguments(self, arguments: Mapping[str, Any]) -> "Launch":
        """A copy in which the named arguments are replaced."""

    def with_functions(self, replace: Callable[[Any], Any]) -> "Launch":
        """A copy in which each host function, such as the grid or a hook, is `replace(it)`."""
        return self

    def offered(self) -> list[Any]:
        """The configs that the language itself would choose among for this launch."""
        return list(self.kernel.configs)

    def authors_configs(self) -> list[Any]:
        """The configs that count as the author's for this launch, the likeliest first."""
        return self.offered()

    def fits(self, config: Any) -> bool:
        """Compile a config without launching it, and say whether the device can run it."""
        return True

    def first_that_fits(self) -> Any:
        """The config that a capture runs in place of autotuning. Raises InputError if none fits."""
        if len(self.kernel.configs) == 1:
            return self.kernel.configs[0]
        for config in self.offered():
            if self.fits(config):
                return config
        raise InputError("None of its configs survives its pruning and fits the device.")

    def sizes(self) -> list[int]:
        """The whole numbers that may say how much work the launch has."""
        return [value for value in self.named.values() if type(value) is int]

    def hooks(self) -> list[Any]:
        """All hooks that a config of this launch may have."""
        return [self.kernel.hook_of(config) for config in self.kernel.configs]

    def host_results(self) -> list[object]:
        """What the host functions other than hooks return, over a wide range of configs.

        A capture calls this to see what they read, and that their copies agree with them.
        """
        return []

    def knobs_in_grid(self, config: Any) -> list[str]:
        """The knobs that change the grid when they are varied from this config."""
        return []

    def knobs_in_heuristics(self, config: Any) -> list[str]:
        """The knobs that change a heuristic's value when they are varied from this config."""
        return []


class InterceptedLaunch(Protocol):
    """A launch of a tunable kernel that the program is about to make."""

    launch: Launch
    config: Any = None
    """The config, where the program has already chosen one."""
    authors_only: str = ""
    """A note for the user, where only the author's configs can reach launches like this one."""
    refusal: Reason | None = None
    """Why the launch cannot be saved, where the front end knows a reason."""
    exact_signature: Hashable = None
    """A value that only launches with this kernel, key, constants and size have."""
    rough_signature: Hashable = None
    """The same, for sizes within a factor of two. See `Recorder.counters`."""

    @abstractmethod
    def identity(self) -> Identity:
        """What `Frontend.identify` gives. This is called at each launch, so it may be cached."""

    @abstractmethod
    def proceed(self) -> Any:
        """Make the launch, with `launch.first_that_fits()` if the config is open."""

    def config_that_ran(self) -> Any:
        """After `proceed`: its config, or None for `launch.first_that_fits()`."""
        return self.config


class Binary(Protocol):
    """A kernel that was compiled for a CUDA GPU, and not launched."""

    @property
    def name(self) -> str: ...
    @property
    def threads(self) -> int: ...
    @property
    def shared_bytes(self) -> int: ...
    @property
    def tensor_memory_columns(self) -> int: ...
    @property
    def path(self) -> str:
        """Its file in the front end's cache."""

    def usage(self) -> tuple[int, int]:
        """The registers and the bytes of local memory that a thread takes."""

    def listings(self) -> dict[str, str]:
        """Texts to show, by titles such as "PTX"."""


# What a front end is handed


class CallCounter(Protocol):
    """Counts the launches of one kind that need neither timing nor saving."""

    def add(self) -> bool:
        """Count a launch; or return False, if the launch has to go to the `Recorder`."""


class Recorder(Protocol):
    """Counts, times and saves the launches of a program under `ktui capture`."""

    @property
    def counters(self) -> Mapping[Hashable, CallCounter]:
        """The quick way past `record` and `count`, by the signatures that those were given.

        Look a launch up by its exact signature, and only if that is missing by its rough one.
        """

    @property
    def has_ended(self) -> bool:
        """Whether this process has outlived the command. Its launches are then left alone."""

    @property
    def is_inside_launch(self) -> bool:
        """Whether this thread is in a recorded launch. Launches within that are not passed on."""

    def record(self, intercepted: InterceptedLaunch) -> Any:
        """Make a launch, save it if it is worth saving, and return its result."""

    def count(
        self, name: str, kind: str, why: Reason, launch: Callable[[], Any], signature: Hashable
    ) -> Any:
        """Make and count a launch that cannot be tuned."""

    def restart_stopwatch(self) -> None:
        """Leave what the current launch has done so far, such as autotuning, out of its time."""

    def reread_inputs(self) -> None:
        """Note that the current launch has reset some of its tensors before its kernel runs."""


class Rule(Protocol):
    """The trust rule, over the winners of one kernel on this device."""

    @property
    def check(self) -> Check:
        """The tolerances of the kernel's problem."""

    def decide(self, launch: Launch) -> Decision:
        """The configs that a launch may get. This warns as needed, and never raises."""

    def withhold(self, why: str) -> Decision:
        """Give a launch no winner, and warn with the front end's own reason."""


class WinnerSource(Protocol):
    """The winners files that a program was given."""

    def has_kernel(self, name: str, is_plain: bool = False) -> bool: ...

    def rule_for(self, kernel: Kernel, expect_other_configs: bool = False) -> Rule | None:
        """The rule for a kernel; None, with a warning, where no file is for this very kernel.

        With `expect_other_configs`, a difference in the author's configs gives no warning.
        """

    def warn(self, name: str, message: str) -> None:
        """Print a warning about a kernel, once."""

    def note_launch(self, name: str, has_winner: bool) -> None:
        """Tell `ktui apply` that the program has launched a kernel."""


ProgramsConfig = Callable[[Callable[[], Launch]], Any]
"""Gives the config that the program's own launch will get, or None if that cannot be told.

Its argument makes a copy of the launch, for a language that has to autotune to find out.
"""


class Verifier(Protocol):
    """Compares winners with the program's own configs under `ktui verify`. It never raises."""

    def compare(self, rule: Rule, launch: Launch, winner: Any, programs: ProgramsConfig) -> None:
        """Run both configs on copies of a launch's tensors, and report how they differ."""

    def leave_out(self, name: str, error: Exception | None = None) -> None:
        """Count a launch that has no winner, or whose winner an error kept from being found."""


class Frontend(Protocol):
    """A kernel language. Methods that need its library import it, and `propose` needs none."""

    library: str
    """The name under which programs import the library, and its key in `FRONTENDS`."""
    title: str
    """The language's name in messages."""
    pruning_name: str = "pruning"
    """In messages: its name for the function by which an author rules configs out."""

    # Intercept

    @abstractmethod
    def intercept(self, recorder: Recorder) -> None:
        """From now on, pass each launch of this process to `recorder`."""

    def environment(self) -> dict[str, str]:
        """The environment variables that a saved launch needs to give the same results."""
        return {}

    # Identify

    @abstractmethod
    def identify(self, kernel: Any) -> Identity:
        """Hash a `Kernel`, so that its code counts, but not its comments or its place."""

    # Propose a space

    @abstractmethod
    def traits(self, kernel: Any) -> Traits:
        """Read from a `Kernel`'s source what it does with its parameters."""

    @abstractmethod
    def propose(self, knob: KnobUse, traits: Traits) -> list[int]:
        """Values beyond the author's that are worth trying. The trust rule says which may win."""

    # Compile

    def compiler_version(self) -> str:
        """The compiler's name and version; empty if it cannot compile without launching."""
        return ""

    def turn_emulator_off(self) -> None:
        """Make kernels that are defined from now on compile for a GPU."""
        return

    def compiling_only(
        self,
        gpu: Any,
        on_compiled: Callable[[Binary], None],
        on_shared_bytes: Callable[[int], None],
    ) -> AbstractContextManager[None]:
        """A context in which launches compile into the language's own cache, and do not run.

        `gpu` is like the result of `torch.cuda.get_device_properties`. If it is None, launches do
        nothing at all. `on_shared_bytes` may raise, to end a compile before its slowest stages.
        """
        return nullcontext()

    def is_compile_error(self, error: BaseException) -> bool:
        return False

    def error_text(self, error: BaseException) -> str:
        """The message of one of the library's own errors, without any excerpt of the source."""
        return str(error)

    # Launch

    @abstractmethod
    def launch(self, launch: Any, config: Any) -> None:
        """Run a `Launch` with a config, and with no autotuning."""

    def prepare_replay(self, device: str) -> None:
        """Set up what a captured launch needs outside its program, on this PyTorch device."""
        return

    def why_ruled_out(self, error: Exception) -> str:
        """Where a launch's error is the author's way to rule a config out: that reason."""
        return ""

    def emulator(self) -> str:
        """The name of the emulator that the environment asks for; empty if it asks for none."""
        return ""

    # Apply

    @abstractmethod
    def apply(self, winners: WinnerSource) -> None:
        """From now on, launch kernels with their winners. It is called again for further files."""

    @abstractmethod
    def verify(self, winners: WinnerSource, verifier: Verifier) -> None:
        """From now on, pass each launch and its winner to `verifier`, and then launch as usual."""

    # Pickle a launch. Python functions are saved by their place in the source, so edits count.

    def compiled_function(self, value: object) -> FunctionType | None:
        """The Python function inside a value that the language compiles; None for other values."""
        return None

    def reduce(self, value: Any) -> tuple[Any, ...]:
        """How to pickle a value that has a `compiled_function`, in the form of `__reduce__`."""
        return value.__reduce__()  # type: ignore[no-any-return]

    def is_constant(self, value: object) -> bool:
        """Whether a value is the language's wrapper for a compile-time constant."""
        return False

    def source_names(self) -> dict[str, Any]:
        """Globals that a rebuilt function always has, and that an edited constant may call."""
        return {}

    def renamed(self, module: str, name: str) -> tuple[str, str]:
        """The present module and name of a class or function that a stored pickle refers to."""
        return module, name
