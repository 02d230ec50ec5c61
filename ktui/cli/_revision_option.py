"""The --revision option of the commands that read a study."""

import click

from ktui.core.errors import InputError
from ktui.core.study.state import StudyState

revision_option = click.option("--revision", type=int, metavar="N", help="Default: the current one.")


def at_revision(state: StudyState, number: int | None) -> StudyState:
    if number is None or state.current is None:
        return state
    if number not in state.revisions:
        raise InputError(f"The study has no revision {number}; it has 1 to {len(state.revisions)}.")
    return state.at_revision(number)
