"""The table and the views that need no engine, on a log that the test writes."""

import json
import random

import pytest
from rich.cells import cell_len
from textual.events import Paste

from ktui.core import events as e
from ktui.core.schedule import defines, schedule_id
from ktui.core.settings import Settings
from ktui.core.statistics import SAME
from ktui.ui import ordering
from ktui.ui.columns import columns
from ktui.ui.commands import COMMANDS
from tests.ui import fixed_study
from tests.ui.driving import LARGE, SMALL, using, viewing
from tests.ui.fixed_study import CONFIGS, SHAPES

SHAPE = SHAPES[0].key


def result(config, ms):
    return e.Trial(schedule_id(config), SHAPE, config, samples_ms=[ms] * 5)


async def add(user, *events):
    position = user.state.position + len(events)
    fixed_study.write(user.session.study.folder, events)
    await user.until(lambda: user.state.position == position)
    return await user.settle()


def plain_study(folder, count=6, **changes):
    trials = [result(config, 10.0 + place) for place, config in enumerate(CONFIGS[:count])]
    return fixed_study.write(folder / "study", [e.Started(Settings()), fixed_study.opened(**changes), *trials])


def listed(user):
    rows = user.app.view.table.rows
    return [rows[index] for index in range(len(rows))]


def short(config):
    return schedule_id(config)[:8]


