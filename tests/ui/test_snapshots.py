"""The main screens, from a fixed log: the text, then a letter for each cell's style, then what the
letters mean.

After a change that is meant: KTUI_SNAPSHOTS=write pytest tests/ui -k snapshot
"""

import os
import string
from pathlib import Path

import pytest

from ktui.storage.catalog import studies_folder
from tests.ui import fixed_study
from tests.ui.driving import LARGE, SMALL, using, viewing

FOLDER = Path(__file__).with_name("snapshots")
SEARCHING = {
    "table": ["j"],
    "failures": ["3"],
    "progress": ["4"],
    "knobs": ["5"],
    "advice": ["8"],
    "compare": ["1", "c"],
    "edit": ["escape", "n", "l"],
    "exclude-rule": ["escape", "X", *"TM == 2"],
    "help": ["escape", "?"],
    "palette": ["escape", ":", *"exp"],
    "quit": ["escape", "q"],
}
FINISHED = {"final": ["j"], "schedule": ["2"], "shapes": ["6"], "history": ["7"]}
LETTERS = "-." + string.ascii_letters
sizes = pytest.mark.parametrize("size", [LARGE, SMALL], ids=["120x36", "80x24"])


def picture(user):
    letters, lines = {}, []
    for line in user.segments:
        cells = ""
        for text, style, _ in line:
            for character in text:
                shown = style.background_style if character == " " and not style.reverse else style
                flags = [
                    flag for flag in ("bold", "dim", "reverse", "underline") if getattr(shown, flag)
                ]
                name = " ".join(
                    [*flags, shown.color.name if shown.color else "blank", "on", shown.bgcolor.name]
                )
                cells += letters.setdefault(name, LETTERS[len(letters)])
        lines.append(cells)
    return "\n".join(
        [user.screen, *lines, "", *(f"{letter} {name}" for name, letter in letters.items()), ""]
    )


def check(name, size, screen):
    path = FOLDER / f"{name}-{size[0]}x{size[1]}.txt"
    if os.environ.get("KTUI_SNAPSHOTS") == "write":
        path.write_text(screen, encoding="utf-8")
    assert screen == path.read_text(encoding="utf-8")


@sizes
@pytest.mark.parametrize("finished", [False, True])
async def test_study(tmp_path, size, finished):
    async with viewing(tmp_path / "sgemm", size, finished) as user:
        user.session.study.folder = Path("sgemm")
        for name, keys in (FINISHED if finished else SEARCHING).items():
            await user.press(*keys)
            if name == "palette":
                await user.until(
                    lambda: (
                        "Export in a format" in user.screen and "Pin or unpin" not in user.screen
                    )
                )
            await user.settle()
            check(name, size, picture(user))


@sizes
async def test_home(tmp_path, size, monkeypatch):
    for name, finished in (("done", True), ("lost", False)):
        fixed_study.write(studies_folder() / name, fixed_study.events(finished))
        os.utime(
            studies_folder() / name / "study.db",
            (0, fixed_study.NOW - (300 if finished else 90_000)),
        )
    (examples := tmp_path / ".examples").mkdir()
    monkeypatch.setattr("ktui.ui.model.find_problems.bundled", lambda _: examples)
    for path, about in (
        (tmp_path / "mine.py", "My own kernel."),
        (examples / "sgemm.py", "An example."),
    ):
        path.write_text(f'"""{about}"""\nimport ktui\nproblem = ktui.Problem()\n')
    async with using(None, size, frozen_clock=True) as user:
        await user.sees("Examples")
        await user.press()
        check("home", size, picture(user))
