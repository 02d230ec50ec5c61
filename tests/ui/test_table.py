"""The table and the views that need no engine, on a log that the test writes."""

import json
import random
import re

import pytest
from rich.cells import cell_len
from textual.events import Paste

from ktui.core import events as e
from ktui.core.actions import ExcludeRule
from ktui.core.schedule import defines, schedule_id
from ktui.core.statistics import SAME
from ktui.core.study import StudyState
from ktui.ui import ordering
from ktui.ui.columns import columns
from ktui.ui.commands import COMMANDS
from ktui.ui.pages.table import Table
from tests.ui import fixed_study
from tests.ui.driving import LARGE, SMALL, using, viewing
from tests.ui.fixed_study import CONFIGS, SHAPES
from tests.ui.plain_study import SHAPE, add, listed, plain_study, result, short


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
        for size in (SMALL, (200, 60), (40, 10), (111, 29), (20, 5)):
            await user.pilot.resize_terminal(*size)
            for key in rng.choices([key for key in keys if key != ":"] + ["escape", "enter"] * 5, k=120):
                screen = await user.press(key)
                assert screen.isascii() and len(screen.splitlines()) == size[1]
            await user.settle()


async def test_only_the_rows_in_view_are_drawn_and_a_burst_is_sorted_in_without_a_rebuild(tmp_path, monkeypatch):
    drawn, keyed = [], []
    draw_row, key_of = Table._draw_row, ordering.Ordering._key_of
    monkeypatch.setattr(Table, "_draw_row", lambda *given: drawn.append(given[2]) or draw_row(*given))
    monkeypatch.setattr(ordering.Ordering, "_key_of", lambda *given: keyed.append(given[-1]) or key_of(*given))
    async with using(plain_study(tmp_path, 400), SMALL) as user:
        await user.press("pagedown", "pagedown", "pagedown")
        drawn.clear(), keyed.clear()
        burst = [result(config, 1.0 + place) for place, config in enumerate(CONFIGS[400:420])]
        user.session._apply(burst)
        assert not drawn, "results are drawn with the next frame, not one by one"
        shown = user.rows
        assert [row.id[:8] for row in drawn] == shown and len(shown) < SMALL[1]
        assert sorted(row.id for row in keyed) == sorted(trial.id for trial in burst)


async def test_a_rule_that_excludes_nearly_all_is_worked_through_between_keys(tmp_path, monkeypatch):
    monkeypatch.setattr("ktui.ui.session.VETTED_AT_ONCE", 20)
    async with using(plain_study(tmp_path, 400)) as user:
        vetted, is_excluded = [], StudyState.is_excluded
        monkeypatch.setattr(StudyState, "is_excluded", lambda *given: vetted.append(given) or is_excluded(*given))
        user.session._apply([e.Steered(ExcludeRule("BM < 256"))])
        assert len(vetted) <= 40 and user.session.best is None
        best = await user.until(lambda: user.session.best)
        assert best.config == CONFIGS[324] and user.session.runner_up.config == CONFIGS[325]


async def test_excluding_everything_keeps_the_columns_and_a_filter_on_them(tmp_path):
    async with viewing(tmp_path / "study") as user:
        await user.enter("/", "regs > 100 and not excluded or regs > 120")
        user.session._apply([e.Steered(ExcludeRule("BM > 0"))])
        screen = await user.settle()
        assert "no result is allowed" in screen and "filter regs > 100" in screen and user.rows


