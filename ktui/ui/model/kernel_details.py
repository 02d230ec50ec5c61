"""What the program's screen says of one kernel, as text that no later result changes."""

from itertools import islice
from typing import NamedTuple

from ktui.core.formatting import counted, duration, listing
from ktui.core.problem.shape import Shape
from ktui.core.problem.shape_names import shape_names
from ktui.core.programs.results import DIGITS, KernelResult
from ktui.core.schedule import describe
from ktui.core.study.proposals import Proposal
from ktui.core.study.results import ShapeResults, reported_ms
from ktui.core.study.state import StudyState
from ktui.formats.export.winners import timing_warning
from ktui.reports.program_data import failure_text, kernel_warnings

MOST_ROWS = 40
MOST_PROPOSALS = 2
BEST = "best"
NEEDS_APPROVAL = "needs approval"


class KeyRow(NamedTuple):
    key: str
    calls: str
    config: str
    time: str = ""
    gain: str = ""
    """Over the author's best config."""


class Leader(NamedTuple):
    """One of the fastest configs on a kernel's costliest key."""

    config: str
    """Its values of the knobs that vary."""
    time_ms: float
    standing: str
    """Such as "best", "the author's" or "needs approval"."""


class Offer(NamedTuple):
    """A kernel's proposal that would save most."""

    knobs: list[str]
    text: str
    question: str
    """What the user has to know before approving it."""


class KernelDetails(NamedTuple):
    keys: list[KeyRow]
    """The costliest first."""
    leaders: list[Leader]
    offer: Offer | None
    remarks: list[str]


def kernel_details(result: KernelResult) -> KernelDetails:
    study = result.study
    remarks = kernel_warnings(result)
    if study is None:
        return KernelDetails([], [], None, remarks)
    shapes = study.revision.problem.shapes
    names = shape_names(shapes)

    def captured_ms(shape: Shape) -> float:
        return result.kernel.ms_per_call.get(shape.key, 0.0) * shape.weight

    costliest = sorted(shapes, key=captured_ms, reverse=True)[:MOST_ROWS]
    keys = [_key_row(study, shape, names[shape.key]) for shape in costliest]
    offer = None
    if result.times.proposals:
        proposal, _ = result.times.proposals[0]
        offer = _offer(study, proposal, names[proposal.candidate.shape])
    failures = failure_text(study)
    if failures:
        remarks.insert(0, failures)
    # The header says where the times come from.
    remarks = [remark for remark in remarks if remark != timing_warning(study)]
    return KernelDetails(keys, _leaders(study, costliest[0].key), offer, remarks)


def _leaders(study: StudyState, key: str) -> list[Leader]:
    revision = study.revision
    # Only a few proposals are listed, so that the configs which may win stay in sight.
    proposals = islice(filter(study.is_proposal, revision.ranking(key)), MOST_PROPOSALS)
    fastest = [*proposals, *islice(study.leaders(key), MOST_ROWS)]
    knobs = [knob for knob, values in revision.problem.knobs.items() if len(values) > 1]
    best = study.best(key)
    leaders = []
    for candidate in fastest:
        words = []
        if candidate is best:
            words.append(BEST)
        if revision.is_authors(candidate):
            words.append("the author's")
        if study.is_proposal(candidate):
            words.append(NEEDS_APPROVAL)
        config = describe({knob: candidate.config[knob] for knob in knobs})
        leaders.append(Leader(config, reported_ms(study, candidate), ", ".join(words)))
    return sorted(leaders, key=lambda leader: leader.time_ms)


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
