"""The commands that steer a search (pin, exclude, hold, re-time, extend), with their dialogs."""

from functools import partial

from ktui.client.selectors import held_values
from ktui.client.validate_action import validate_action
from ktui.core.errors import InputError
from ktui.core.formatting import clock, counted, listing
from ktui.core.schedule import describe, parse_value, schedule_id
from ktui.core.study import actions as a
from ktui.core.study.candidate import Candidate
from ktui.core.study.proposals import proposal
from ktui.core.study.settings import STRATEGIES, parse_duration
from ktui.core.study.trust import unapproved_knobs
from ktui.ui.modals.prompt import Prompt
from ktui.ui.modals.question import Choice, Picker, Question
from ktui.ui.model.session import Row, Session, name_of
from ktui.ui.shell import WorkerGroup
from ktui.ui.text import Line, flow, wrap
from ktui.ui.widgets.trial_table.columns import is_excluded

MOST_LISTED_VALUES = 6
STRATEGY_SUMMARIES = {
    "guided": "a model of the results so far picks each trial",
    "random": "uniformly from the space",
    "exhaustive": "every schedule in turn",
    "de": "differential evolution",
}


def describe_action(action: a.Action) -> str:
    """An action as a command in the user's words, such as "pin 3 schedules"."""
    match action:
        case a.Pin(configs, on):
            return f"{'pin' if on else 'unpin'} {name_of(map(schedule_id, configs))}"
        case a.Exclude(configs, on):
            return f"{'exclude' if on else 'allow'} {name_of(map(schedule_id, configs))}"
        case a.ExcludeRule(rule, on):
            return f"{'exclude' if on else 'allow'} {rule}"
        case a.Hold(knob, values):
            return f"hold {knob} at {', '.join(map(str, values))}" if values else f"release {knob}"
        case a.Widen(knob, values):
            return f"add {', '.join(map(str, values))} to {knob}"
        case a.Approve(knobs, on):
            return f"{'approve' if on else 'take back the approval of'} {listing(knobs)}"
        case a.Retime(ids, _):
            return f"re-time {name_of(ids)}"
        case a.Try([], _, retry):
            return f"try {counted(len(retry), 'failure')} again"
        case a.Try(configs, _):
            return f"try {name_of(map(schedule_id, configs))} next"
        case a.Pause(on):
            return "pause" if on else "go on"
        case a.AddBudget(trials, seconds):
            return f"add {counted(trials, 'trial') if trials else clock(seconds)}"
        case a.SetStrategy(strategy):
            return f"search by {strategy}"
    return "finish now and run the final" if isinstance(action, a.Finish) else "undo"


def steer(session: Session, action: a.Action) -> None:
    """Send an action to the engine.

    Raises InputError at once for one that the engine would refuse.
    """
    # Validating those walks every trial, and the engine does it anyway.
    if not isinstance(action, a.Pin | a.Exclude):
        validate_action(session.state, action)
    session.steer(action, f"Done: {describe_action(action)}.")


def pin(session: Session, rows: list[Row]) -> None:
    on = not all(row.id in session.state.steering.pins for row in rows)
    session.steer(
        a.Pin([row.config for row in rows], on), f"{'Pinned' if on else 'Unpinned'} {_named(rows)}."
    )


def exclude(session: Session, rows: list[Row]) -> None:
    on = not all(row.id in session.state.steering.excluded for row in rows)
    if on and all(is_excluded(session, row) for row in rows):
        raise InputError(
            f"A rule excludes {_named(rows)}. {session.shell.keymap.key('lift')} lifts it."
        )
    message = f"{'Excluded' if on else 'Lifted the exclusion of'} {_named(rows)}."
    session.steer(a.Exclude([row.config for row in rows], on), message)


def retime(session: Session, rows: list[Row]) -> None:
    action = validate_action(session.state, a.Retime([row.id for row in rows], rows[0].shape))
    if isinstance(action, a.Retime) and action.retry:
        session.steer(action, f"Trying {_named(rows)} again.")
    else:
        session.steer(action, f"Re-timing {_named(rows)}, in turns with the best.")


def approve(session: Session, rows: list[Row]) -> None:
    """Ask the user to approve the knobs of a proposal.

    That is the chosen row if it is a proposal, and else the shape's own proposal.
    """
    state = session.state
    validate_action(state, a.Approve([]))
    offered = proposal(state, session.shape)
    candidate = next(
        (row for row in rows if isinstance(row, Candidate) and state.is_proposal(row)), None
    )
    if candidate is None and offered:
        candidate = offered.candidate
    if candidate is None:
        raise InputError(
            "This key has no proposal that gains. To approve another's knobs, select its row."
        )
    knobs = unapproved_knobs(state.revision, state.steering, session.shape, candidate.config)
    values = describe({knob: candidate.config[knob] for knob in knobs})
    facts = [
        f"None of the author's configs has {values} beside the other values of {candidate.id[:8]}."
    ]
    if offered and offered.candidate is candidate:
        facts.append(f"It is {offered.gain:.2f}x as fast as the best that may be applied.")
        facts.append(f"It passed on: {'; '.join(offered.checks)}.")
    spaces = "; ".join(f"{knob}: {listing(session.problem.knobs[knob])}" for knob in knobs)
    facts.append(
        f"ktui cannot tell whether the rest of the program depends on {listing(knobs)}, as on a "
        "page size."
    )
    facts.append(f"Is the program right with all of these values? {spaces}.")
    choices = [
        Choice("No", lambda: None, "n", "keep to the author's values"),
        Choice(
            "Yes, approve",
            partial(steer, session, a.Approve(knobs)),
            "y",
            "such configs can then win the final",
        ),
    ]
    session.shell.open(
        Question(session.shell, f"Approve {listing(knobs)}", choices, " ".join(facts))
    )


