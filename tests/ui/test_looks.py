"""Themes, keys of one's own, the action table, and the patches that carry frames to the terminal."""

import random
import re

import pyte
import pytest
from rich.color import ColorType

from ktui.core.errors import InputError
from ktui.ui.config import config_folder, load_preferences
from ktui.ui.keymap import COMMANDS, Keymap, reference
from ktui.ui.theme import ROLES, chosen_theme, load_theme, theme_files
from ktui.ui.widgets.cell_grid import Sheet, width_of, wrap
from tests.support import ROOT
from tests.ui.driving import SMALL, text_of, viewing


def configure(text, name="config.toml"):
    (path := config_folder() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def test_the_key_reference_is_that_of_the_action_table():
    assert (ROOT / "docs" / "keys.md").read_text() == reference(), "run: python -m ktui.ui.keymap > docs/keys.md"


def test_no_two_commands_share_a_key():
    assert len(Keymap().commands) == sum(len(command.keys.split()) for command in COMMANDS.values())


async def test_every_command_is_carried_out_and_is_in_the_help(tmp_path):
    async with viewing(tmp_path / "study", (120, 50)) as user:
        assert [name for name in COMMANDS if not user.app._handler(name)] == []
        screen = await user.press("?")
        assert [command.name for command in COMMANDS.values() if command.summary not in screen] == []


async def test_a_remapped_key_works_and_shows_everywhere(tmp_path):
    configure('\ufeffversion = "1"\r\n[keys]\r\ncopy = "p ctrl+y"\r\nedit = ["f2"]\r\n')
    async with viewing(tmp_path / "study", keymap=load_preferences().keymap) as user:
        assert "f2 edit+try" in user.screen and ":pin pin" in user.screen
        assert "Copied" not in await user.press("y") and "Copied" in await user.press("p")
        assert re.search(r"p ctrl\+y +Copy as #define", await user.press("escape", "?"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[keys]\npinn = 'p'", "Did you mean pin"),
        ("[keys]\npin = 'control-p'", "is not a key"),
        ("[keys]\npin = 3", "is not a key"),
        ("[keys]\npin = 'z'\nundo = 'z'", "both pin and undo"),
        ("them = 'dark'", "Did you mean theme"),
        ("keys = 'p'", "must be a table"),
        ("version = 2", "Upgrade ktui"),
        ("theme = dark", "not valid TOML"),
        pytest.param("theme = " + "9" * 5000, "not valid TOML", id="a huge number"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(text, complaint):
    configure(text)
    with pytest.raises(InputError, match=f"config.toml.*{complaint}"):
        load_preferences()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[styles]\ngod = 'red'", "Did you mean good"),
        ("[styles]\ngood = 'reed'", "cannot read"),
        ("base = 'x'", "no built-in"),
        ("version = 2\nshades = 3", "Upgrade ktui"),
    ],
)
def test_a_bad_theme_is_refused_by_name(text, complaint):
    configure(text, "themes/mine.toml")
    with pytest.raises(InputError, match=f"mine.toml.*{complaint}"):
        load_theme("mine")


def test_keys_are_read_as_people_spell_them():
    keymap = Keymap({"pin": "Ctrl+Y F2 shift+m", "undo": [" "]})
    assert keymap.keys("pin") == ["ctrl+y", "f2", "M"] and keymap.keys("undo") == ["space"]


def test_the_option_counts_before_no_color_and_that_before_the_configuration(monkeypatch):
    configure("base = 'light'", "beside.toml")
    monkeypatch.setenv("NO_COLOR", "")
    assert load_theme(chosen_theme(None, "beside.toml")).style("bad") == load_theme("light").style("bad")
    with pytest.raises(InputError, match=r"no theme ~nobody-at-all/x\..*set in .*config\.toml"):
        chosen_theme(None, "~nobody-at-all/x")
    monkeypatch.setenv("NO_COLOR", "1")
    assert (chosen_theme(None, "light"), chosen_theme("dark", "light")) == ("mono", "dark")


@pytest.mark.parametrize("theme", ["ansi", "mono"])
async def test_a_reverse_video_cursor_leaves_bars_alone(tmp_path, theme):
    async with viewing(tmp_path / "study", SMALL, theme=theme) as user:
        await user.press("5")
        y, line = next(pair for pair in enumerate((await user.settle()).splitlines()) if "▸ TM" in pair[1])
        styles = [user.app.canvas.look.style(roles) for roles in user.app.canvas.sheet.roles[y]]
        assert styles[line.index("TM")].reverse and not styles[line.index("▆")].reverse


def test_wrapping_counts_cells_and_loses_nothing():
    rng = random.Random(0)
    for _ in range(200):
        text, width = "".join(rng.choices(["漢", "a", "b", "e\u0301", " "], k=60)), rng.randint(4, 40)
        lines = wrap(text, width)
        assert max(map(width_of, lines)) <= width
        assert "".join(line[0][0] for line in lines).replace(" ", "") == text.replace(" ", "")
    assert len(wrap("漢" + "a" * 70, 40)) == 2
    assert [line[0][0] for line in wrap("  one two three", 10)] == ["  one two", "  three"]


def test_built_in_themes():
    assert {"dark", "light", "colorblind", "ansi", "mono"} <= theme_files().keys()
    for name in theme_files():
        theme = load_theme(name)
        kinds = {colour.type for style in map(theme.style, ROLES) for colour in (style.color, style.bgcolor) if colour}
        assert theme.style("text cursor") != theme.style("text") and ColorType.TRUECOLOR not in kinds
        assert (ColorType.EIGHT_BIT in kinds) == (name not in ("ansi", "mono"))


async def test_a_theme_of_ones_own_can_be_picked(tmp_path):
    configure("base = 'light'\n[styles]\ngood = 'magenta'", "themes/mine.toml")
    async with viewing(tmp_path / "study") as user:
        await user.press("T", "G", "enter")
        look = user.app.canvas.look
        assert look.style("good").color.name == "magenta" and look.style("bad") == load_theme("light").style("bad")


def test_text_is_clipped_and_wide_characters_are_never_split():
    sheet = Sheet(6, 3)
    sheet.put(0, 0, "漢字漢字")
    sheet.put(0, 1, "漢字漢")
    sheet.put(1, 1, "ab")
    sheet.part(4, 2, 9, 9).put(0, 0, "a\nb\x1b[2Jc")
    assert text_of(sheet) == "漢字…\n ab 漢\n    a…\n"


async def test_patches_add_up_to_the_frame_and_an_unchanged_one_costs_nothing(tmp_path):
    rng, terminal = random.Random(0), pyte.Screen(*SMALL)
    async with viewing(tmp_path / "study", SMALL) as user:
        canvas, stream = user.app.canvas, pyte.Stream(terminal)
        canvas.sheet = Sheet(*SMALL)
        for command in rng.choices(["down", "right", "next_page", "next_shape", "help", "back", "page_down"], k=60):
            user.app.perform(command)
            user.app.show_message("".join(rng.choices("漢a é", k=9)))
            stream.feed(canvas.patch())
            assert [line.rstrip() for line in terminal.display] == text_of(canvas.sheet).splitlines()
        await user.settle()
        assert canvas.patch() == ""
