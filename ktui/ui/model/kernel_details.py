"""What the program's screen says of one kernel, as text that no later result changes."""

from typing import NamedTuple

from ktui.core.formatting import counted, duration, listing
from ktui.core.problem.shape import Shape
from ktui.core.problem.shape_names import shape_names
from ktui.core.programs.results import DIGITS, KernelResult
from ktui.core.schedule import describe
from ktui.core.study.proposals import Proposal
from ktui.core.study.results import ShapeResults, reported_ms
from ktui.core.study.state import StudyState
from ktui.reports.program_data import failure_text, kernel_warnings

MOST_KEYS = 40


class KeyRow(NamedTuple):
    key: str
    calls: str
    config: str
    time: str = ""
    gain: str = ""
    """Over the author's best config."""


class Offer(NamedTuple):
    """A kernel's proposal that would save most."""

    knobs: list[str]
    text: str
    question: str
    """What the user has to know before approving it."""


class KernelDetails(NamedTuple):
    keys: list[KeyRow]
    """The costliest first."""
    offer: Offer | None
    remarks: list[str]


def kernel_details(result: KernelResult) -> KernelDetails:
    study = result.study
    remarks = kernel_warnings(result)
    if study is None:
        return KernelDetails([], None, remarks)
    shapes = study.revision.problem.shapes
    names = shape_names(shapes)

    def captured_ms(shape: Shape) -> float:
        return result.kernel.ms_per_call.get(shape.key, 0.0) * shape.weight

    costliest = sorted(shapes, key=captured_ms, reverse=True)[:MOST_KEYS]
    keys = [_key_row(study, shape, names[shape.key]) for shape in costliest]
    offer = None
    if result.times.proposals:
        proposal, _ = result.times.proposals[0]
        offer = _offer(study, proposal, names[proposal.candidate.shape])
    failures = failure_text(study)
    return KernelDetails(keys, offer, [failures, *remarks] if failures else remarks)


def _key_row(study: StudyState, shape: Shape, name: str) -> KeyRow:
    calls = f"{shape.weight:,.0f}"
    best = study.best(shape.key)
    if best is None:
        return KeyRow(name, calls, "no result yet")
    authors_best = study.authors_best(shape.key)
    gain = ShapeResults(study, shape.key, best).ratio(authors_best) if authors_best else None
    gain_text = f"{gain:.2f}x" if gain else ""
    if best is authors_best:
        gain_text = "the author's"
    time = duration(reported_ms(study, best), DIGITS)
    return KeyRow(name, calls, describe(best.config), time, gain_text)


def _offer(study: StudyState, proposal: Proposal, key: str) -> Offer:
    knobs = listing(proposal.knobs)
    checks = counted(len(proposal.checks), "check")
    text = f"{proposal.values} is {proposal.gain:.2f}x as fast at {key}, and passed {checks}."
    spaces = [f"{knob}: {listing(study.revision.problem.knobs[knob])}" for knob in proposal.knobs]
    question = (
        f"None of the author's configs has {proposal.values} beside its other values. It is "
        f"{proposal.gain:.2f}x as fast as the best that may be applied. It passed on: "
        f"{'; '.join(proposal.checks)}. ktui cannot tell whether the rest of the program depends "
        f"on {knobs}, as on a page size. Is the program right with all of these values? "
        f"{'; '.join(spaces)}."
    )
    return Offer(proposal.knobs, text, question)
