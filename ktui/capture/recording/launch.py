"""Saving one launch of a kernel: its tensors, its other arguments and its functions."""

import contextlib
import math
import os
import sys
from typing import Any

from ktui.bench.loading.user_code import is_users
from ktui.capture.recording.memory import Accesses, live_blocks
from ktui.capture.recording.refusal import Refusal
from ktui.capture.recording.store import Store
from ktui.capture.records import SavedKernel, SavedLaunch
from ktui.capture.source.pickling import LaunchPickler, PlacelessPickler
from ktui.capture.source.reads import Reads
from ktui.capture.tensors import attributes_of, name_tensors, set_attributes, size_bytes
from ktui.core.errors import InputError
from ktui.core.schedule import Value
from ktui.frontends.definitions import bare, loaded_names, locate
from ktui.frontends.digest import digest_of
from ktui.frontends.protocol import Frontend, Launch

SMALL_BYTES = 2**20
"""A tensor that only the grid or a hook uses keeps its values up to this size; else its shape."""
PLAIN_TYPES = (bool, int, float, str)
INT64_LIMIT = 2**63


class LaunchRecording:
    """Made before a launch, and saved after it. Raises InputError if that cannot be replayed."""

    def __init__(self, frontend: Frontend, launch: Launch, launch_id: str) -> None:
        self._frontend = frontend
        self._launch = launch
        self._id = launch_id
        definition = locate(launch.kernel.function())
        if not definition:
            raise Refusal(
                "has no source",
                "Python has no source for it, as after `python -c`. Put the program in a file.",
            )
        self._mentioned = set(loaded_names(bare(definition.node)))
        """The names that the kernel's body uses."""
        self._traits = frontend.traits(launch.kernel)
        if self._traits.follows_addresses:
            raise Refusal(
                "loads addresses",
                "It loads addresses from a tensor, and those mean nothing outside the program.",
            )
        self._tensors: dict[str, Any] = {}
        self._parameters: dict[str, str] = {}
        """By the name of each tensor: the parameter whose argument holds it."""
        for parameter, value in launch.named.items():
            for name, tensor in name_tensors(parameter, self._tensors_in(parameter, value)).items():
                self._tensors[name] = tensor
                self._parameters[name] = parameter
        if not self._tensors:
            raise Refusal(
                "takes no tensor", "It takes no PyTorch tensor, and ktui can save no other kind."
            )
        self._pickler, self._call_digest = self._pickle()
        self._attributes = self._attributes_read()
        self._blocks = live_blocks(self._tensors)

    @property
    def size_bytes(self) -> int:
        """Of its inputs and outputs: what recording it copies, and what tuning it allocates."""
        return sum(live.block.size for live in self._blocks)

    @property
    def inputs(self) -> set[str]:
        """The parameters whose tensors the kernel reads."""
        return set(self._parameters.values()) & self._traits.read

    def remember_inputs(self) -> None:
        for block in self._blocks:
            block.remember()

    def save(self, store: Store, kernel_id: str, ran: Any) -> None:
        """Store the launch, once it has been made with the config `ran`."""
        launch = self._launch
        accesses = Accesses(
            read=self._tensors_of(self._traits.read),
            written=self._tensors_of(self._traits.written),
            ignored=self._ignored_tensors(),
        )
        sources = {
            path: store.put(text.encode(), ".txt") for path, text in self._pickler.texts.items()
        }
        saved = SavedLaunch(
            id=self._id,
            fields=launch.fields(),
            blocks=[block.save(store, accesses) for block in self._blocks],
            scalars={name: value for name, value in launch.named.items() if _fits_json(value)},
            call=store.put(self._pickler.buffer.getvalue(), ".pickle"),
            sources=sources,
            ran=launch.kernel.schedule_of(ran),
            configs=launch.kernel.schedules([*launch.authors_configs(), ran]),
            attributes=self._attributes,
            in_grid=launch.knobs_in_grid(ran),
            in_heuristics=launch.knobs_in_heuristics(ran),
            host_digest=digest_of(launch.host_results()),
            call_digest=self._call_digest,
        )
        store.add(kernel_id, self._saved_kernel(), saved)

    def _saved_kernel(self) -> SavedKernel:
        kernel = self._launch.kernel
        file = kernel.function().__code__.co_filename
        folders = [os.path.abspath(folder) for folder in sys.path]
        return SavedKernel(
            name=kernel.name,
            file=os.path.abspath(file) if os.path.exists(file) else file,
            traits=self._traits,
            import_path=[each for each in folders if is_users(each) and os.path.isdir(each)],
            environment=self._frontend.environment(),
            frontend=self._frontend.library,
            plain=kernel.is_plain,
            tuner_digest=self._frontend.identify(kernel).tuner,
        )

    # Tensors

    def _tensors_in(self, parameter: str, value: Any) -> list[Any]:
        """The tensors that pickling an argument meets, as in a tuple or a descriptor."""
        is_pointer = hasattr(value, "data_ptr")
        if is_pointer and not hasattr(getattr(value, "base", value), "untyped_storage"):
            raise InputError(
                f"Its argument {parameter} is a {type(value).__name__}; ktui saves only PyTorch's "
                "tensors."
            )
        found: list[Any] = []

        def collect(tensor: Any) -> int:
            found.append(tensor)
            return len(found)

        try:
            LaunchPickler(self._frontend, collect).dump(value)
        except Exception as error:
            raise InputError(f"Its argument {parameter} cannot be saved ({error}).") from None
        return found

    def _tensors_of(self, parameters: set[str]) -> set[str]:
        return {name for name, parameter in self._parameters.items() if parameter in parameters}

    def _is_whole_argument(self, name: str) -> bool:
        """Whether a tensor is itself an argument, and not a part of one."""
        return self._launch.named.get(name) is self._tensors[name]

    def _argument_name(self, tensor: Any) -> str | None:
        """The name of the launch's tensor that views the same memory in the same way, if any."""
        for name, argument in self._tensors.items():
            if _layout(argument) == _layout(tensor):
                return name
        return None

    def _ignored_tensors(self) -> set[str]:
        """The tensors that the kernel never names, if no host function needs their values."""
        launch = self._launch
        unnamed = self._tensors.keys() - self._tensors_of(self._mentioned)
        if not unnamed or launch.kernel.has_hooks or not all(map(self._is_whole_argument, unnamed)):
            return set()
        blanked = launch.with_arguments({name: self._tensors[name].to("meta") for name in unnamed})
        return unnamed if blanked.host_results() == launch.host_results() else set()

    def _attributes_read(self) -> dict[str, dict[str, Value]]:
        """By tensor: those of its attributes, such as `requires_grad`, that host functions read."""
        found: dict[str, dict[str, Value]] = {}
        for name, tensor in self._tensors.items():
            if not self._is_whole_argument(name):
                continue
            for attribute, value in attributes_of(tensor).items():
                if not self._host_reads(name, attribute):
                    continue
                if type(value) not in PLAIN_TYPES:
                    raise InputError(
                        f"Its grid, heuristics or pruning read {name}.{attribute}, which cannot "
                        "be saved."
                    )
                found.setdefault(name, {})[attribute] = value
        return found

    def _host_reads(self, name: str, attribute: str) -> bool:
        """Whether the host functions give other results once a tensor lacks an attribute."""
        others = attributes_of(self._tensors[name])
        del others[attribute]
        stripped = self._tensors[name].detach()
        set_attributes(stripped, others)
        without = self._launch.with_arguments({name: stripped})
        return without.host_results() != self._launch.host_results()

    # Functions

    def _pickle(self) -> tuple[LaunchPickler, str]:
        """The pickled launch, and a hash of the values in that pickle."""
        pickler = LaunchPickler(self._frontend, self._tensor_id)
        placeless = PlacelessPickler(self._frontend, self._tensor_id)
        try:
            launch = self._with_only_what_is_read()
            pickler.dump(launch)
            placeless.dump(launch)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Its grid, a hook or an argument uses an object that cannot be saved ({error})."
            ) from None
        return pickler, digest_of([placeless.buffer.getvalue()])

    def _with_only_what_is_read(self) -> Launch:
        """The launch with copies of its host functions, which hold only what those have read."""
        reads = Reads(self._frontend.library, lambda tensor: bool(self._argument_name(tensor)))
        copied = self._launch.with_functions(reads.copy)
        if copied.host_results() != self._launch.host_results():
            raise InputError(
                "Its grid, heuristics or pruning give other results when they are run again on "
                "copies of the objects that they use, so it cannot be replayed."
            )
        with contextlib.suppress(Exception):  # The author's pruning may raise.
            for hook in copied.hooks():
                reads.follow(hook)
        reads.is_closed = True
        return copied

    def _tensor_id(self, tensor: Any) -> object:
        """What stands for a tensor in the pickle. `Replay` makes a tensor from it again."""
        name = self._argument_name(tensor)
        if name:
            return "argument", name
        values = tensor.tolist() if size_bytes([tensor]) <= SMALL_BYTES else None
        return "other", tensor.dtype, tuple(tensor.shape), values


def _layout(tensor: Any) -> object:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _fits_json(value: object) -> bool:
    """Whether an argument is a scalar that the index can hold. Any other stays in the pickle."""
    if type(value) not in PLAIN_TYPES:
        return False
    if isinstance(value, int | float):
        return math.isfinite(value) and abs(value) < INT64_LIMIT
    return True
