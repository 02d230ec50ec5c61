"""The entries of `tuned.json`, and their conversion from and to a kernel's `Winners`.

An entry holds only what decides a launch's config. Times, paths, warnings and counts of trials are
left out, so that the file stays the same to the byte while the winners do.
"""

import json
from collections.abc import Iterable

from msgspec import Struct

from ktui.core.schedule import Config, Fields, Value, with_integers_restored
from ktui.formats.winners_reader import Check, LeftKey, Winner, Winners

VERSION = 1


class Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A misspelt field is refused, since ignoring it could apply a config that is ruled out."""


class TunedKey(Entry, frozen=True):
    """The winner of one autotuning key. The last three fields are for a config of ktui's."""

    key: Fields
    config: Config
    failed_on: list[Fields] = []
    """The keys that are no longer tuned, and on which this config failed."""
    fallback: Config | None = None
    """The author's best config, for the launches that `config` was not checked on."""
    checked: str = ""
    """The id of the config that was checked. A config that was edited by hand has another."""
    constants: list[Fields] = []
    """The constexprs of the launches that it was checked on."""


class UntunedKey(Entry, frozen=True):
    """A captured key that has no winner."""

    key: Fields
    configs_disagree: bool = False


class TunedKernel(Entry, frozen=True, kw_only=True):
    """One kernel's winners on one model of device."""

    device: str
    name: str
    compiler: str = ""
    """The compiler that it was tuned with, such as "triton 3.9.0"."""
    emulated: bool = False
    code_hash: str
    configs_hash: str = ""
    """Of the author's configs, their hooks and their pruning."""
    winners: list[TunedKey]
    left_to_triton: list[UntunedKey] = []
    ruled_out: list[Config] = []
    rules: list[str] = []
    excluded_rules: list[str] = []
    check: Check = Check()

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """What tells this entry from all others in a file. Entries are sorted by it."""
        return self.device, self.name, self.code_hash, self.configs_hash


class TunedFile(Entry, frozen=True):
    format: str
    version: int
    kernels: list[TunedKernel]


def tuned_kernel(file: Winners) -> TunedKernel:
    """The entry for a captured kernel's winners, with every list in a fixed order."""
    winners = sorted(file.winners, key=lambda winner: _order(winner.shape))
    left_keys = sorted(file.left_to_triton, key=lambda left: _order(left.shape))
    listed_keys = [winner.shape for winner in winners] + [left.shape for left in left_keys]
    return TunedKernel(
        device=file.device["name"],
        name=file.triton["kernel"],
        compiler=file.triton.get("compiler", ""),
        emulated=file.timing_source == "emulated",
        code_hash=file.triton["digest"],
        configs_hash=file.triton.get("tuner", ""),
        winners=[_tuned_key(winner, listed_keys) for winner in winners],
        left_to_triton=[UntunedKey(left.shape, left.configs_disagree) for left in left_keys],
        ruled_out=_sorted_distinct(file.ruled_out),
        rules=sorted(file.rules),
        excluded_rules=sorted(file.excluded_rules),
        check=file.check,
    )


def _tuned_key(winner: Winner, listed_keys: list[Fields]) -> TunedKey:
    # A listed key has its own entry, which decides its config whatever failed there.
    failed_on = _sorted_distinct(key for key in winner.failed_shapes if key not in listed_keys)
    if winner.config == winner.authors_best:
        return TunedKey(winner.shape, winner.config, failed_on)
    return TunedKey(
        winner.shape,
        winner.config,
        failed_on,
        fallback=winner.authors_best,
        checked=winner.id,
        constants=_sorted_distinct(winner.constants),
    )


def winners_of(kernel: TunedKernel) -> Winners:
    """An entry as the `Winners` that the trust rule reads."""
    identity = {"kernel": kernel.name, "digest": kernel.code_hash, "compiler": kernel.compiler}
    if kernel.configs_hash:
        identity["tuner"] = kernel.configs_hash
    left_keys = [
        LeftKey(left.key, "it had no winner when it was exported", left.configs_disagree)
        for left in kernel.left_to_triton
    ]
    return Winners(
        winners=[_winner_of(entry) for entry in kernel.winners],
        rules=kernel.rules,
        excluded_rules=kernel.excluded_rules,
        timing_source="emulated" if kernel.emulated else "measured",
        device={"name": kernel.device},
        triton=identity,
        left_to_triton=left_keys,
        ruled_out=kernel.ruled_out,
        check=kernel.check,
    )


def _winner_of(entry: TunedKey) -> Winner:
    return Winner(
        shape=entry.key,
        config=with_integers_restored(entry.config, entry.checked),
        median_ms=0.0,
        id=entry.checked,
        failed_shapes=entry.failed_on,
        authors_best=entry.fallback,
        constants=entry.constants,
    )


def _sorted_distinct(mappings: Iterable[dict[str, Value]]) -> list[dict[str, Value]]:
    by_text = {json.dumps(mapping, sort_keys=True): mapping for mapping in mappings}
    return sorted(by_text.values(), key=_order)


def _order(values: dict[str, Value]) -> list[tuple[str, bool, Value]]:
    """A sort key under which numbers go by size, and before text."""
    return [(name, isinstance(values[name], str), values[name]) for name in sorted(values)]
