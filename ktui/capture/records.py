"""The records that a capture saves beside a problem file: launches, and their tensors' layout."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from ktui.core.errors import InputError
from ktui.core.schedule import Config, Fields, Value, schedule_id, shape_key
from ktui.core.versions import refuse_newer
from ktui.formats.files import read_json
from ktui.frontends import FRONTENDS
from ktui.frontends.protocol import Traits

VERSION = 1
INPUTS = ".inputs"
"""The ending of the folder beside a problem file."""
INDEX = "launches.json"
Role = Literal["input", "updated", "partly written", "written"]
"""What a launch does with a block: only reads it; reads and writes it; or only writes to it."""


class View(Struct):
    """A tensor argument."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements, as PyTorch counts them."""
    offset: int
    """In bytes, from the start of its block."""


class Block(Struct):
    """A stretch of memory, with the arguments that overlap in it."""

    views: list[View]
    size: int
    role: Role = "input"
    flat: bool = False
    """It is checked as one array, since its views differ or the kernel writes beyond them."""
    file: str = ""
    """Its bytes before the launch; empty where the kernel never reads them."""

    @property
    def is_mixed(self) -> bool:
        """Whether its views have several types.

        Such a block is compared bit for bit, since an integer can look like a tiny float.
        """
        return len({view.dtype for view in self.views}) > 1


class SavedLaunch(Struct):
    """One launch of a kernel, with the names of the files that hold its data."""

    id: str
    fields: Fields
    blocks: list[Block]
    scalars: dict[str, Value]
    call: str
    """The file with the kernel, its grid, its hooks and its other arguments, pickled."""
    sources: dict[str, str]
    """For each file that those functions are defined in, the file with its text at the time."""
    ran: Config
    """The config that the capture ran."""
    configs: list[Config]
    """The author's configs for this launch, perhaps with repeats."""
    in_grid: list[str]
    """The knobs that the grid depends on."""
    in_heuristics: list[str] = []
    attributes: dict[str, dict[str, Value]] = {}
    """By tensor: those of its attributes that the grid, the heuristics or the pruning read."""
    calls: int = 0
    seconds: float = 0.0
    """With `calls`: of all launches of its key. Only the key's first saved launch has them."""
    timed: bool = True
    """False for one that only the final's check runs, such as a launch of another size."""
    authors_only: bool = False
    """Only the author's configs can reach some launches of its key."""
    kinds: list[str] = []
    """The ids of all the launches that its key's were selected from. Only the first has them."""
    host_digest: str = ""
    """A hash of what its grid, heuristics and pruning give, over a wide range of configs."""
    call_digest: str = ""
    """A hash of the values in `call`, such as those that a hook reads, but of no source's place."""

    @property
    def data_files(self) -> set[str]:
        """The names of the files with its tensors' bytes."""
        return {block.file for block in self.blocks if block.file}

    @property
    def data_bytes(self) -> int:
        return sum(block.size for block in self.blocks if block.file)

    @property
    def files(self) -> set[str]:
        """The names of all files that this launch needs."""
        return {self.call, *self.sources.values(), *self.data_files}

    @property
    def views(self) -> list[View]:
        return [view for block in self.blocks for view in block.views]

    @property
    def outputs(self) -> list[Block]:
        """The blocks that the launch writes to."""
        return [block for block in self.blocks if block.role != "input"]


class SavedKernel(Struct):
    """A captured kernel: the contents of `INDEX`."""

    name: str
    file: str
    traits: Traits
    import_path: list[str]
    """The program's own folders in `sys.path`."""
    environment: dict[str, str]
    version: int = VERSION
    frontend: str = "triton"
    """A key of `FRONTENDS`. The default is for captures that name none."""
    launches: list[SavedLaunch] = []
    folder: str = ""
    """Where this was written. If it has moved, its sources may have moved with it."""
    fileless: list[str] = []
    """The sources that were no files once the program had ended, such as a notebook's cells."""
    problem_digest: str = ""
    """Of the problem file as it was written, which tells whether the user has edited it."""
    tuner_digest: str = ""
    offered: dict[str, list[Value]] = {}
    """Each knob's values that earlier captures wrote into a problem file that is now edited."""
    notes: list[str] = []
    """What keeps winners from some of its launches."""
    failure: str = ""
    """How the program failed."""
    plain: bool = False
    """The kernel has no autotuner. Each key has one config: the values at its launches."""
    identity: str = ""
    """A hash of its code and its configs, as they were captured."""
    absent: list[SavedLaunch] = []
    """Launches of keys that only earlier captures had. Only their tensors' files are kept."""

    @property
    def shapes(self) -> list[list[SavedLaunch]]:
        """The launches by key. Those of one key differ in constants or size, and share a config."""
        return list(by_key(self.launches).values())

    @property
    def weighted_shapes(self) -> list[Fields]:
        """Each key's fields, with its number of calls as `weight`."""
        shapes = []
        for launches in self.shapes:
            calls = sum(launch.calls for launch in launches)
            shapes.append(launches[0].fields | {"weight": calls})
        return shapes

    @property
    def configs(self) -> list[Config]:
        """The author's configs on all shapes, without repeats."""
        by_id = {}
        for launch in self.launches:
            for config in launch.configs:
                by_id[schedule_id(config)] = config
        return list(by_id.values())

    @property
    def files(self) -> set[str]:
        """The names of all files that its launches need."""
        return {name for launch in self.launches for name in launch.files}

    @property
    def sources(self) -> set[str]:
        """The paths that the source files of its launches had in the program."""
        return {path for launch in self.launches for path in launch.sources}

    @property
    def in_grid(self) -> set[str]:
        """The knobs that the grid of any launch depends on."""
        return {knob for launch in self.launches for knob in launch.in_grid}


def by_key(launches: list[SavedLaunch]) -> dict[str, list[SavedLaunch]]:
    """Launches by the text of their key, in their order."""
    groups: dict[str, list[SavedLaunch]] = {}
    for launch in launches:
        groups.setdefault(shape_key(launch.fields), []).append(launch)
    return groups


def read_kernel(folder: Path) -> SavedKernel:
    """Read the index in a kernel's folder of inputs. Raises InputError if it cannot be used."""
    index = folder / INDEX
    if not index.is_file():
        raise InputError(
            f"There are no captured inputs in {folder}. Keep them with the problem file, or "
            "capture again."
        )
    document = read_json(index)
    version = document.get("version") if isinstance(document, dict) else None
    refuse_newer(index, version, VERSION)
    try:
        kernel = msgspec.convert(document, SavedKernel)
    except msgspec.ValidationError as error:
        raise InputError(f"{index} is damaged ({error}). Capture the program again.") from None
    if kernel.frontend not in FRONTENDS:
        raise InputError(f"{index} holds a {kernel.frontend} kernel, which needs a newer ktui.")
    return kernel
