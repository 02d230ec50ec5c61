"""The winners files inside a running program: matching them to kernels, and warning of misses."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from ktui.capture import hook
from ktui.capture.applying.rule import TrustRule
from ktui.core.formatting import listing, plain
from ktui.core.schedule import describe
from ktui.devices.names import torch_device_name
from ktui.formats.files import write_whole
from ktui.formats.winners_reader import Check, Winners
from ktui.frontends.protocol import PLAIN_PREFIX, Decision, Frontend, Kernel, Launch, Rule

# Reports to `ktui apply`, each about one kernel.
LAUNCHED = "launched"
REACHED = "reached"
"""A launch got a winner."""
MISSED = "missed"
"""A launch got no winner, though its key was not left to the language on purpose."""
WARNED = "warned"
DEVICE = "device"
"""Names the device that the kernel runs on."""
MOST_REPORTED_CHARACTERS = 600
"""A longer report might not pass through the pipe whole."""

EDITED = "it has been edited since it was tuned, or is another kernel of that name"
OTHER_CONFIGS = (
    "its configs, their hooks or their pruning are not those that were captured, so capture it "
    "again"
)


class WinnerFiles:
    """The `WinnerSource` of one front end."""

    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend
        self._by_name: dict[str, list[Winners]] = {}
        self._said: set[str] = set()
        self._reported: set[tuple[str, str]] = set()
        """The kind and the kernel of each report that is made only once."""

    def add(self, files: Sequence[Winners]) -> None:
        """Later files come first."""
        for file in files:
            self._by_name.setdefault(kernel_name(file), []).insert(0, file)

    def has_kernel(self, name: str, is_plain: bool = False) -> bool:
        for file in self._by_name.get(name, []):
            if file.triton.get("digest", "").startswith(PLAIN_PREFIX) == is_plain:
                return True
        return False

    def rule_for(self, kernel: Kernel, expect_other_configs: bool = False) -> Rule | None:
        name = kernel.name
        language = self._frontend.title
        files, why_none = self._files_for(kernel)
        if files:
            self._warn_of_other_compiler(name, files)
            rule = TrustRule(name, language, files, functools.partial(self.warn, name))
            return _WatchedRule(rule, files, functools.partial(self._report_once, MISSED, name))
        message = f"the winners of {name} are not applied: {why_none}."
        if why_none == OTHER_CONFIGS and expect_other_configs:
            self._report_once(MISSED, name, message)
        else:
            if not kernel.is_plain:
                message += f" {language} autotunes it."
            self.warn(name, message)
        return None

    def _files_for(self, kernel: Kernel) -> tuple[list[Winners], str]:
        """The files for this kernel's code, its configs and this device; or why there is none."""
        device = torch_device_name(kernel.emulator)
        self._report_once(DEVICE, kernel.name, device)
        named = self._by_name.get(kernel.name, [])
        files = [file for file in named if file.device.get("name") == device]
        if named and not files:
            theirs = listing(sorted({str(file.device.get("name")) for file in named}))
            return [], f"they are for another device: {theirs}, and this is {device}"
        identity = self._frontend.identify(kernel)
        files = [file for file in files if file.triton.get("digest") == identity.code]
        if not files:
            return [], EDITED
        # A released file may have no hash of the configs.
        files = [file for file in files if file.triton.get("tuner") in (None, identity.tuner)]
        if not files:
            return [], OTHER_CONFIGS
        return files, ""

    def _warn_of_other_compiler(self, name: str, files: Sequence[Winners]) -> None:
        """Such winners are still applied, but another config may now be faster."""
        present = self._frontend.compiler_version()
        for file in files:
            tuned_with = file.triton.get("compiler")
            if tuned_with and tuned_with != present:
                self.warn(
                    name,
                    f"the winners of {name} were tuned with {tuned_with}, and this is {present}. "
                    "They are applied, but may be slow. Tune the program again.",
                )

    def warn(self, name: str, message: str) -> None:
        if message in self._said:
            return
        self._said.add(message)
        hook.report(WARNED, kernel=name, text=message[:MOST_REPORTED_CHARACTERS])
        say(f"ktui: warning: {message}")

    def note_launch(self, name: str, has_winner: bool) -> None:
        self._report_once(LAUNCHED, name)
        if has_winner:
            self._report_once(REACHED, name)

    def _report_once(self, kind: str, name: str, text: str = "") -> None:
        if (kind, name) not in self._reported:
            self._reported.add((kind, name))
            hook.report(kind, kernel=name, text=text[:MOST_REPORTED_CHARACTERS])


class _WatchedRule:
    """A `Rule` that reports the launches to which the trust rule silently gives no winner."""

    def __init__(
        self, rule: Rule, files: Sequence[Winners], report_miss: Callable[[str], None]
    ) -> None:
        self._rule = rule
        self._files = files
        self._report_miss = report_miss

    @property
    def check(self) -> Check:
        return self._rule.check

    def withhold(self, why: str) -> Decision:
        return self._rule.withhold(why)

    def decide(self, launch: Launch) -> Decision:
        decision = self._rule.decide(launch)
        if decision.is_winner or decision.ours or decision.warning:
            return decision
        fields = launch.fields()
        for file in self._files:
            if any(left.shape == fields for left in file.left_to_triton):
                return decision
        self._report_miss(f"no winner suits {launch.kernel.name} at {describe(fields)}.")
        return decision


def hand_over(files: Sequence[Winners], folder: Path) -> str:
    """Write winners where a program's processes can read them, and return the path."""
    path = folder / "winners.json"
    write_whole(path, msgspec.json.encode(files).decode(), private=True)
    return str(path)


def received(path: str) -> list[Winners]:
    """The winners that `hand_over` wrote."""
    return msgspec.json.decode(Path(path).read_bytes(), type=list[Winners])


def grouped_warnings(files: Sequence[Winners]) -> list[str]:
    """The exports' warnings, each once, with the kernels that it is about."""
    kernels: dict[str, list[str]] = {}
    for file in files:
        for warning in file.warnings:
            names = kernels.setdefault(warning, [])
            if kernel_name(file) not in names:
                names.append(kernel_name(file))
    return [f"{', '.join(names)}: {warning}" for warning, names in kernels.items()]


def kernel_name(file: Winners) -> str:
    """The name of a file's captured kernel, or "". It is stored under "triton" for any language."""
    return file.triton.get("kernel", "")


def say(text: str) -> None:
    """Print to the program's standard error, unless that is closed or its disk is full."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:
            print(plain(text), file=sys.stderr, flush=True)
