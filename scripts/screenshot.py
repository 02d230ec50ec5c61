"""Make docs/images/kernel.svg from a real search of the CPU SGEMM.

python scripts/screenshot.py [FILE]

The problem gets two mistakes, a vector of six floats and a buffer that is too small, so that real
failures show. Lines, bars and dots are drawn as shapes, so the picture does not depend on the
reader's fonts.
"""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from html import escape
from itertools import count, groupby
from pathlib import Path

from rich.segment import Segment
from rich.style import Style
from textual.color import TRANSPARENT
from textual.renderables.background_screen import BackgroundScreen

from ktui.client.spawn import plan_launch
from ktui.core.resources import bundled
from ktui.formats.files import write_whole
from ktui.ui.app import Ktui
from ktui.ui.model.loader import Opening
from ktui.ui.screens.study import StudyScreen
from ktui.ui.widgets.charts import DOTS, RISING

SIZE = (120, 36)
TRIALS, SHOWN_AT = 200, 130
MISTAKES = {"in (4, 8, 16)": "in (4, 6, 8, 16)", '"KC * NC"': '"KC * 256"'}
WIDE, HIGH, MARGIN = 9, 18, 10
ARMS = {
    "─": "lr",
    "━": "lr",
    "│": "ud",
    "╭": "rd",
    "╮": "ld",
    "╰": "ru",
    "╯": "lu",
    "└": "ru",
    "┬": "lrd",
    "┤": "udl",
}
STROKES = {"l": f"h{-WIDE / 2}", "r": f"h{WIDE / 2}", "u": f"v{-HIGH / 2}", "d": f"v{HIGH / 2}"}


def segments_of(app: Ktui) -> list[list[Segment]]:
    """Each line of the screen, as Textual composes it."""
    options = app.console.options.update_dimensions(*app.size)
    return app.console.render_lines(BackgroundScreen(app.screen, TRANSPARENT), options)


def svg(screen: list[list[Segment]], plain: Style) -> str:
    width, height = (
        Segment.get_line_length(screen[0]) * WIDE + 2 * MARGIN,
        len(screen) * HIGH + 2 * MARGIN,
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-size="15" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
        f'<rect width="{width}" height="{height}" rx="8" fill="{_colours(plain)[1]}"/>',
    ]
    for row, line in enumerate(screen):
        xs = count(MARGIN, WIDE)
        for text, style, _ in Segment.simplify(line):
            parts += _run(
                [(next(xs), cell) for cell in text], MARGIN + row * HIGH, style or plain, plain
            )
    return "\n".join([*parts, "</svg>\n"])


def _colours(style: Style) -> tuple[str, str]:
    ink = (
        style.color.get_truecolor().hex if style.color and not style.color.is_default else "#d0d0d0"
    )
    paper = style.bgcolor.get_truecolor(foreground=False).hex if style.bgcolor else "#000000"
    return (paper, ink) if style.reverse else (ink, paper)


def _run(cells: list[tuple[int, str]], y: int, style: Style, plain: Style) -> Iterator[str]:
    ink, paper = _colours(style)
    if cells and paper != _colours(plain)[1]:
        left = cells[0][0]
        yield f'<path d="M{left} {y}h{len(cells) * WIDE}v{HIGH}H{left}z" fill="{paper}"/>'
    lines, shapes, letters = "", "", []
    for x, cell in cells:
        if cell == "━":
            shapes += _rectangle(x, y + HIGH / 2 - 2, WIDE, 4)
        elif cell in ARMS:
            lines += "".join(
                f"M{x + WIDE / 2} {y + HIGH / 2 + 0.5}{STROKES[arm]}" for arm in ARMS[cell]
            )
        elif cell.strip() and cell in RISING:
            shapes += _rectangle(x, y + HIGH, WIDE, -HIGH * RISING.index(cell) / 8)
        elif "\u2800" <= cell <= "\u28ff":
            raised = ((i, j) for i in range(2) for j in range(4) if ord(cell) & DOTS[i][j])
            shapes += "".join(
                _rectangle(x + 1 + i * WIDE / 2, y + 1 + j * HIGH / 4, 2.5, 2.5) for i, j in raised
            )
        elif cell.strip():
            letters.append((x, cell))
    if lines:
        yield f'<path d="{lines}" stroke="{ink}"/>'
    if shapes:
        yield f'<path d="{shapes}" fill="{ink}"/>'
    weight = ' font-weight="bold"' if style.bold else ""
    for _, word in groupby(enumerate(letters), lambda pair: pair[1][0] - pair[0] * WIDE):
        xs, text = zip(*(letter for _, letter in word), strict=True)
        yield f'<text x="{xs[0]}" y="{y + 14}" fill="{ink}"{weight}>{escape("".join(text))}</text>'


def _rectangle(x: float, y: float, width: float, height: float) -> str:
    return f"M{x:g} {y:g}h{width:g}v{height:g}h{-width:g}z"


def write_problem(folder: Path) -> Path:
    shutil.copy(bundled("examples") / "sgemm_cpu.c", folder)
    text = (bundled("examples") / "sgemm_cpu.py").read_text()
    for old, new in MISTAKES.items():
        assert old in text, f"the example no longer has {old}"
        text = text.replace(old, new)
    (path := folder / "sgemm_cpu.py").write_text(text)
    return path


async def photograph(folder: Path) -> str:
    app = Ktui(Opening(plan_launch(write_problem(folder), folder / "sgemm", trials=TRIALS)), "dark")

    async def until(condition: Callable[[], object]) -> None:
        while not condition():
            if app.failure:
                raise app.failure
            await asyncio.sleep(0.1)

    async with app.run_test(size=SIZE) as pilot:
        await until(lambda: isinstance(app.view, StudyScreen))
        assert isinstance(app.view, StudyScreen)
        session = app.view.session
        try:
            await until(lambda: session.state.revision.trial_count >= SHOWN_AT)
            await pilot.press("j", "j", "j", "j", "j", "p")
            await until(lambda: session.state.steering.pins)
            await pilot.press("b", "j", "space", "space", "r", "escape", "k")
            await until(
                lambda: any(candidate.retimed for candidate in session.state.revision.trials)
            )
            await until(lambda: len(session.jobs) > 1)
            app.paint()
            await pilot.pause()
            return svg(segments_of(app), app.look.style("text"))
        finally:
            session.study.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KTUI_HOME"] = scratch
        os.environ.pop("NO_COLOR", None)
        picture = asyncio.run(photograph(Path(scratch)))
    write_whole(
        sys.argv[1] if sys.argv[1:] else Path(__file__).parent.parent / "docs/images/kernel.svg",
        picture,
    )
