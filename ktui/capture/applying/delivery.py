"""Adding up where the winners went, from the reports of a program under `ktui apply`."""

from collections.abc import Sequence

from ktui.capture.applying.winner_files import (
    DEVICE,
    LAUNCHED,
    MISSED,
    REACHED,
    WARNED,
    kernel_name,
)
from ktui.capture.program import Report
from ktui.formats.winners_reader import Winners


class Delivery:
    """What all the processes of one program have reported."""

    def __init__(self) -> None:
        self._texts: dict[tuple[str, str], list[str]] = {}
        """By the kind of report and the kernel: the distinct texts."""
        self._devices: set[str] = set()

    def add(self, report: Report) -> None:
        text = report.get("text", "")
        if report["kind"] == DEVICE:
            self._devices.add(text)
            return
        texts = self._texts.setdefault((report["kind"], report["kernel"]), [])
        if text not in texts:
            texts.append(text)

    def for_this_device(self, files: Sequence[Winners]) -> list[Winners]:
        """The files for the program's device. All of them, if none is, or if that is unknown."""
        own = [file for file in files if file.device.get("name") in self._devices]
        return own or list(files)

    def warnings(self, files: Sequence[Winners]) -> list[str]:
        """What only the end of the program shows: the kernels that no winner ever reached."""
        found = []
        for name in self._expected_kernels(files):
            if self._has(REACHED, name) or self._has(WARNED, name):
                continue
            if self._has(LAUNCHED, name):
                found.append(
                    f"no winner suits the keys that {name} was launched with, so Triton chose."
                )
            else:
                found.append(_not_launched(name))
        return found

    def faults(self, files: Sequence[Winners]) -> list[str]:
        """Each reason for `--strict` to fail."""
        found = []
        for (kind, _), texts in sorted(self._texts.items()):
            if kind in (WARNED, MISSED):
                found += texts
        for name in self._expected_kernels(files):
            if not self._has(LAUNCHED, name) and not self._has(WARNED, name):
                found.append(_not_launched(name))
        return found

    def _expected_kernels(self, files: Sequence[Winners]) -> list[str]:
        names = [kernel_name(file) for file in self.for_this_device(files) if file.winners]
        return list(dict.fromkeys(names))

    def _has(self, kind: str, name: str) -> bool:
        return (kind, name) in self._texts


def _not_launched(name: str) -> str:
    return f"the program launched no kernel named {name}."
