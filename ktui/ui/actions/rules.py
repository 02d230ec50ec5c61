"""The dialog that excludes schedules by a rule, with a preview of what the rule matches."""

import random
import re
from collections.abc import Mapping

from ktui.client.selectors import typed_condition
from ktui.client.validate_action import validate_action
from ktui.core.expression import parse
from ktui.core.formatting import duration
from ktui.core.schedule import Config, Value, describe
from ktui.core.study.actions import ExcludeRule
from ktui.core.study.candidate import Candidate
from ktui.core.study.steering import FINDINGS
from ktui.ui.actions.steer import knob_list
from ktui.ui.modals.prompt import Prompt
from ktui.ui.model.session import Session
from ktui.ui.text import BLANK, Line, wrap
from ktui.ui.widgets.trial_table.columns import ERROR_COLUMNS

PREVIEWED_TRIALS = 2000
PREVIEWED_ROWS = 5
DRAWN_SCHEDULES = 500
FEWEST_VALID_DRAWS = 20
"""With fewer valid schedules among those drawn, the share of the space is not estimated."""
WORD_OR_STRING = re.compile(r"""'[^']*'|"[^"]*"|\w+""")


def exclude_by_rule(session: Session, suggested: str) -> None:
    """Ask for a rule, starting from the text `suggested`."""
    editor = RuleEditor(session)
    prompt = Prompt(
        session.shell,
        "Exclude by rule",
        editor.accept,
        editor.preview,
        "exclude",
        suggested,
        names=editor.names,
    )
    session.shell.open(prompt)


class RuleEditor:
    """Tests a rule, as it is typed, on the fastest trials and on a random sample of the space."""

    def __init__(self, session: Session) -> None:
        self._session = session
        revision = session.state.revision
        self._fields = revision.fields[session.shape]
        self._tried = revision.by_shape[session.shape]
        if len(self._tried) > PREVIEWED_TRIALS:
            self._previewed = revision.ranking(session.shape)[:PREVIEWED_TRIALS]
        else:
            self._previewed = sorted(self._tried.values())
        self._valid_draws = self._draw_schedules()
        findings = session.fastest.findings if session.fastest else {}
        self._findings = [name for name in FINDINGS if name in findings]
        names = [*session.problem.knobs, *self._fields, *self._findings]
        self._full_names = {
            heading: name for heading, name in ERROR_COLUMNS.items() if heading not in names
        }
        """The table's headings for errors may stand for their full names."""
        headings = [heading for heading, name in self._full_names.items() if name in findings]
        self.names = names + headings

    def accept(self, text: str) -> None:
        rule = self._as_rule(text)
        action = validate_action(self._session.state, ExcludeRule(rule))
        self._session.steer(action, f"Excluded every schedule with {rule}.")

    def preview(self, text: str, width: int) -> list[Line]:
        rule = self._as_rule(text)
        if not rule:
            return self._help(width)
        validate_action(self._session.state, ExcludeRule(rule))
        holds = parse(rule).holds
        matches = [candidate for candidate in self._previewed if holds(self._values(candidate))]
        lines = wrap(self._summary(rule, matches), width, "strong")
        best = self._session.best
        if best and holds(self._values(best)):
            lines += wrap("That includes the best.", width, "warn")
        return lines + [_match_line(candidate) for candidate in matches[:PREVIEWED_ROWS]]

    def _draw_schedules(self) -> list[Config]:
        revision = self._session.state.revision
        rng = random.Random(0)
        valid = []
        for _ in range(DRAWN_SCHEDULES):
            config = {knob: rng.choice(values) for knob, values in revision.problem.knobs.items()}
            if revision.allows(config, self._fields):
                valid.append(config)
        return valid

    def _as_rule(self, text: str) -> str:
        text = typed_condition(self._session.state, text, self.names)
        return WORD_OR_STRING.sub(lambda word: self._full_names.get(word[0], word[0]), text)

    def _values(self, candidate: Candidate) -> Mapping[str, Value]:
        return candidate.findings | self._fields | candidate.config

    def _help(self, width: int) -> list[Line]:
        text = (
            "Write KNOB=8, or a condition such as A * B > 64. Schedules that meet it are never "
            "proposed, raced or exported."
        )
        findings = wrap("  ".join(self._findings), width)
        return [*wrap(text, width), BLANK, *knob_list(self._session, width), *findings]

    def _summary(self, rule: str, matches: list[Candidate]) -> str:
        count = len(self._previewed)
        among = f"the fastest {count:,}" if count < len(self._tried) else f"{count:,} tried"
        failed = sum(not candidate.ok for candidate in matches)
        text = f"Matches {len(matches):,} of {among} ({failed:,} failed)"
        expression = parse(rule)
        needs_results = not set(FINDINGS).isdisjoint(expression.names)
        if len(self._valid_draws) >= FEWEST_VALID_DRAWS and not needs_results:
            matching = sum(expression.holds(self._fields | config) for config in self._valid_draws)
            text += f", and about {matching / len(self._valid_draws):.0%} of the space"
        return f"{text}."


def _match_line(candidate: Candidate) -> Line:
    if candidate.ok:
        outcome = (f"{duration(candidate.median_ms):>10}", "text")
    else:
        outcome = (f"{'failed':>10}", "bad")
    return [(f"{candidate.id[:8]} ", "dim"), outcome, (f"  {describe(candidate.config)}", "dim")]
