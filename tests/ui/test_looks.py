"""Themes, keys of one's own, the table of commands, and measuring text."""

import random
import re

import pytest
from rich.color import ColorType

from ktui.core.errors import InputError
from ktui.ui.config import config_folder, load_preferences
from ktui.ui.keymap import COMMANDS, Keymap, reference
from ktui.ui.screens.program import ProgramScreen
from ktui.ui.text import clip, fold, width_of, wrap
from ktui.ui.theme import ROLES, chosen_theme, load_theme, theme_files
from tests.support import ROOT
from tests.ui.driving import SMALL, using, viewing
from tests.ui.plain_study import plain_study


def configure(text, name="config.toml"):
    (path := config_folder() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def test_the_key_reference_is_that_of_the_action_table():
    assert (ROOT / "docs" / "keys.md").read_text() == reference(), (
        "run: python -m ktui.ui.keymap > docs/keys.md"
    )


def test_no_two_commands_share_a_key():
    assert len(Keymap().commands) == sum(len(command.keys.split()) for command in COMMANDS.values())


async def test_every_command_is_carried_out_and_is_in_the_help(tmp_path):
    async with viewing(tmp_path / "study", (120, 50)) as user:
        elsewhere = [name for name in COMMANDS if not user.app.handler(name)]
        assert all(hasattr(ProgramScreen, f"do_{name}") for name in elsewhere)
        screen = await user.press("?")
        assert [
            command.name for command in COMMANDS.values() if command.summary not in screen
        ] == []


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
    assert load_theme(chosen_theme(None, "beside.toml")).style("bad") == load_theme("light").style(
        "bad"
    )
    with pytest.raises(InputError, match=r"no theme ~nobody-at-all/x\..*set in .*config\.toml"):
        chosen_theme(None, "~nobody-at-all/x")
    monkeypatch.setenv("NO_COLOR", "1")
    assert (chosen_theme(None, "light"), chosen_theme("dark", "light")) == ("mono", "dark")


@pytest.mark.parametrize("theme", ["ansi", "mono"])
async def test_a_reverse_video_cursor_leaves_bars_alone(tmp_path, theme):
    async with viewing(tmp_path / "study", SMALL, theme=theme) as user:
        await user.press("5")
        await user.sees("▸ TM")
        line = next(line for line in user.segments if any("▸" in segment.text for segment in line))
        reversed_text = "".join(segment.text for segment in line if segment.style.reverse)
        assert reversed_text.removesuffix("best  ").split() == ["▸", "TM"]


def test_wrapping_counts_cells_and_loses_nothing():
    rng = random.Random(0)
    for _ in range(200):
        text, width = (
            "".join(rng.choices(["漢", "a", "b", "e\u0301", " "], k=60)),
            rng.randint(4, 40),
        )
        lines = wrap(text, width)
        assert max(map(width_of, lines)) <= width
        assert "".join(line[0][0] for line in lines).replace(" ", "") == text.replace(" ", "")
    assert len(wrap("漢" + "a" * 70, 40)) == 2
    assert [line[0][0] for line in wrap("  one two three", 10)] == ["  one two", "  three"]


def test_built_in_themes():
    assert {"dark", "light", "colorblind", "ansi", "mono"} <= theme_files().keys()
    for name in theme_files():
        theme = load_theme(name)
        kinds = {
            colour.type
            for style in map(theme.style, ROLES)
            for colour in (style.color, style.bgcolor)
            if colour
        }
        assert (
            theme.style("text cursor") != theme.style("text") and ColorType.TRUECOLOR not in kinds
        )
        assert (ColorType.EIGHT_BIT in kinds) == (name not in ("ansi", "mono"))


async def test_a_theme_of_ones_own_can_be_picked(tmp_path):
    configure("base = 'light'\n[styles]\ngood = 'magenta'", "themes/mine.toml")
    async with viewing(tmp_path / "study") as user:
        await user.press("T", "G", "enter")
        look = user.app.look
        assert look.style("good").color.name == "magenta" and look.style("bad") == load_theme(
            "light"
        ).style("bad")
        await user.settle()
        assert user.style_at("2.987 ms").color.name == "magenta"
        assert {segment.style.bgcolor.number for segment in user.segments[3]} == {231}, (
            "frames are on its background"
        )


def test_text_is_clipped_and_wide_characters_are_never_split():
    def text(line):
        return "".join(text for text, _ in line)

    assert text(clip([("漢字漢字", "text")], 6)) == "漢字… "
    assert text(clip([("a\nb\x1b[2Jc", "text"), ("d", "dim")], 2)) == "a…"
    assert list(map(text, fold([("a漢", "text"), ("字b", "dim")], 4))) == ["a漢", "  字", "  b"]
    folded = fold([("  total += left[row] * right[column];", "text")], 24)
    assert list(map(text, folded)) == ["  total += left[row] * ", "      right[column];"]


async def test_a_remapped_letter_is_still_typed_in_a_prompt_and_a_remapped_chord_still_works_there(
    tmp_path,
):
    keymap = Keymap({"down": "n", "back": "ctrl+g", "filter": ",", "up": ""})
    async with viewing(tmp_path / "study", keymap=keymap) as user:
        assert "> n > 3" in await user.press(",", *"n > 3")
        await user.press("ctrl+g", "n", "n", "k", "j")
        assert user.app.dialog is None and user.cursor == user.rows[3]


async def test_each_key_of_a_shuffled_keymap_runs_its_own_command_and_no_other(tmp_path):
    rng = random.Random(0)
    keys = [*Keymap().commands, "é", ",", "'", "-", "ctrl+y", "alt+x", "f5"]
    keymap = Keymap(dict(zip(rng.sample(list(COMMANDS), 40), rng.sample(keys, 40), strict=True)))
    async with using(plain_study(tmp_path), keymap=keymap) as user:
        user.app.perform = (performed := []).append
        await user.press(*keys)
        assert performed == [keymap.commands[key] for key in keys if key in keymap.commands]


async def test_without_colours_or_glyphs_every_dialog_still_shows_its_cursor(tmp_path):
    async with using(plain_study(tmp_path), SMALL, theme="mono", ascii=True) as user:
        for keys, current in (
            (":", "Pin or unpin"),
            ("S", "guided"),
            ("+", "100"),
            ("n", "[32]"),
            ("Z", None),
        ):
            await user.press("escape", keys)
            await user.sees(current or "No engine is running")
            await user.settle()
            segments = [segment for line in user.segments for segment in line]
            colours = [
                colour for s in segments for colour in (s.style.color, s.style.bgcolor) if colour
            ]
            assert user.screen.isascii() and all(colour.is_default for colour in colours), keys
            assert not current or any(
                current in s.text and (s.style.reverse or s.style.underline) for s in segments
            ), keys
