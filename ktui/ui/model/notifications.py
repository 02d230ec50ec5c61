"""The status-line messages that announce a study's events."""

from ktui.core.states import Origin, RacePurpose
from ktui.core.statistics import noise
from ktui.core.study import events as e
from ktui.core.study.candidate import Candidate
from ktui.core.study.revision_verdict import verdict
from ktui.core.study.wording import labelled_time, ratio_text, verdict_text
from ktui.ui.formatting import NOISE_SAMPLES
from ktui.ui.model.session import Session


def notify_of_event(session: Session, event: e.Event) -> None:
    """Show a message for an event that merits one.

    Call it after the event is applied, before `best` is updated.
    """
    notify = session.shell.show_message
    match event:
        case e.Noted(text=text, topic=topic):
            notify(text, "text" if topic in ("revision", "search") else "warn")
        case e.Rejected(id=id, reason=reason):
            notify(f"{id[:8]} failed a later check and is out: {reason}", "bad")
        case e.Trial() if event.shape == session.shape:
            _notify_of_trial(session, event)
        case e.Raced(purpose=RacePurpose.RETIME, standings=[first, *others]):
            notify(_retime_result(session, first, others))
        case e.Judged(against=against, comparisons=comparisons):
            word = verdict(session.state.revision)
            speeds = ", ".join(
                f"{max(c.ratio, 1 / c.ratio):.2f}x {c.verdict}" for c in comparisons.values()
            )
            text = f"Revision {session.problem.number} is {word}. Against revision {against}"
            notify(f"{text}: {speeds}.", "good" if word == "kept" else "warn")


def _notify_of_trial(session: Session, trial: e.Trial) -> None:
    """Announce a trial that the user asked for, or one that is the new best."""
    tried = session.state.revision.get(trial.shape, trial.id)
    if tried is None:
        return
    notify = session.shell.show_message
    best = session.best
    id = trial.id[:8]
    gain = best.median_ms / tried.median_ms if best and tried.ok else 0
    # A new best replaces no other message.
    may_announce = session.shell.message in (None, session.best_message)
    if trial.retry and not tried.ok:
        notify(f"{id} failed again: {tried.reason}.", "bad")
    elif trial.retry:
        notify(f"{id} now passes, in {labelled_time(session.problem, tried.median_ms)}.")
    elif trial.origin == Origin.USER and not tried.ok:
        notify(f"Your {id} failed: {tried.reason}.", "bad")
    elif trial.origin == Origin.USER:
        versus = f", {1 / gain:.2f}x the best's time" if gain else ""
        notify(f"Your {id} takes {labelled_time(session.problem, tried.median_ms)}{versus}.")
    elif best and gain > 1 and may_announce and tried is session.state.best(session.shape):
        notify(_new_best(tried, best, gain))
        session.best_message = session.shell.message


def _retime_result(session: Session, first: e.Standing, others: list[e.Standing]) -> str:
    if not others:
        return f"Re-timed {first.id[:8]}: {labelled_time(session.problem, first.median_ms)}."
    verdicts = [
        f"{other.id[:8]} {verdict_text(other.versus)} ({other.versus.ratio:.3f}x)"
        for other in others
    ]
    return f"Re-timed against {first.id[:8]}: {', '.join(verdicts)}."


def _new_best(new: Candidate, former: Candidate, gain: float) -> str:
    """A lead is called faster only where it is more than the samples scatter."""
    lead = f"{gain - 1:.1%}" if gain < 2 else ratio_text(gain)
    spreads = [noise(c.samples_ms) for c in (new, former) if len(c.samples_ms) >= NOISE_SAMPLES]
    if spreads and gain - 1 <= max(spreads):
        return f"{new.id[:8]} leads by {lead}, but the samples scatter by more than that."
    return f"New best {new.id[:8]}, {lead} faster{'' if spreads else ' on few samples'}."