def undo(session: Session) -> None:
    actions = list(session.state.actions.values())
    if session.shell.is_working(WorkerGroup.ENGINE):  # The latest action may still be on its way.
        session.steer(a.Undo(), "Undone.")
    elif actions:
        session.steer(a.Undo(), f"Undone: {describe_action(actions[-1].action)}.")
    else:
        raise InputError("There is nothing to undo.")


def lift(session: Session) -> None:
    steering = session.state.steering
    actions: list[a.Action] = [
        *(a.ExcludeRule(rule, on=False) for rule in steering.rules),
        *(a.Hold(knob, []) for knob in steering.holds),
        *(a.Approve([knob], on=False) for knob in steering.approved),
        *(a.Pin([config], on=False) for config in steering.pins.values()),
        *(a.Exclude([config], on=False) for config in steering.excluded.values()),
    ]
    if not actions:
        raise InputError("No pin, exclusion, hold or approval is in force.")
    choices = [
        Choice(describe_action(action), partial(steer, session, action)) for action in actions
    ]
    session.shell.open(Picker(session.shell, "Lift", choices))


def hold(session: Session, knob: str) -> None:
    """Ask for the values to hold a knob at. `knob` is the one to suggest, if any."""
    knobs = session.problem.knobs

    def read(text: str) -> a.Action:
        name, equals, values = text.replace("==", "=").partition("=")
        name = name.strip()
        if not equals and name in knobs:
            raise InputError(f"Add = and the values: {name}={knobs[name][0]}")
        return validate_action(
            session.state, a.Hold(name, held_values(session.state, name, values))
        )

    def accept(text: str) -> None:
        steer(session, read(text))

    def preview(text: str, width: int) -> list[Line]:
        if "=" in text:
            message = f"Will {describe_action(read(text))}."
        else:
            message = (
                "Write KNOB=8, KNOB=4,8 or KNOB=4..16. The search then proposes no other value; "
                "KNOB= releases it."
            )
        return [*wrap(message, width), [], *knob_list(session, width)]

    start = f"{knob}=" if knob else ""
    shell = session.shell
    shell.open(Prompt(shell, "Hold a knob", accept, preview, "hold", start, names=knobs))


def widen(session: Session, knob: str) -> None:
    """Ask for values to add to a knob. `knob` is the one to suggest, if any."""

    def read(text: str) -> a.Action:
        name, _, given = text.replace("==", "=").partition("=")
        values = [parse_value(word) for word in given.split(",") if word.strip()]
        return validate_action(session.state, a.Widen(name.strip(), values))

    def accept(text: str) -> None:
        steer(session, read(text))

    def preview(text: str, width: int) -> list[Line]:
        message = "Write KNOB=512 or KNOB=48,96. The best schedule is then tried with each value."
        _, _, given = text.partition("=")
        if given:
            message = f"Will {describe_action(read(text))}."
        return [*wrap(message, width), [], *knob_list(session, width)]

    if not session.problem.device.can.runs_kernels:
        raise InputError("A recording cannot be widened: it has times for its own values only.")
    start = f"{knob}=" if knob else ""
    names = session.problem.knobs
    prompt = Prompt(session.shell, "Widen a knob", accept, preview, "add", start, names=names)
    session.shell.open(prompt)


def extend(session: Session) -> None:
    """Ask for the trials or the time to add to the budget."""

    def accept(text: str) -> None:
        steer(session, _read_budget(session, text))

    def preview(text: str, width: int) -> list[Line]:
        lines = wrap(_budget_effect(session, _read_budget(session, text)), width) if text else []
        how = "A number of trials, such as 100, or a time, such as 30s or 5m."
        return lines + wrap(how, width, "dim")

    start = "1m" if session.state.budget.seconds else "100"
    shell = session.shell
    shell.open(Prompt(shell, "Add to the budget", accept, preview, "add", start, selected=True))


def _read_budget(session: Session, text: str) -> a.AddBudget:
    digits = text.replace(",", "")
    if digits.isascii() and digits.isdigit() and len(digits) < 12:
        action = a.AddBudget(trials=int(digits))
    else:
        action = a.AddBudget(seconds=parse_duration(text))
    validate_action(session.state, action)
    return action


def _budget_effect(session: Session, action: a.AddBudget) -> str:
    trials, seconds = session.state.budget
    text = f"Will {describe_action(action)}"
    if action.trials and trials is None and seconds:
        return f"{text}, in place of the time limit."
    if not action.trials and seconds is None and trials:
        return f"{text}, in place of the trial limit."
    return f"{text}."


def change_strategy(session: Session) -> None:
    choices = [
        Choice(
            name,
            partial(steer, session, a.SetStrategy(name)),
            name[0],
            STRATEGY_SUMMARIES.get(name, ""),
        )
        for name in STRATEGIES
    ]
    session.shell.open(Question(session.shell, f"Strategy, now {session.state.strategy}", choices))


def _named(rows: list[Row]) -> str:
    return name_of(row.id for row in rows)


def knob_list(session: Session, width: int) -> list[Line]:
    """The knobs that vary, each with its values or their range."""
    parts: list[Line] = []
    for name, values in session.problem.knobs.items():
        if len(values) > MOST_LISTED_VALUES:
            parts.append([(name, "text"), (f" {values[0]}..{values[-1]}", "dim")])
        elif len(values) > 1:
            parts.append([(name, "text"), (f" {','.join(map(str, values))}", "dim")])
    return flow(width, parts)
