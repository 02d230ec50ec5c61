"""How much of its engine a study may use.

A study that has an engine to itself may use all of it, as `Allowance` says. The kernels of a
program get theirs from `program/sharing.py`.
"""

import sys
from typing import NamedTuple


class Needs(NamedTuple):
    """What a study is doing, and what it would do if it had the engine to itself."""

    under_way: int = 0
    """How many trials it has started or asked the search for."""
    wanted: int = 0
    """How many more it would start, but for its allowance."""
    is_asking: bool = False
    """Whether it waits for its search, and so cannot start any yet."""
    queue_length: int = 1
    """How many of its trials would keep the machine busy."""
    devices: int = 1
    trial_s: float | None = None
    """How long one of its trials takes the machine. None until one has run."""
    expected_gain: float | None = None
    """The search's `Step.expected_gain`."""
    finals_s: float = 0.0
    """An estimate of how long its finals will take."""
    awaits_final: bool = False
    is_in_final: bool = False


class Allowance:
    is_shared = False
    """Whether the engine has other studies."""

    def report(self, needs: Needs) -> None:
        """Hear what the study needs, which may change what it is allowed."""

    def trials(self, under_way: int) -> int:
        """How many more trials the study may start now, when it has `under_way` of them."""
        return sys.maxsize

    def may_start_final(self) -> bool:
        return True

    def all_finals_s(self) -> float:
        """Where it is shared: how long to leave for the finals of all the engine's studies."""
        return 0.0

    def share_of_finals(self) -> float:
        """The share of the time that is left which this study's final may take."""
        return 1.0

    def elapsed_s(self) -> float:
        """The time that the engine's other studies have spent, which this one's budget covers."""
        return 0.0
