"""The table: its cursor, order and filters, on a log that the test writes."""

import json
import random
import re

import pytest
from msgspec import structs

from ktui.core.schedule import schedule_id
from ktui.core.statistics import SAME
from ktui.core.study import events as e
from ktui.core.study.actions import ExcludeRule
from ktui.ui.widgets.trial_table import row_index
from ktui.ui.widgets.trial_table.columns import varying_columns
from ktui.ui.widgets.trial_table.table import Table
from tests.ui import fixed_study
from tests.ui.driving import SMALL, using, viewing
from tests.ui.fixed_study import CONFIGS
from tests.ui.plain_study import SHAPE, add, listed, plain_study, result, short


async def test_the_cursor_stays_on_its_schedule_while_rows_move(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        await add(user, result(CONFIGS[6], 9.0))
        assert user.cursor == short(CONFIGS[6]), "untouched, it follows the best"
        await user.press("j", "j")
        await add(
            user, *(result(config, 1 + place / 100) for place, config in enumerate(CONFIGS[10:70]))
        )
        assert user.cursor == short(CONFIGS[1]) and user.rows[0] == short(CONFIGS[10]), (
            "and the leaders stay in view"
        )
        await user.press("p")
        await user.sees("Pinned")
        assert list(user.state.steering.pins.values()) == [CONFIGS[1]]
        await user.press("b")
        assert user.cursor == short(CONFIGS[10]) and user.rows[0] == short(CONFIGS[1])


async def test_a_pinned_row_moves_only_once_the_cursor_has_left_it(tmp_path):
    ids = [short(config) for config in CONFIGS[:6]]
    async with using(plain_study(tmp_path)) as user:
        await user.press("j", "j", "p")
        await user.sees("Pinned")
        assert user.rows == ids and user.cursor == ids[2]
        await user.press("j", "x")
        await user.sees("Excluded")
        assert list(user.state.steering.excluded.values()) == [CONFIGS[3]]
        assert user.rows == [ids[2], *ids[:2], *ids[3:]]
        await user.press("g", "p")
        await user.sees("Unpinned")
        await user.press("j")
        assert user.rows == ids and user.cursor == ids[0]


async def test_a_column_shows_once_it_varies_and_the_column_cursor_keeps_its_column(tmp_path):
    def trial(place, **metrics):
        return structs.replace(result(CONFIGS[place], 0.5 + place / 10), metrics=metrics)

    knobs = fixed_study.KNOBS | {"BK": [8]}
    trials = [trial(0, registers=32, spill_bytes=0), trial(1, registers=32, spill_bytes=8)]
    async with using(fixed_study.write(plain_study(tmp_path, 0, knobs=knobs), trials)) as user:
        headings = user.screen.splitlines()[4].split()
        assert "spill" in headings and not {"regs", "BK", "n"} & set(headings)
        assert "600.0 µs" in await user.press(*"l" * 6)
        assert "regs" in (await add(user, trial(2, registers=40))).splitlines()[4].split()
        assert user.app.view.table.column.name == "spill"
        await user.enter("/", "TN=4,8 BK=8 and time < 650us")
        assert [row.config for row in listed(user)] == [CONFIGS[1]]


async def test_a_key_hits_the_row_that_was_painted_not_a_newer_best(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        shown = user.cursor
        user.session._apply([result(CONFIGS[6], 1.0)])
        user.app.perform("copy_json")
        assert short(json.loads(user.app.clipboard)) == shown


async def test_keys_that_arrive_together_hit_the_same_row_across_a_change_of_page(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        await user.settle()
        shown = user.cursor
        user.app.call_later(user.session._apply, [result(CONFIGS[6], 1.0)])
        await user.press("2", "?", "q", "Y")
        assert short(json.loads(user.app.clipboard)) == shown


async def test_freezing_holds_the_rows_and_not_the_study(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        before = user.rows
        await user.press("f")
        screen = await add(user, result(CONFIGS[6], 1.0))
        assert user.rows == before and "FROZEN, 1 waiting" in screen and "7 tried" in screen
        await user.press("f")
        assert user.rows == [short(CONFIGS[6]), *before]


@pytest.mark.slow
async def test_every_column_sorts_both_ways(tmp_path):
    async with viewing(tmp_path / "study") as user:
        await user.press("h")
        every = {row.id for row in listed(user)}
        for column in varying_columns(user.session)[:-1]:
            directions = set()
            for _ in range(2):
                await user.press("s")
                assert column.name in (await user.settle()).splitlines()[4]
                pinned, *rows = listed(user)
                values = [value for row in rows if (value := column.value(row)) is not None]
                assert values in (sorted(values), sorted(values, reverse=True)), column.name
                assert {
                    row.id for row in (pinned, *rows)
                } == every and pinned.config == fixed_study.DEFAULT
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


async def test_a_re_time_s_verdict_is_still_there_after_attaching_again(tmp_path):
    ids, samples = [schedule_id(config) for config in CONFIGS[:2]], [10.0, 11.0, 12.0] * 4
    standings = [e.Standing(id, 11.0, 12.0, 10.0, 12.0, samples, SAME) for id in ids]
    async with using(
        fixed_study.write(plain_study(tmp_path), [e.Raced(SHAPE, "retime", standings)])
    ) as user:
        assert f"= {ids[1][:8]}" in user.screen and "tied within 0.1%" in await user.press("j")


async def test_only_the_rows_in_view_are_drawn_and_a_burst_is_sorted_in_without_a_rebuild(
    tmp_path, monkeypatch
):
    drawn, keyed = [], []
    draw_row, key_of = Table._row_line, row_index.RowIndex._key_of
    monkeypatch.setattr(
        Table, "_row_line", lambda *given: drawn.append(given[1]) or draw_row(*given)
    )
    monkeypatch.setattr(
        row_index.RowIndex, "_key_of", lambda *given: keyed.append(given[-1]) or key_of(*given)
    )
    async with using(plain_study(tmp_path, 400), SMALL) as user:
        await user.press("pagedown", "pagedown", "pagedown")
        drawn.clear(), keyed.clear()
        burst = [result(config, 1.0 + place) for place, config in enumerate(CONFIGS[400:420])]
        user.session._apply(burst)
        assert not drawn, "results are drawn with the next frame, not one by one"
        shown = user.rows
        assert [row.id[:8] for row in drawn] == shown and len(shown) < SMALL[1]
        assert sorted(row.id for row in keyed) == sorted(trial.id for trial in burst)


async def test_the_best_is_never_a_schedule_that_a_rule_excludes(tmp_path):
    async with using(plain_study(tmp_path, 400)) as user:
        user.session._apply([e.Steered(ExcludeRule("BM < 256"))])
        best = user.session.best
        assert best.config == CONFIGS[324] and user.session.runner_up.config == CONFIGS[325]
        user.session._apply(
            [
                result(CONFIGS[400], 2.0),
                result(CONFIGS[401], 1.0),
                result(CONFIGS[0] | {"TN": 3}, 0.5),
            ]
        )
        assert user.session.best.config == CONFIGS[401]


async def test_excluding_everything_keeps_the_columns_and_a_filter_on_them(tmp_path):
    async with viewing(tmp_path / "study") as user:
        await user.enter("/", "regs > 100 and not excluded or regs > 120")
        user.session._apply([e.Steered(ExcludeRule("BM > 0"))])
        screen = await user.settle()
        assert "no result is allowed" in screen and "filter regs > 100" in screen and user.rows


async def test_knobs_may_have_the_names_of_columns(tmp_path):
    knobs = {name: [1, 2] for name in ("ratio", "time", "id")}
    configs = [dict.fromkeys(knobs, value) for value in (2, 1)]
    async with using(plain_study(tmp_path, 0, knobs=knobs, default=None)) as user:
        await add(user, result(configs[0], 1.0), result(configs[1], 2.0))
        screen = await user.press("c")
        assert re.search(r"#time +1.000 ms +2.000 ms", screen) and re.search(
            r"│ ratio +2 +1 ", screen
        )
        await user.press("escape", "l", "l", "l", "s")
        assert [row.config for row in listed(user)] == configs[::-1]


async def test_an_export_or_analysis_in_a_thread_does_not_see_later_events(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        id = user.session.best.id
        snapshot = user.session.analyses.snapshot()
        await add(
            user,
            e.Sampled(SHAPE, {id: [1.0] * 9}, "retime"),
            e.Rejected(id, SHAPE, "wrong", "differs"),
        )
        best = snapshot.best(SHAPE)
        assert (best.id, best.median_ms, best.samples_ms) == (
            id,
            10.0,
            [10.0] * 5,
        ) and user.session.best.id != id


async def test_an_open_comparison_follows_new_samples(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        await user.settle()
        assert "1.100x its time" in await user.press("j", "c")
        assert "1.100x its time" not in await add(
            user, e.Sampled(SHAPE, {user.session.best.id: [5.0] * 50}, "retime")
        )
        assert user.app.dialog
