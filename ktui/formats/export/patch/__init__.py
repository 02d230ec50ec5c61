"""Exporting the winner as a diff that puts its values into the user's source."""

import os
from typing import NamedTuple

from ktui.core.errors import KtuiError
from ktui.core.expression import parse
from ktui.core.problem.kernel import GridKernel
from ktui.core.schedule import describe
from ktui.core.study.candidate import Candidate
from ktui.core.study.state import StudyState
from ktui.formats.export.patch.cautions import add_cautions
from ktui.formats.export.patch.draft import Draft
from ktui.formats.export.patch.edits import Unwritable
from ktui.formats.export.patch.launch_sizes import check_launch_sizes
from ktui.formats.export.patch.values import write_values
from ktui.formats.export.winners import warnings

USE_THE_HEADER = "`--format header` gives every shape's winner to a C or C++ program."


class Patch(NamedTuple):
    data: bytes
    """Bytes, since the lines of a source may be in any encoding."""
    cautions: list[str]
    """What the user must see to, since the patch cannot. The patch's head has them too."""


def write(state: StudyState, shape: str | None = None) -> str:
    return make_patch(state, shape).data.decode(errors="surrogateescape")


def make_patch(state: StudyState, shape: str | None = None) -> Patch:
    """The patch for one shape's winner, or for the winner that all shapes have."""
    if not state.revision.problem.program.launches:
        raise KtuiError(
            "A patch is for C, CUDA or OpenCL source that ktui compiles. For a ktui.Command use "
            "`--format defines`, and for Triton `--format triton`."
        )
    winner = _winner(state, shape)
    try:
        return _patch_for(state, winner)
    except Unwritable as error:
        raise KtuiError(
            f"The winner ({describe(winner.config)}) cannot be written into the source: {error}. "
            f"{USE_THE_HEADER}"
        ) from None


def _winners(state: StudyState) -> dict[str, Candidate]:
    """The distinct winners, by id."""
    return {winner.id: winner for winner in map(state.winner, reversed(state.shapes)) if winner}


def _winner(state: StudyState, shape: str | None) -> Candidate:
    if shape is not None:
        winner = state.winner(shape)
        if winner is None:
            raise KtuiError(f"There is no winner for {shape}. Choose another shape.")
        return winner
    winners = list(_winners(state).values())
    if len(winners) > 1:
        raise KtuiError(
            f"The shapes have {len(winners)} different winners, and a source holds only one. "
            f"{USE_THE_HEADER} Or choose one, as with --shape {winners[-1].shape}."
        )
    return winners[0]


def _patch_for(state: StudyState, winner: Candidate) -> Patch:
    problem = state.revision.problem
    draft = Draft(problem, winner.config, state.revision.fields[winner.shape])
    write_values(draft)
    for launch in problem.program.launches:
        if isinstance(launch, GridKernel):
            check_launch_sizes(draft, launch)
    add_cautions(draft, state.revision)
    if not draft.changed_knobs():
        return _empty_patch(draft)

    edits = draft.edits_by_file()
    problem_folder = os.path.realpath(os.path.dirname(problem.path))
    # git applies nothing outside the folder that it runs in.
    folder = os.path.commonpath([problem_folder, *map(os.path.realpath, edits)])
    diffs = [draft.files[path].diff(edits[path], folder) for path in sorted(edits)]

    cautions = list(dict.fromkeys(draft.cautions))
    if draft.stops:
        cautions.append("The patch adds an #error. Delete it once the launch is right.")
    if len(_winners(state)) > 1:
        cautions.append(f"This is the winner at {winner.shape} only. {USE_THE_HEADER}")
    if folder != problem_folder:
        cautions.append(
            f"Run git apply in {os.path.relpath(folder, problem_folder)} from the problem's "
            "folder, since the source lies outside it."
        )
    return Patch(_head(state, winner, cautions) + b"".join(diffs), cautions)


def _empty_patch(draft: Draft) -> Patch:
    """The patch for a source that already is the winner. Raises Unwritable if it is not."""
    if draft.cautions and draft.differing(draft.config):
        advice = " ".join(dict.fromkeys(draft.cautions)).removesuffix(".")
        raise Unwritable(f"it differs only in what a patch does not reach. {advice}")
    note = f"The patch is empty, as the source already is the winner ({describe(draft.config)})."
    return Patch(b"", [note])


def _head(state: StudyState, winner: Candidate, cautions: list[str]) -> bytes:
    """The comments above the diff, which git skips."""
    problem = state.revision.problem
    fields = state.revision.fields[winner.shape]
    notes = [f"The winner of {problem.name} on {problem.device.name}: {describe(winner.config)}."]
    notes += cautions
    for rule in problem.rules:
        if not parse(rule).names.isdisjoint(fields):
            notes.append(f"It is only valid for sizes where {rule}.")
    notes += warnings(state)
    lines = [f"# {' '.join(note.split())}\n" for note in notes]
    return "".join(lines).encode(errors="backslashreplace")
