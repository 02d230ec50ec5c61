"""`ktui.apply`: having a program's `@triton.autotune` kernels launch their winners, with no autotuning."""

import gc
import os
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ktui.capture.hook import when_imported
from ktui.capture.schedules import config_for, fields_of
from ktui.capture.source.identity import kernel_digest
from ktui.core.errors import InputError
from ktui.core.formatting import plain
from ktui.core.schedule import Config
from ktui.devices.triton import internals
from ktui.devices.triton.internals import Launch
from ktui.formats.winners_reader import Winners, load_winners

SEEN = "seen"
"""The file in which a program's processes tell the command which tuned kernels they launched."""


def apply(*paths: str | os.PathLike[str]) -> None:
    """From now on, launch captured kernels with these winners files' schedules. Later files come first."""
    if not paths:
        raise InputError("Name the winners files to apply. `ktui export STUDY -o FILE` writes one.")
    given = [require_captured(load_winners(path), path) for path in paths]
    when_imported("triton", lambda: _APPLIER.add(given))


def require_captured(winners: Winners, path: object) -> Winners:
    if not winners.triton:
        raise InputError(
            f"{path} holds the winners of a problem that `ktui capture` did not write, so there is no kernel to apply "
            "them to. Read them with ktui.load_winners, or paste `ktui export --format triton`."
        )
    return winners


def install(folder: Path, paths: list[str]) -> None:
    _APPLIER.report_to = folder / SEEN
    apply(*paths)


class _Applier:
    def __init__(self) -> None:
        self._winners: dict[str, list[Winners]] = {}
        self._digests = weakref.WeakKeyDictionary[Any, str]()
        self._said: set[str] = set()
        self.report_to: Path | None = None

    def add(self, given: Sequence[Winners]) -> None:
        if not self._winners:
            internals.choose_configs(self._choose)
            internals.on_new_tuner(self._adopt)
        for winners in given:
            self._winners.setdefault(winners.triton["kernel"], []).insert(0, winners)
        tuners = internals.api().Autotuner
        for tuner in (each for each in gc.get_objects() if issubclass(type(each), tuners)):
            self._adopt(tuner)

    def _adopt(self, tuner: Any) -> None:
        if internals.tuner_name(tuner) in self._winners:
            internals.forget_choices(tuner)

    def _choose(self, tuner: Any, launch: Launch) -> Any:
        if not (files := self._winners.get(name := internals.tuner_name(tuner))):
            return None
        if self.report_to and self.report_to.parent.exists():
            with self.report_to.open("a", encoding="utf-8") as file:
                file.write(name + "\n")
        if tuner not in self._digests:
            self._digests[tuner] = kernel_digest(launch.kernel)
        if not (files := [winners for winners in files if winners.triton.get("digest") == self._digests[tuner]]):
            return self._decline(name, "it has been edited since it was tuned, or is another kernel of that name")
        device, tuned_on = _device_name(launch), files[0].device.get("name")
        if not (files := [winners for winners in files if winners.device.get("name") == device]):
            return self._decline(name, f"they are for another device: {tuned_on}, and this is {device}")
        picks = [pick for winners in files for pick in winners.ranked(fields_of(launch))]
        nearest_first = sorted(picks, key=lambda pick: pick.distance)
        return next(filter(None, (_usable(launch, pick.config) for pick in nearest_first)), None)

    def _decline(self, name: str, why: str) -> None:
        message = plain(f"ktui: warning: the winners of {name} are not applied: {why}. Triton autotunes it.")
        if message not in self._said:
            self._said.add(message)
            print(message, file=sys.stderr, flush=True)


def _usable(launch: Launch, schedule: Config) -> Any:
    """Its `triton.Config`, if that survives the author's pruning and compiles."""
    try:
        return config if (config := config_for(launch, schedule)) and launch.fits(config) else None
    except Exception:  # Unlike the author's configs, this one was never meant for this key.
        return None


def _device_name(launch: Launch) -> str:
    from ktui.devices.python.frameworks import triton_device_name

    return triton_device_name(internals.is_interpreted(launch.kernel.jit))


_APPLIER = _Applier()
