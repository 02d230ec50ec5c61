"""Keeping a kernel's earlier inputs when a new capture has equivalent ones.

A study's results hold for the very inputs that they were measured on. So a program that draws other
random values at each run would be tuned again at each capture, if its new inputs were stored.
"""

from pathlib import Path

from msgspec import structs

from ktui.capture.arguments import compared_dtype
from ktui.capture.recording.store import Store
from ktui.capture.records import Block, SavedKernel, SavedLaunch, by_key
from ktui.capture.writing.likeness import Likeness, likeness
from ktui.core.schedule import Value

RECHECK = "-recheck"
"""Ends the id of a launch with new whole numbers, which is checked beside the earlier one."""
MOST_ABSENT_BYTES = 256 * 2**20
MOST_ABSENT_KEYS = 256
"""The limits on what a kernel keeps of the keys that its latest capture did not launch."""
UNREAD_OUTPUT_ROLES = {"written", "partly written"}


class EarlierInputs:
    """The inputs of a kernel's previous capture, to be matched with those of a new one."""

    def __init__(self, earlier: SavedKernel, folder: Path, new: SavedKernel, store: Store) -> None:
        """`folder` has the data of `earlier`, and `store` that of `new`."""
        self._keys = by_key(earlier.launches) | by_key(earlier.absent)
        self._folder = folder
        self._new = new
        self._store = store
        self._is_same_code = earlier.identity == new.identity

    def launches(self) -> list[SavedLaunch]:
        """The new capture's launches, with the earlier data for each key that has not changed."""
        launches = []
        for key, selected in by_key(self._new.launches).items():
            kept = self._kept_launches(self._keys.get(key, []), selected)
            launches += kept or selected
        return launches

    def absent(self) -> list[SavedLaunch]:
        """The launches of earlier keys that the new capture lacks, the latest first.

        Such a key keeps its results, should a later capture launch it again.
        """
        present_keys = by_key(self._new.launches)
        absent_keys = [key for key in self._keys if key not in present_keys]
        absent = []
        room_bytes = MOST_ABSENT_BYTES
        for key in absent_keys[:MOST_ABSENT_KEYS]:
            size_bytes = sum(launch.data_bytes for launch in self._keys[key])
            if size_bytes <= room_bytes:
                room_bytes -= size_bytes
                absent += self._keys[key]
        return absent

    def _kept_launches(
        self, earlier: list[SavedLaunch], selected: list[SavedLaunch]
    ) -> list[SavedLaunch]:
        """One key's launches, timed on its earlier data. Empty if the key has changed.

        Which kinds of launch a capture selects depends on their calls and on noisy times. So the
        earlier selection stands, unless a kind that is new to the key takes much of its time.
        """
        if not earlier:
            return []
        new_kinds = [launch for launch in selected if launch.id not in earlier[0].kinds]
        if any(launch.timed for launch in new_kinds):
            return []

        timed = []
        checked = []
        for old in earlier:
            new = self._store.launch(self._new.identity, old.id)
            if not old.timed:
                if new:
                    checked.append(self._for_check(old, new))
                continue
            if new is None:
                return []
            found = self._likeness(old, new)
            if found == Likeness.DIFFERENT:
                return []
            timed.append(_with_data_of(old, new))
            if found == Likeness.SIMILAR:
                checked.append(self._for_recheck(new, earlier))

        launches = [*timed, *checked, *new_kinds]
        _take_totals(launches[0], selected[0])
        launches[0].kinds = sorted({*earlier[0].kinds, *selected[0].kinds})
        return launches

    def _for_recheck(self, new: SavedLaunch, earlier: list[SavedLaunch]) -> SavedLaunch:
        """A launch with new whole numbers, as one that the final checks."""
        recheck = structs.replace(new, id=new.id + RECHECK, timed=False)
        for old in earlier:
            if old.id == recheck.id:
                return self._for_check(old, recheck)
        return recheck

    def _for_check(self, old: SavedLaunch, new: SavedLaunch) -> SavedLaunch:
        """A launch that is only checked. Its earlier data stays if the earlier check holds."""
        if self._likeness(old, new) == Likeness.EQUIVALENT:
            return _with_data_of(old, new)
        return structs.replace(new, timed=False)

    def _likeness(self, old: SavedLaunch, new: SavedLaunch) -> Likeness:
        """The worst likeness of two launches' arguments."""
        if not self._is_same_call(old, new):
            return Likeness.DIFFERENT
        worst = Likeness.EQUIVALENT
        for name, value in new.scalars.items():
            worst = max(worst, _scalar_likeness(old.scalars[name], value))
        for old_block, new_block in zip(old.blocks, new.blocks, strict=True):
            if new_block.file:
                old_file = self._folder / old_block.file
                new_file = self._store.data / new_block.file
                worst = max(worst, likeness(old_file, new_file, compared_dtype(new_block)))
        return worst

    def _is_same_call(self, old: SavedLaunch, new: SavedLaunch) -> bool:
        """Whether two launches have the same grids, heuristics, arguments and layout of memory."""
        if old.host_digest != new.host_digest or old.attributes != new.attributes:
            return False
        if old.scalars.keys() != new.scalars.keys() or len(old.blocks) != len(new.blocks):
            return False
        return all(map(self._is_same_block, old.blocks, new.blocks))

    def _is_same_block(self, old: Block, new: Block) -> bool:
        if _layout(old) != _layout(new):
            return False
        # An output seems to be only partly written when it already held some of its results.
        may_differ_by_chance = self._is_same_code and {old.role, new.role} <= UNREAD_OUTPUT_ROLES
        return old.role == new.role or may_differ_by_chance


def _take_totals(launch: SavedLaunch, source: SavedLaunch) -> None:
    """Copy what a key's first launch says about all the key's launches."""
    launch.calls = source.calls
    launch.seconds = source.seconds
    launch.authors_only = source.authors_only


def _layout(block: Block) -> object:
    return block.views, block.size, block.flat, bool(block.file)


def _scalar_likeness(old: Value, new: Value) -> Likeness:
    """A float such as a learning rate may change, unless zero turns a part of the kernel off."""
    if type(old) is not type(new):
        return Likeness.DIFFERENT
    if old == new:
        return Likeness.EQUIVALENT
    if isinstance(new, float) and old != 0 and new != 0:
        return Likeness.SIMILAR
    return Likeness.DIFFERENT


def _with_data_of(old: SavedLaunch, new: SavedLaunch) -> SavedLaunch:
    """The earlier launch's data, with the new launch's functions and sources."""
    return structs.replace(new, blocks=old.blocks, scalars=old.scalars, timed=old.timed)
