"""Drawing one kernel on a program's screen: its keys, its proposal and its fastest configs."""

from ktui.core.formatting import counted, duration
from ktui.core.programs.results import DIGITS
from ktui.ui.model.kernel_details import BEST, NEEDS_APPROVAL, KernelDetails, Leader
from ktui.ui.model.program_session import ProgramSession
from ktui.ui.text import BLANK, Line, clip, notice, width_of, wrap
from ktui.ui.widgets.grid import grid
from ktui.ui.widgets.panel import Card

GAP = 2
SHORTEST_BAR = 8
LONGEST_BAR = 56


def details_card(session: ProgramSession, width: int, height: int) -> Card:
    reading = session.reading
    if not reading.details:
        return Card()
    kernel = reading.result.kernels[session.selected]
    details = reading.details[session.selected]
    remarks = _remark_lines(session, details, width)
    lines = [*_key_lines(details, width, max((height - len(remarks)) // 2, 3)), *remarks]
    if remarks:
        lines.append(BLANK)
    lines += _leader_lines(details, width, height - len(lines))
    if not lines:
        lines = notice(
            "No results yet. Trials go first to the kernels with most to gain.", width, 3
        )
    return Card(lines, kernel.kernel.name, counted(kernel.kernel.calls, "call"))


def _key_lines(details: KernelDetails, width: int, most_lines: int) -> list[Line]:
    """Each key's best config. Where those do not fit, the leaders show the costliest key's."""
    if not details.keys:
        return []
    rows = []
    for row in details.keys[: most_lines - 2]:
        gain_role = "good" if row.gain.endswith("x") else "dim"
        figures = [(row.calls, "dim"), (row.time, "text"), (row.gain, gain_role)]
        rows.append([(row.key, "text"), *figures, (row.config, "strong")])
    lines = grid(["key", "calls", "time", "gain", "best config"], rows, "<>>><")
    if max(map(width_of, lines)) > width:
        lines = grid(["key", "calls", "time", "gain"], [row[:-1] for row in rows], "<>>>")
    return [*lines, BLANK]


def _leader_lines(details: KernelDetails, width: int, most_lines: int) -> list[Line]:
    """The fastest configs on the costliest key, each with a bar for its time if there is room."""
    leaders = details.leaders[: max(most_lines - 1, 0)]
    if not leaders:
        return []
    roles = [_leader_role(leader) for leader in leaders]
    rows = []
    for leader, role in zip(leaders, roles, strict=True):
        time = duration(leader.time_ms, DIGITS)
        rows.append([(time, role), (leader.config, role), (leader.standing, "dim")])
    where = " on the first key" if len(details.keys) > 1 else ""
    heading, *lines = grid(["time", f"fastest configs{where}", ""], rows, "><<")
    text_cells = max(map(width_of, lines)) + GAP
    bar_cells = min(width - text_cells, LONGEST_BAR)
    if bar_cells < SHORTEST_BAR:
        return [heading, *lines]
    with_bars = [heading]
    for line, leader, role in zip(lines, leaders, roles, strict=True):
        length = max(round(bar_cells * leader.time_ms / leaders[-1].time_ms), 1)
        bar_role = "border" if role == "text" else role
        with_bars.append([*clip(line, text_cells), ("━" * length, bar_role)])
    return with_bars


def _leader_role(leader: Leader) -> str:
    if leader.standing.startswith(BEST):
        return "good"
    return "second" if leader.standing == NEEDS_APPROVAL else "text"


def _remark_lines(session: ProgramSession, details: KernelDetails, width: int) -> list[Line]:
    lines: list[Line] = []
    if details.offer:
        approve = session.shell.keymap.key("approve")
        lines += wrap(
            f"Proposal: {details.offer.text} Press {approve} to approve.", width, "second"
        )
    for remark in details.remarks:
        lines += wrap(remark, width, "dim", indent="  ")
    return lines
