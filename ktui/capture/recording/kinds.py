"""Sorting a key's launches into kinds by constants and size, and deciding which are worth saving.

How much time a kind takes is known only once the program has ended. So a few are saved for each
key, a costlier kind takes the place of a cheaper one, and `writing.selection` picks among them
afterwards.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ktui.capture.recording.tally import Entry, Tally
from ktui.capture.tensors import as_integers, size_bytes, tensors_in
from ktui.frontends.digest import digest_of
from ktui.frontends.protocol import Launch

MOST_SAVED = 8
"""How many kinds of one key are saved."""
MOST_KINDS = 64
"""How many kinds of one key are told apart. Further ones are counted together."""
LOOKS_FOR_DATA = 1024
"""Where a saved launch has a uniform input, this many calls of its kind are checked for data."""
COSTLIER = 2.0
"""A launch replaces a saved one only if it takes this many times as long."""


@dataclass(eq=False)
class Kind:
    """The launches of a key that have the same constants and about the same size."""

    entry: Entry
    size_bytes: int
    is_one_size: bool
    """All its launches have exactly the same size."""
    is_refused: bool = False
    """It cannot be saved, so it is not tried again."""
    is_busy: bool = False
    """A thread is saving it."""
    saved_s: float | None = None
    """The time of the launch that this process has saved."""
    uniform: set[str] = field(default_factory=set)
    """The inputs that held one value throughout in that launch, as a warm-up's do."""
    next_try: int = 1
    """The number of the next call at which saving it is considered. It doubles each time."""
    slowest_s: float = 0.0
    """The time of the last slow call that led to a new try. Only a far slower one does so again."""

    def is_beaten_by(self, uniform: set[str], seconds: float) -> bool:
        """Whether a launch that has just run should be saved in place of the present one."""
        if self.saved_s is None:
            return True
        if len(uniform) != len(self.uniform):
            return len(uniform) < len(self.uniform)
        return seconds > COSTLIER * self.saved_s


class Key:
    """The launches of one kernel with one autotuning key, which all get the same config."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self.kinds: dict[str, Kind] = {}
        self.config: Any = None
        """The one that the capture runs."""
        self._first_sizes: dict[tuple[int, int], tuple[object, ...]] = {}
        """By class of size: the exact sizes of its first launch."""

    def kind_of(self, launch: Launch, config: Any, entry: Entry) -> Kind:
        """Find a launch's kind. If that is new, `entry` is filled in and counts it.

        Sizes within a factor of two are of one kind, except that the first to be seen has a kind of
        its own. So even a program whose sizes are all close gives two to check on.
        """
        numbers = launch.sizes()
        tensors = list(tensors_in(launch.named.values()))
        total_bytes = size_bytes(tensors)
        rough_size = (total_bytes.bit_length(), sum(number.bit_length() for number in numbers))
        exact_size = (*numbers, *(tuple(tensor.shape) for tensor in tensors))
        is_first_size = self._first_sizes.setdefault(rough_size, exact_size) == exact_size

        entry.constants = digest_of(launch.constants(config).items())
        entry.size = list(rough_size)
        size_class = (*rough_size, is_first_size)
        kind_id = digest_of([entry.shape, entry.constants, entry.authors_only, size_class])
        if kind_id not in self.kinds and len(self.kinds) >= MOST_KINDS:
            is_first_size = False
            kind_id = digest_of([entry.shape, entry.authors_only])
        if kind_id not in self.kinds:
            entry.launch = kind_id
            entry = self._tally.add((entry.kernel, kind_id), entry)
            self.kinds[kind_id] = Kind(entry, total_bytes, is_first_size)
        return self.kinds[kind_id]

    @property
    def saved(self) -> list[Kind]:
        """The kinds that this process has saved, the cheapest first."""
        saved = [kind for kind in self.kinds.values() if kind.saved_s is not None]
        return sorted(saved, key=self.seconds)

    @property
    def has_saved(self) -> bool:
        return any(kind.saved_s is not None for kind in self.kinds.values())

    @property
    def total_seconds(self) -> float:
        return sum(map(self.seconds, self.kinds.values()))

    def seconds(self, kind: Kind) -> float:
        return self._tally.seconds(kind.entry)

    def is_worth_saving(self, kind: Kind, launch: Launch) -> bool:
        """Whether to copy a launch's inputs. Call this once before each launch of the kind."""
        if kind.is_refused or kind.is_busy:
            return False
        call = self._tally.calls(kind.entry) + 1
        is_due = call >= kind.next_try
        if is_due:
            kind.next_try = 2 * call
        if kind.saved_s is None:
            return is_due and self._has_place_for(kind)
        looks_for_data = kind.uniform and (is_due or call <= LOOKS_FOR_DATA)
        if looks_for_data and uniform_inputs(launch, kind.uniform) != kind.uniform:
            return True
        if not self._has_slowed_down(kind):
            return False
        kind.slowest_s = self._tally.latest_seconds(kind.entry)
        return True

    def next_look(self, kind: Kind) -> int | None:
        """The number of the kind's next call that may be worth saving; None if none will be."""
        if kind.is_refused:
            return None
        call = self._tally.calls(kind.entry) + 1
        looks_for_data = kind.uniform and call <= LOOKS_FOR_DATA
        if looks_for_data or self._has_slowed_down(kind):
            return call
        return kind.next_try

    def _has_slowed_down(self, kind: Kind) -> bool:
        """Whether the kind's latest timed call took far longer than its saved one."""
        if kind.saved_s is None:
            return False
        latest_s = self._tally.latest_seconds(kind.entry)
        return latest_s > COSTLIER * max(kind.saved_s, kind.slowest_s)

    def _has_place_for(self, kind: Kind) -> bool:
        """Whether there is a free place, or the kind outweighs the cheapest, or is the largest."""
        saved = self.saved
        if len(saved) < MOST_SAVED or self.seconds(kind) > self.seconds(saved[0]):
            return True
        return all(kind.size_bytes > other.size_bytes for other in saved)


def uniform_inputs(launch: Launch, parameters: Iterable[str]) -> set[str]:
    """Those of the parameters whose tensors hold one value throughout."""
    named = launch.named
    uniform = set()
    for name in parameters:
        if all(_is_uniform(tensor) for tensor in tensors_in([named.get(name)])):
            uniform.add(name)
    return uniform


def _is_uniform(tensor: Any) -> bool:
    """A tensor of a single element counts only if that is zero."""
    if tensor.numel() == 0:
        return True
    bits = as_integers(tensor)
    if tensor.numel() == 1:
        return bool(bits.item() == 0)
    return bool(bits.min() == bits.max())
