"""The schedule page's tables: the final, the most similar schedules, and the other shapes."""

import heapq

from ktui.core.formatting import duration
from ktui.core.schedule import describe, differences, schedule_id
from ktui.core.study.candidate import Candidate
from ktui.core.study.results import ShapeResults
from ktui.core.study.wording import TIE_RULE, interval_text, ratio_text, verdict_text
from ktui.ui.model.session import Session
from ktui.ui.text import Line, Span, wrap
from ktui.ui.widgets.grid import grid
from ktui.ui.widgets.trial_table.columns import STATUS_WORDS

VERDICT_ROLES = {"faster": "good", "tied": "good", "slower": "text", "unclear": "warn"}
LEADERS_SEARCHED = 150
NEIGHBOURING_VALUES = 16
MOST_SHAPES = 8
ROOM_FOR_INTERVALS = 70
ROOM_FOR_TIMES = 50


def final_table(session: Session, selected: Candidate, width: int) -> list[Line]:
    """Each finalist's ratio to the winner and its verdict. A wide table has more columns."""
    best = session.best
    if best is None or not session.standings:
        return []
    rows = []
    for id, standing in session.standings.items():
        role = "strong" if id == selected.id else "text"
        verdict = (verdict_text(standing.versus), VERDICT_ROLES[standing.versus.verdict])
        if id == best.id:
            verdict = ("winner", "good")
        time = duration(standing.median_ms)
        if len(standing.samples_ms) > 1 and width >= ROOM_FOR_INTERVALS:
            time = interval_text(standing.low_ms, standing.high_ms)
        config = session.state.revision.by_shape[session.shape][id].config
        changes = (describe(differences(config, best.config)), "second")
        ratio = (f"{standing.versus.ratio:.3f}x", role)
        rows.append([(id[:8], role), ratio, verdict, (time, role), changes])
    time_heading = "95% interval" if width >= ROOM_FOR_INTERVALS else "time"
    headings = ["final", "ratio", "verdict", time_heading, "differs in"]
    columns = len(headings) if width >= ROOM_FOR_TIMES else 3
    lines = grid(headings[:columns], [row[:columns] for row in rows], "<><><"[:columns])
    ties = [each for each in session.standings.values() if each.versus.verdict == "tied"]
    if any(standing.id != best.id for standing in ties):
        lines += wrap(TIE_RULE, width, "dim")
    return lines


def similar_schedules(session: Session, selected: Candidate, count: int, width: int) -> list[Line]:
    """The tried schedules that differ from the selected one in the fewest knobs."""

    def distance(other: Candidate) -> tuple[int, float, str]:
        return len(differences(other.config, selected.config)), other.median_ms, other.id

    leaders = session.state.revision.ranking(selected.shape)[:LEADERS_SEARCHED]
    others = {*leaders, *_one_knob_away(session, selected)} - {selected}
    rows = []
    for other in heapq.nsmallest(count, others, key=distance):
        changes = (describe(differences(other.config, selected.config)), "second")
        time, ratio = _outcome(session, other)
        rows.append([(other.id[:8], "dim"), ratio, time, changes])
    if not rows:
        return []
    headings = ["id", "ratio", "time", "differs in"]
    aligns = "<>><"
    if width < ROOM_FOR_TIMES:
        rows = [[id, ratio, changes] for id, ratio, _, changes in rows]
        headings.remove("time")
        aligns = "<><"
    return [[("The most similar schedules", "title")], *grid(headings, rows, aligns)]


def other_shapes(session: Session, selected: Candidate) -> list[Line]:
    """How the selected schedule does on each other shape, against that shape's best."""
    state = session.state
    rows = []
    for shape in state.shapes:
        tried = state.revision.get(shape, selected.id)
        if tried and shape != selected.shape:
            time, ratio = _outcome(ShapeResults(state, shape, state.best(shape)), tried)
            rows.append([ratio, time, (state.revision.shape_names[shape], "dim")])
        if len(rows) == MOST_SHAPES:
            break
    if not rows:
        return []
    return [[("On other shapes", "title")], *grid(["ratio", "time", "shape"], rows, ">><")]


def _outcome(results: ShapeResults, candidate: Candidate) -> tuple[Span, Span]:
    """A trial's time, and its ratio to the best or the kind of its failure."""
    if not candidate.ok:
        return ("", "text"), (STATUS_WORDS.get(candidate.status, candidate.status), "bad")
    time = (duration(results.timed(candidate).median_ms), "text")
    if candidate is results.best:
        return time, ("best", "good")
    ratio = results.ratio(candidate)
    return time, (ratio_text(ratio) if ratio else "", "text")


def _one_knob_away(session: Session, selected: Candidate) -> list[Candidate]:
    found = []
    for knob, values in session.problem.knobs.items():
        for value in values[:NEIGHBOURING_VALUES]:
            id = schedule_id(selected.config | {knob: value})
            other = session.state.revision.get(selected.shape, id)
            if other:
                found.append(other)
    return found
