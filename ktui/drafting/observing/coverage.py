"""Checks on the user's own shape that the default launch does all of the kernel's work."""

from ktui.drafting.draft import Argument, Draft, Role, evaluate
from ktui.drafting.observing.experiments import Footprint, Launch, footprints
from ktui.drafting.observing.launches import is_guarded, more_blocks_matter
from ktui.drafting.observing.observer import LaunchFailed, Observer

USUAL_SHARE = 0.5
"""A kernel that writes less of an array than this gets a warning, and not only a marked line."""


def observe_coverage(observer: Observer, draft: Draft) -> None:
    """Mark the arrays that are written only in part, and warn of a launch that is too small.

    Raises LaunchFailed if the kernel does not run on the user's shape.
    """
    launch = Launch(draft, draft.values, length=None)
    written = observer.run(footprints, launch)
    if _grid_is_too_small(observer, launch):
        draft.guesses["grid"] = "too small, as more blocks change the results"
        draft.warnings.append("The grid covers only a part of the work. Correct `grid`.")
        return
    for array in draft.results:
        _note_coverage(draft, array, written.get(array.name))


def _grid_is_too_small(observer: Observer, launch: Launch) -> bool:
    if not launch.draft.geometry.grid or not is_guarded(observer, launch.draft):
        return False
    try:
        return more_blocks_matter(observer, launch)
    except LaunchFailed:  # The added blocks ran past the arrays, so they had work to do.
        return True


def _note_coverage(draft: Draft, array: Argument, footprint: Footprint | None) -> None:
    if footprint is None:
        draft.warnings.append(f"The default launch writes nothing to {array.name}.")
        return
    size = evaluate(array.expression, draft.values)
    if footprint.count < size:
        array.role = Role.UPDATED
        array.guess = f"size; only {footprint.count:,} of its {size:,} values get written"
    if footprint.count < USUAL_SHARE * size:
        draft.warnings.append(
            f"The default launch writes only {footprint.count / size:.1%} of {array.name}. "
            "Check its size and the grid."
        )
    if footprint.is_uniform and len(draft.arrays) > 1:
        draft.warnings.append(
            f"Every value of {array.name} comes out the same, so a wrong schedule may pass. "
            "Give the kernel inputs like its real ones."
        )
