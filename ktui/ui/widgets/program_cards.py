"""Drawing a program's screen: its header, its banner and its table of kernels."""

from ktui.client.protocol import WAITING_FOR
from ktui.core.formatting import clock, counted
from ktui.core.programs.results import (
    FIGURE_COLUMNS,
    KernelResult,
    KernelState,
    ProgramResult,
)
from ktui.core.states import Phase
from ktui.core.study.trust import LEAST_GAIN
from ktui.ui.model.program_session import ProgramSession
from ktui.ui.text import Line, Span, cells_in, fit, fitting, width_of
from ktui.ui.widgets.charts import gauge
from ktui.ui.widgets.footer import title_bar
from ktui.ui.widgets.panel import Card
from ktui.ui.widgets.study_header import PHASE_ROLES

PHASE_WORDS = {Phase.SEARCHING: "TUNING", Phase.FINAL: "FINALS"}
STATE_ROLES = {
    KernelState.STARTING: "accent",
    KernelState.SEARCHING: "accent",
    KernelState.FINAL: "accent",
    KernelState.SETTLED: "good",
    KernelState.FINISHED: "good",
    KernelState.PAUSED: "warn",
    KernelState.STOPPED: "warn",
    KernelState.FAILED: "bad",
}
GAP = 2
BAR = "bar"
BAR_CELLS = 16
LEAST_STATE_CELLS = 11
STATE_WITH_TRIALS_CELLS = 22
LEAST_NAME_CELLS = 12
LONGEST_PROPOSAL = 44
SHED_FIRST = ("before", "after", "proposal", "share")
"""The columns that a narrow window does without, in this order."""


def header_card(session: ProgramSession, width: int) -> Card:
    result = session.reading.result
    subject: list[Line] = [[(session.program.title, "strong")], [(result.device, "dim")]]
    label = "" if result.timing == "measured" else f" {result.timing}"
    total_role = "strong good" if result.gain >= LEAST_GAIN else "strong"
    totals: list[Line] = [
        [(" all kernels: ", "dim"), (result.total_text, total_role), (label, "warn")],
        [(result.proposals_text, "second")],
    ]
    if result.proposal_count and sum(map(width_of, totals)) + 4 > width:
        proposals = counted(result.proposal_count, "proposal")
        totals[1] = [(f"with {proposals}: {result.gain_with_proposals:.2f}x", "second")]
    title = title_bar(subject, _progress(session, width), width)
    return Card([title, fitting(width, totals, gap="    ")])


def banner(session: ProgramSession) -> Span:
    """The line on what the engine is doing, and which key to press."""
    key = session.shell.keymap.key
    activity = session.reading.activity
    phase = session.phase
    if session.doing:
        return f"{session.doing.capitalize()}…", "dim"
    if activity and activity.step.startswith(WAITING_FOR):
        return f"ktui is {activity.step}.", "strong warn"
    if phase == Phase.PAUSED:
        return f"Paused. {key('pause')} lets the search go on.", "warn"
    if phase == Phase.STOPPED:
        return f"The search is stopped. {key('resume')} resumes it.", "warn"
    if session.program.record.failure:
        return session.program.record.failure, "bad"
    if phase == Phase.FINISHED:
        text = f"Finished. {key('verify')} checks the winners in the program; "
        return f"{text}{key('export')} exports them.", "good"
    return "", "text"


def kernel_table(result: ProgramResult, width: int) -> tuple[Line, list[Line]]:
    """The line of headings, and a line for each kernel."""
    rows = [result.cells(kernel) for kernel in result.kernels]
    widths = _column_widths(rows, width)
    headings = []
    for name, cells in widths.items():
        headings.append((_padded("" if name == BAR else name, name, cells), "dim"))
    lines: list[Line] = []
    for kernel, row in zip(result.kernels, rows, strict=True):
        line: list[Span] = []
        for name, cells in widths.items():
            if name == BAR:
                line += [*_share_bar(result, kernel), (" " * GAP, "text")]
            else:
                text = _fitting_text(row, name, cells)
                line.append((_padded(text, name, cells), _role(kernel, name)))
        lines.append(line)
    return headings, lines


