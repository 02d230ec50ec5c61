"""What to try next, what each worker is doing, and what the engine has had to say."""

from ktui.analysis.advice import Advice, advise
from ktui.core.activity import Worker
from ktui.core.wording import clock
from ktui.formats.winners import warnings
from ktui.ui.dialogs import copy
from ktui.ui.header import telemetry
from ktui.ui.pages.page import Page
from ktui.ui.session import Session
from ktui.ui.sheet import Line, Sheet, fitting, wrap
from ktui.ui.steering import describe_action


def advice_for(session: Session) -> list[Advice]:
    return session.findings.get(advise, session.shape, str(session.study.folder)) or []


class Counsel(Page):
    hints = (("act", "act on it"), ("copy", "copy command"), "back")

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._shown: list[Advice] = []

    @property
    def selected(self) -> Advice | None:
        return self._shown[self.index] if self._shown else None

    def draw(self, sheet: Sheet) -> None:
        topic, self._shown = self.selected and self.selected.topic, advice_for(self.session)
        if not (self.index < len(self._shown) and self._shown[self.index].topic == topic):
            self.index = next((index for index, item in enumerate(self._shown) if item.topic == topic), 0)
        workers = self.session.activity.workers if self.session.activity else []
        upper, lower = sheet.above(max(sheet.height // 2, 9))
        self._draw_advice(upper.box("Advice", margin=0))
        if workers:
            crew, lower = lower.above(min(len(workers) + 2, max(lower.height - 4, 3)))
            inside = crew.box(
                "Workers", f"{sum(w.doing not in ('idle', 'lost') for w in workers)} of {len(workers)} busy"
            )
            across = -(-len(workers) // max(inside.height, 1))
            width = max(inside.width // across, 36)
            for index, worker in enumerate(workers):
                column, y = divmod(index, max(inside.height, 1))
                inside.part(column * width, y, width - 1, 1).line(0, self._worker(worker, workers, width - 1))
        inside = lower.box("Notes")
        inside.lines(self._notes(inside.width))

    def _draw_advice(self, sheet: Sheet) -> None:
        if (item := self.selected) is None:
            sheet.notice("Nothing to suggest.")
            return
        width = sheet.width - 3
        detail = wrap(item.text, width, "strong") if len(item.text) > width else []
        detail += wrap(f"Evidence: {item.evidence}", width, "dim")
        if item.action:
            detail.append([(self.shell.keymap.key("act"), "key"), (f" {describe_action(item.action)}", "text")])
        if item.command:
            detail.append([("$ ", "dim"), (item.command, "accent")])
        items, below = sheet.above(min(len(self._shown), max(sheet.height - len(detail) - 1, 2)))
        for index, row in self.visible(items, len(self._shown)):
            row.put(0, 0, self._shown[index].text)
        below.part(2, 1).lines(detail)

    def _worker(self, worker: Worker, workers: list[Worker], width: int) -> Line:
        role = {"lost": "bad", "idle": "dim"}.get(worker.doing, "accent")
        age = clock(max(self.shell.now() - worker.since, 0))
        name = worker.name.ljust(max(len(other.name) for other in workers))
        doing = [(name, "text"), (f" {worker.doing:<9}", role), (f"{worker.id[:8]:<9}{age}", "dim")]
        return fitting(width, [doing, *telemetry(worker.telemetry), [(worker.telemetry.note, "dim")]])

    def _notes(self, width: int) -> list[Line]:
        """Warnings that stand, then the engine's notes, newest first."""
        session = self.session
        standing = [*warnings(session.state), session.activity.insight.warning if session.activity else ""]
        lines = [line for text in filter(None, standing) for line in wrap(text, width, "warn")]
        for note in session.state.notes[:-40:-1]:
            lines += wrap(f"{clock(note.elapsed_s)} {note.text}", width, indent="      ")
        problem = session.problem
        facts = [
            problem.compiler,
            problem.device.timer,
            f"seed {session.state.settings.seed}",
            str(session.study.folder),
        ]
        return lines + wrap(" · ".join(filter(None, facts)), width, "dim")

    def do_open(self) -> None:
        self.shell.perform("act")

    def do_copy(self) -> None:
        if self.selected and self.selected.command:
            copy(self.shell, "the command", self.selected.command)
        else:
            self.shell.say("This advice has no command.", "warn")