async def test_the_cursor_stays_on_its_schedule_while_rows_move(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        await add(user, result(CONFIGS[6], 9.0))
        assert user.cursor == short(CONFIGS[6]), "untouched, it follows the best"
        await user.press("j", "j")
        await add(user, *(result(config, 1 + place / 100) for place, config in enumerate(CONFIGS[10:70])))
        assert user.cursor == short(CONFIGS[1]) and user.rows[0] == short(CONFIGS[10]), "and the leaders stay in view"
        await user.press("p")
        await user.sees("Pinned")
        assert list(user.state.steering.pins.values()) == [CONFIGS[1]] and user.cursor == user.rows[0]
        await user.press("b")
        assert user.cursor == short(CONFIGS[10])


async def test_a_key_hits_the_row_that_was_painted_not_a_newer_best(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        shown = user.cursor
        user.session._apply([result(CONFIGS[6], 1.0)])
        user.app.perform("copy_json")
        assert short(json.loads(user.app.clipboard)) == shown


async def test_freezing_holds_the_rows_and_not_the_study(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        before = user.rows
        await user.press("f")
        screen = await add(user, result(CONFIGS[6], 1.0))
        assert user.rows == before and "FROZEN, 1 waiting" in screen and "7 tried" in screen
        await user.press("f")
        assert user.rows == [short(CONFIGS[6]), *before]


@pytest.mark.parametrize("at_once", [10_000, 7], ids=["at once", "in a thread"])
async def test_every_column_sorts_both_ways(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(ordering, "AT_ONCE", at_once)
    async with viewing(tmp_path / "study") as user:
        await user.press("h")
        every = {row.id for row in listed(user)}
        for column in columns(user.session)[:-1]:
            directions = set()
            for _ in range(2):
                await user.press("s")
                assert column.name in (await user.settle()).splitlines()[4]
                pinned, *rows = listed(user)
                values = [value for row in rows if (value := column.value(row)) is not None]
                assert values in (sorted(values), sorted(values, reverse=True)), column.name
                assert {row.id for row in (pinned, *rows)} == every and pinned.config == fixed_study.DEFAULT
                directions.add(values[0] < values[-1])
            assert len(directions) == 2 or column.name == "n"
            await user.press("l")


async def test_the_order_kept_up_event_by_event_is_that_of_a_fresh_sort(tmp_path):
    rng = random.Random(3)
    async with using(plain_study(tmp_path, 40)) as user:
        await user.enter("/", "ms < 30 or status != 'ok'")
        for config in CONFIGS[40:100]:
            retimed, rejected = map(schedule_id, rng.sample(CONFIGS[:40], 2))
            samples = e.Sampled(SHAPE, {retimed: [rng.uniform(1, 50)] * 9}, "retime")
            rejection = [e.Rejected(rejected, SHAPE, "wrong", "off")] * (rng.random() < 0.1)
            user.session._apply([result(config, rng.uniform(1, 50)), samples, *rejection])
            user.app.paint()
        expected = sorted(c for c in user.state.revision.trials if c.median_ms < 30)
        assert listed(user) == expected


async def test_filters(tmp_path):
    async with viewing(tmp_path / "study") as user:
        tried = list(user.state.revision.by_shape[SHAPE].values())
        await user.enter("/", "TM == 8 and regs > 100")
        assert set(listed(user)) == {
            c for c in tried if c.config["TM"] == 8 and c.trial.metrics.get("registers", 0) > 100
        }
        await user.press("/", "ctrl+u", *"status == 'pruned'", "enter", "g")
        assert "needs 112 KiB" in await user.press("2")
        assert "Did you mean ratio?" in await user.press("/", "ctrl+u", *"ratoi < 2", "enter")
        assert "No row matches" in await user.press("ctrl+u", *"BM > 999", "enter")
        await user.press("escape")
        await user.enter("/", tried[5].id[:6])
        assert listed(user) == [tried[5]]


async def test_copying_and_comparing(tmp_path):
    async with viewing(tmp_path / "study", finished=True) as user:
        best = user.session.best
        assert "#define BM 128" in await user.press("y") and user.app.clipboard == defines(best.config)
        assert "is TIED with" in await user.press("escape", "j", "c")
        await user.press("escape", "j", "space", "b", "space", "Y")
        assert len(json.loads(user.app.clipboard)) == 2
        assert f"{best.id[:8]} is FASTER than" in await user.press("escape", "c")
        assert "that passed" in await user.press("escape", "escape", "G", "c")
        assert "SLOWER" in await user.press("g", "c")


async def test_a_re_time_s_verdict_is_still_there_after_attaching_again(tmp_path):
    ids, samples = [schedule_id(config) for config in CONFIGS[:2]], [10.0, 11.0, 12.0] * 4
    standings = [e.Standing(id, 11.0, 12.0, 10.0, 12.0, samples, SAME) for id in ids]
    async with using(fixed_study.write(plain_study(tmp_path), [e.Raced(SHAPE, "retime", standings)])) as user:
        assert f"= {ids[1][:8]}" in user.screen and "tied (raced)" in await user.press("j")


async def test_the_status_line_says_what_its_key_will_do(tmp_path):
    folder = plain_study(tmp_path, 0)
    failures = [e.Trial(schedule_id(c), SHAPE, c, "crash", reason="no") for c in CONFIGS[3:80] if c["TN"] == 16]
    passes = [result(c, 10.0) for c in CONFIGS[:24] if c["TN"] != 16]
    async with using(fixed_study.write(folder, passes + failures)) as user:
        await user.sees("a exclude TN == 16: ")
        await user.press("a")
        await user.sees("excluded TN == 16")
        assert user.state.steering.rules == ["TN == 16"]


async def test_too_few_samples_are_unclear(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        await add(user, e.Trial(schedule_id(CONFIGS[9]), SHAPE, CONFIGS[9], samples_ms=[10.5]))
        assert "is UNCLEAR against" in await user.press("j", "c")


async def test_moving_between_rows_pages_and_shapes(tmp_path):
    async with viewing(tmp_path / "study") as user:
        assert "131 of 131" in await user.press("G")
        assert "131 of 131" not in await user.press("pageup") and " 1 of 131" in await user.press("g")
        await user.press("pagedown", "pagedown", "pageup", "pageup")
        assert " 1 of 131" in user.screen
        assert "[2/3] M=64" in await user.press("]") and listed(user)[1].shape == SHAPES[1].key
        assert "[3/3]" in await user.press("[", "[")
        assert "Samples" in await user.press("tab") and "Workers" in await user.press("shift+tab", "shift+tab")
        await user.press("6")
        await user.sees("Best for all")
        await user.press("k", "l")
        chosen = user.app.view.page.chosen()[0].id[:8]
        assert "[2/3]" in await user.press("enter") and user.cursor == chosen
        await user.press("[", "5")
        await user.sees("TM down")
        assert "No schedule is selected" in await user.press("x")
        assert "BM down, BN across" in await user.press("j", "l")


async def test_the_mouse(tmp_path):
    async with viewing(tmp_path / "study") as user:
        third = user.rows[3]
        await user.click(f" {third} ")
        assert user.cursor == third
        assert "BK▲" in await user.click("BK")
        assert "static_assert(TN <= 8)" in await user.click("3 Failures")
        assert "Keys" in await user.click("? help")
        assert "Keys" not in await user.click(" ktui ")


async def test_the_palette_finds_commands_and_typing_ahead_triggers_none(tmp_path):
    async with viewing(tmp_path / "study") as user:
        position = user.state.position
        await user.press(":", *"export the", "escape", "/", *"pinned or excluded", "enter")
        assert len(listed(user)) == 2
        await user.enter(":", "history")
        await user.sees("Revisions")
        user.app.post_message(Paste("pxq"))
        await user.press("1")
        await user.settle()
        assert user.state.position == position and user.app.dialog is None


@pytest.mark.parametrize(
    ("key", "typed", "complaint"),
    [
        ("X", "TN = 16", "TN = 16"),
        ("X", "TX == 16", "unknown name TX"),
        ("X", "TN", "not a condition"),
        ("H", "TM=5", "TM"),
        ("H", "QQ=4", "no knob QQ"),
        ("+", "soon", "Cannot read 'soon'"),
        ("+", "0", "positive"),
    ],
)
async def test_bad_input_keeps_the_dialog_open(tmp_path, key, typed, complaint):
    async with using(plain_study(tmp_path)) as user:
        assert complaint in await user.enter(key, typed)
        assert user.app.dialog and user.app.lanes.is_idle("engine") and not user.state.actions


async def test_users_text_is_shown_as_text(tmp_path):
    nasty = "[red]a\x1b[31mb\x1b]0;c\x07漢"
    config = {"K": nasty}
    failed = e.Trial(schedule_id(config), SHAPE, config, "compile_error", reason=nasty, log=f"{nasty}\r\n\tnext\x9b2J")
    async with using(plain_study(tmp_path, 0, name=nasty, knobs={"K": [nasty, "b"]}, default=None)) as user:
        await add(user, failed, e.Noted(nasty))
        for keys in ("1", "2", "3", "8", "1n", ["escape", "3", "enter"]):
            await user.press(*keys)
            screen = await user.settle()
            assert "[red]ab" in screen and screen.replace("\n", "").isprintable()
            assert max(map(cell_len, screen.splitlines())) == LARGE[0]


@pytest.mark.parametrize(("verified", "warning"), [("none", "UNVERIFIED"), ("default", "NO REFERENCE")])
async def test_weak_verification_is_a_warning_on_every_page(tmp_path, verified, warning):
    async with using(plain_study(tmp_path, verified=verified), SMALL) as user:
        assert f"ms synthetic  {warning}" in user.screen


@pytest.mark.parametrize("trials", [0, 1, None])
async def test_any_keys_at_any_size_keep_the_app_alive(tmp_path, trials):
    """Steering is left out: this study's problem does not exist."""
    rng, silent = random.Random(trials), ("quit", "home", "export", "export_as", "listings", "profile", "priors")
    keys = [key for name, command in COMMANDS.items() if name not in silent for key in command.keys.split()[:1]]
    folder = (
        fixed_study.write(tmp_path / "s", fixed_study.events(True)) if trials is None else plain_study(tmp_path, trials)
    )
    async with using(folder, ascii=True) as user:
        user.session.request = lambda *_: None
        for size in (SMALL, (200, 60), (60, 16), (111, 29), (20, 5)):
            await user.pilot.resize_terminal(*size)
            for key in rng.choices([key for key in keys if key != ":"] + ["escape", "enter"] * 5, k=120):
                screen = await user.press(key)
                assert screen.isascii() and len(screen.splitlines()) == size[1]
            await user.settle()