def _progress(session: ProgramSession, width: int) -> Line:
    activity = session.reading.activity
    progress = session.program.progress
    elapsed_s = activity.elapsed_s if activity else progress.spent_s
    budget_s = activity.budget_s if activity else progress.options.get("seconds")
    phase = session.phase
    role = PHASE_ROLES.get(phase, "accent")
    word = (PHASE_WORDS.get(phase, phase.upper()) + " ", f"strong {role}")
    if width < 60:
        return [word, (clock(elapsed_s), "text")]

    tunable = [each for each in session.reading.result.kernels if each.kernel.problem]
    done = sum(1 for each in tunable if not each.is_under_way) / max(len(tunable), 1)
    time = clock(elapsed_s)
    if budget_s:
        done = elapsed_s / budget_s
        time += f" of {clock(budget_s)}"
    if phase == Phase.FINISHED:
        done = 1.0
    return [word, *gauge(done, 14 if width >= 100 else 6, role), (f" {time}", "text")]


def _column_widths(rows: list[dict[str, str]], width: int) -> dict[str, int]:
    """The cells of each column that is shown. The state's column takes what is left."""
    widths = {}
    for name in ("kernel", "share", BAR, "before", "after", "gain", "proposal"):
        longest = max((cells_in(row.get(name, "")) for row in rows), default=0)
        widths[name] = max(longest, len(name))
    widths[BAR] = BAR_CELLS
    widths["kernel"] = min(widths["kernel"], max(width // 3, LEAST_NAME_CELLS))
    widths["proposal"] = min(widths["proposal"], LONGEST_PROPOSAL)
    if not any(row["proposal"] for row in rows):
        del widths["proposal"]

    def cells_left() -> int:
        return width - sum(cells + GAP for cells in widths.values())

    if cells_left() < STATE_WITH_TRIALS_CELLS:
        del widths[BAR]
    if cells_left() < LEAST_STATE_CELLS and "proposal" in widths:
        widths["proposal"] = len("proposal")
    for name in SHED_FIRST:
        if cells_left() < LEAST_STATE_CELLS:
            widths.pop(name, None)
    widths["state"] = max(cells_left(), 0)
    return widths


def _fitting_text(row: dict[str, str], column: str, cells: int) -> str:
    """A cell's text. In a narrow column a proposal has only its gain, and a state no count."""
    text = row[column]
    if column == "proposal" and cells_in(text) > cells:
        _, _, gain = text.rpartition(" ")
        return gain
    if column == "state" and cells < STATE_WITH_TRIALS_CELLS and ":" not in text:
        state, _, _ = text.partition(",")
        return state
    return text


def _padded(text: str, column: str, cells: int) -> str:
    if column == "state":
        return fit(text, cells)
    return fit(text, cells, ">" if column in FIGURE_COLUMNS else "<") + " " * GAP


def _share_bar(result: ProgramResult, kernel: KernelResult) -> Line:
    """A bar as long as the kernel's time before tuning, whose end shows what has been saved."""
    longest_ms = max(each.times.before_ms for each in result.kernels) or 1.0
    before = max(round(BAR_CELLS * kernel.times.before_ms / longest_ms), 1)
    now = min(max(round(BAR_CELLS * kernel.times.now_ms / longest_ms), 1), before)
    role = "accent" if kernel.kernel.problem else "border"
    return [("━" * now, role), ("─" * (before - now), "good"), (" " * (BAR_CELLS - before), "text")]


def _role(kernel: KernelResult, column: str) -> str:
    if column == "state":
        return STATE_ROLES.get(kernel.state, "dim")
    if kernel.state in (KernelState.NOT_TUNABLE, KernelState.SKIPPED):
        return "dim"
    if column == "gain":
        return "strong good" if (kernel.gain or 1) >= LEAST_GAIN else "dim"
    return "second" if column == "proposal" else "text"