async def test_the_status_line_names_the_latest_best(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        assert f"New best {short(CONFIGS[6])}, 25.0% faster" in await add(user, result(CONFIGS[6], 8.0))
        screen = await add(user, result(CONFIGS[7], 2.0), result(CONFIGS[8], 7.0))
        assert f"New best {short(CONFIGS[7])}, 4.00x faster" in screen


async def test_knobs_may_have_the_names_of_columns(tmp_path):
    knobs = {name: [1, 2] for name in ("ratio", "ms", "id")}
    configs = [dict.fromkeys(knobs, value) for value in (2, 1)]
    async with using(plain_study(tmp_path, 0, knobs=knobs, default=None)) as user:
        await add(user, result(configs[0], 1.0), result(configs[1], 2.0))
        screen = await user.press("c")
        assert re.search(r"#ms +1.000 +2.000", screen) and re.search(r"│ ratio +2 +1 ", screen)
        await user.press("escape", "l", "l", "l", "s")
        assert [row.config for row in listed(user)] == configs[::-1]


async def test_long_figures_and_wide_values_stay_apart_and_whole(tmp_path):
    knobs = {"A": ["漢字漢字", "cafe\u0301", "x", "y"], "B": list(range(9))}
    configs = [{"A": a, "B": b} for b in knobs["B"] for a in knobs["A"]]
    trials = [result(config, 0.006 + place / 1e5) for place, config in enumerate(configs[:8])]
    trials += [e.Trial(schedule_id(config), SHAPE, config, "crash", reason="no") for config in configs[8:]]
    standings = [e.Standing(t.id, *t.samples_ms[:4], t.samples_ms, SAME) for t in trials[:8]]
    async with using(plain_study(tmp_path, 0, knobs=knobs, default=None), SMALL) as user:
        await add(user, *trials, e.Raced(SHAPE, "final", standings))
        screen = await user.press("2")
        assert "0.006000-0.006000 winner" in screen and f"{trials[7].id[:8]} 0.006070-0.006070 tied" in screen
        lines = (await user.press("1", *["space"] * 4, "c")).splitlines()
        times, values = (next(line for line in lines if f"│ {name} " in line) for name in ("95% CI to", "A"))
        assert "0.006000     0.006010     0.006020     0.006030" in times and "cafe\u0301" in values
        assert cell_len(values[: values.index("y")]) == times.index("0.006030") + 7
        await user.press("escape", "5")
        await user.sees("B down, A across")
        await user.press("j")
        screen = await user.settle()
        assert "A down, B across" in screen and "failed" in screen and "failedfailed" not in screen


async def test_a_small_window_shows_the_table_and_a_tiny_one_takes_no_keys(tmp_path):
    async with using(plain_study(tmp_path), (40, 10)) as user:
        assert user.rows[0] == short(CONFIGS[0]) and " 8 Advice" in await user.press("8")
        await user.press("1")
        await user.pilot.resize_terminal(30, 8)
        await user.sees("40 by 10")
        await user.press("x")
        await user.settle()
        assert not user.state.actions


async def test_a_copy_is_shown_and_kept_in_a_file_since_a_terminal_may_ignore_it(tmp_path, home):
    log = "error: \x1b[201~rm\x07"
    failed = e.Trial(schedule_id(CONFIGS[9]), SHAPE, CONFIGS[9], "compile_error", reason="no", log=log)
    async with using(fixed_study.write(plain_study(tmp_path), [failed]), (200, 36)) as user:
        await user.press("y")
        assert "#define BM 32" in await user.sees("copied.txt")
        assert (home / "copied.txt").read_text() == user.app.clipboard == defines(CONFIGS[0])
        await user.press("escape", "G", "2", "enter", "y")
        assert user.app.clipboard.endswith("error: rm?")
        await user.press("escape", "e")
        await user.sees("Exported the winners to study.winners.json")
        assert json.loads((tmp_path / "study.winners.json").read_text())["winners"][0]["config"] == CONFIGS[0]


async def test_failures_take_a_line_a_cause_and_their_logs_show_only_on_demand(tmp_path):
    async with viewing(tmp_path / "study") as user:
        assert user.screen.count("static assertion failed") == 1 and "static_assert(" not in user.screen
        assert re.search(r"24 compile .* all have TN == 16", user.screen) and "121 ok, 32 failed" in user.screen
        assert "static_assert(TN <= 8)" in await user.press("3")


async def test_each_worker_and_a_compile_that_drags_on_show_their_age(tmp_path):
    async with viewing(tmp_path / "study") as user:
        user.app.now = lambda: fixed_study.NOW + 70
        assert "2 compiling for 01:11" in user.screen
        screen = await user.press("8")
        assert re.search(r"cuda:0 +timing +\w{8} 01:12", screen) and re.search(r"compiling +\w{8} 01:11", screen)
