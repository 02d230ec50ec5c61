"""The keys of a captured kernel whose search is over, so that a later run leaves them alone.

Each capture rewrites the kernel's problem with new call counts, and perhaps new keys. Neither is a
reason to search a finished key again. More budget, another strategy or an edited space is.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from ktui.core.schedule import schedule_id
from ktui.core.states import StopReason
from ktui.core.study.events import Opened
from ktui.core.study.settings import Settings

SEARCH_SETTINGS = ("strategy", "until_settled", "plan", "shard")
"""The settings that say how a search goes on, beside its budget."""


class FinishedKeys(Struct, frozen=True):
    keys: frozenset[str] = frozenset()
    reason: StopReason | None = None
    """Why the last search ended."""
    carried: dict[str, int] = {}
    """The trials of each key that was finished when the latest new key came."""

    def with_keys(self, keys: Iterable[str], reason: StopReason) -> "FinishedKeys":
        return structs.replace(self, keys=self.keys.union(keys), reason=reason)

    def without(self, key: str) -> "FinishedKeys":
        return structs.replace(self, keys=self.keys - {key})

    def reopened(self) -> "FinishedKeys":
        """A copy in which every key may be searched, within the budget as it stands."""
        return structs.replace(self, keys=frozenset())

    def carried_over(self, trials: Mapping[str, int]) -> "FinishedKeys":
        """A copy for a problem with other keys. `trials` counts the trials of each of those."""
        carried = {key: count for key, count in trials.items() if key in self.keys}
        has_new_key = len(carried) < len(trials)
        return structs.replace(self, carried=carried if has_new_key else {})


def asks_for_more_search(old: Settings, granted_s: float | None, new: Settings) -> bool:
    """Whether a run has another strategy than the last, or more budget.

    `granted_s` is the last run's time limit, with what the user added to it.
    """
    if old.trials != new.trials and _exceeds(new.trials, old.trials):
        return True
    if old.seconds != new.seconds and _exceeds(new.seconds, granted_s):
        return True
    return any(getattr(old, name) != getattr(new, name) for name in SEARCH_SETTINGS)


def _exceeds(new_limit: float | None, old_limit: float | None) -> bool:
    """A limit in trials cannot be compared with one in time, so a change of kind counts as more."""
    if new_limit is None or old_limit is None:
        return True
    return new_limit > old_limit


def has_same_shapes(old: Opened, new: Opened) -> bool:
    """Whether two problems list the same shapes. A capture's call counts and order are ignored."""
    if new.autotuned is None:
        return old.shapes == new.shapes
    return {shape.key for shape in old.shapes} == {shape.key for shape in new.shapes}


def has_edited_space(old: Opened, new: Opened) -> bool:
    """Whether a captured kernel's space has changed, other than to take in other keys."""
    if old.autotuned is None or new.autotuned is None:
        return True
    if old.autotuned.users_values != new.autotuned.users_values:
        return True
    return has_same_shapes(old, new) and _space(old) != _space(new)


def _space(problem: Opened) -> object:
    return problem.knobs, problem.rules, {schedule_id(config) for config in problem.known}
