"""Keeping a capture within `--max-size` and `--max-shapes`, by dropping its cheapest launches."""

from collections.abc import Iterable

from ktui.capture.recording.kinds import COSTLIER, Key, Kind
from ktui.capture.recording.refusal import Refusal
from ktui.frontends.protocol import Reason


class OverLimit(Refusal):
    """A launch does not fit. Unlike other refusals, this one may not hold for a later launch."""


class Limits:
    def __init__(self, max_bytes: int, max_shapes: int) -> None:
        self._max_bytes = max_bytes
        self._max_shapes = max_shapes
        self.too_many = Reason(
            "over --max-shapes",
            f"It has more than {max_shapes:,} shapes, and the costliest are kept. Raise "
            "--max-shapes.",
        )
        self.too_large = Reason(
            "over --max-size",
            f"Its inputs and outputs would take the capture past {max_bytes / 2**20:,.6g} MiB. "
            "Raise --max-size, or save fewer kernels with --kernel.",
        )

    def displaced_by_key(self, key: Key, kernels_keys: Iterable[Key]) -> list[Kind]:
        """The launches to drop before a key gets a saved one: none, or the cheapest key's.

        Raises OverLimit if the kernel has all its shapes, and this key is not clearly costlier.
        """
        saved_keys = [other for other in kernels_keys if other.has_saved]
        if key.has_saved or len(saved_keys) < self._max_shapes:
            return []
        cheapest = min(saved_keys, key=lambda other: other.total_seconds)
        if key.total_seconds <= COSTLIER * cheapest.total_seconds:
            raise OverLimit(*self.too_many)
        return cheapest.saved

    def displaced_by_size(
        self, key: Key, kind: Kind, total_bytes: int, all_keys: Iterable[Key]
    ) -> list[Kind]:
        """The cheaper launches to drop, where saving a kind would take the capture past its size.

        `total_bytes` is the capture's size with that launch added. Raises OverLimit if dropping
        them all is not enough.
        """
        excess = total_bytes - self._max_bytes
        if kind.saved_s is not None:  # The new launch replaces that one.
            excess -= kind.size_bytes
        if excess <= 0:
            return []
        saved = [each for other_key in all_keys for each in other_key.saved]
        dropped = []
        for other in sorted(saved, key=key.seconds):
            margin = 1 if other in key.kinds.values() else COSTLIER
            if other is not kind and margin * key.seconds(other) < key.seconds(kind):
                dropped.append(other)
                excess -= other.size_bytes
                if excess <= 0:
                    return dropped
        raise OverLimit(*self.too_large)
