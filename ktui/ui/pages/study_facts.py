"""The facts about a study that the advice page lists: its set-up, space and steering."""

from ktui.core.formatting import clock, counted, listing
from ktui.core.study.results import cache_state, strategy_used, time_spent
from ktui.core.study.wording import checked_against, outlook_sentence
from ktui.ui.formatting import brief_path
from ktui.ui.model.session import Session
from ktui.ui.text import BLANK, Line, fit, wrap

LABEL_WIDTH = 12
Facts = list[tuple[str, str]]
"""Labels and their texts. A fact with no text is not shown."""


def study_facts(session: Session, width: int) -> list[Line]:
    sections = {"Set-up": _set_up(session), "Search": _search(session), "Space": _space(session)}
    lines: list[Line] = []
    for title, facts in sections.items():
        lines += [BLANK, [(title, "title")]]
        for label, text in facts:
            if text:
                lines += _labelled(label, text, width)
    return lines[1:]


def _labelled(label: str, text: str, width: int) -> list[Line]:
    """A text that wraps beside its label. A long label gets a line of its own."""
    parts = wrap(text, max(width - LABEL_WIDTH, 2))
    margin = (" " * LABEL_WIDTH, "dim")
    if len(label) >= LABEL_WIDTH:
        return [[(label, "dim")], *([margin, *part] for part in parts)]
    first = [(fit(label, LABEL_WIDTH), "dim"), *parts[0]]
    return [first, *([margin, *part] for part in parts[1:])]


def _set_up(session: Session) -> Facts:
    problem = session.problem
    device = problem.device
    timer = device.timer
    if device.cache_bytes:
        timer += f", {cache_state(session.state)} cache"
    return [
        ("device", device.name),
        ("timer", timer),
        ("compiler", problem.compiler),
        ("checks", f"against {checked_against(problem)}" if device.can.runs_kernels else ""),
        ("problem", brief_path(problem.path)),
        ("study", brief_path(session.study.folder)),
    ]


def _search(session: Session) -> Facts:
    state = session.state
    limits = []
    if state.budget.trials:
        limits.append(counted(state.budget.trials, "trial"))
    if state.budget.seconds:
        limits.append(clock(state.budget.seconds))
    spent = time_spent(state, session.activity)
    chance = session.gain_chance
    return [
        ("strategy", f"{strategy_used(state)}, seed {state.settings.seed}"),
        ("budget", " or ".join(limits)),
        ("outlook", "" if chance is None else outlook_sentence(chance)),
        ("time", spent.describe() if spent else ""),
        ("priors", listing([brief_path(prior) for prior in state.settings.priors])),
    ]


def _space(session: Session) -> Facts:
    problem = session.problem
    steering = session.state.steering
    size = counted(problem.valid, "schedule")
    if not problem.valid_exact:
        size = f"about {size}"
    tried = len(session.state.revision.by_shape[session.shape])
    facts = [("size", f"{size}, {tried:,} tried")]
    for knob, values in problem.knobs.items():
        text = listing(values)
        if knob in steering.holds:
            text += f"; held at {listing(steering.holds[knob])}"
        facts.append((knob, text))
    facts += [("rule", rule) for rule in problem.rules]
    facts += [("excluded", rule) for rule in steering.rules]
    return facts
