"""The pages, dialogs and messages that need no engine, on a log that the test writes."""

import json
import random
import re

import pytest
from rich.cells import cell_len
from textual.events import MouseScrollDown, Paste

from ktui.analysis.profiling.profile import load_profiles
from ktui.cli._summary import summary
from ktui.core.problem.kernel import Cuda
from ktui.core.problem.program import Program
from ktui.core.schedule import defines, schedule_id
from ktui.core.statistics import SAME
from ktui.core.study import events as e
from ktui.core.study.wording import TIE_RULE
from ktui.formats.export import FORMATS
from ktui.reports.study_data import build_report
from ktui.ui.keymap import COMMANDS
from ktui.ui.shell import WorkerGroup
from tests.ui import fixed_study
from tests.ui.driving import LARGE, SMALL, using, viewing
from tests.ui.fixed_study import CONFIGS, SHAPES
from tests.ui.plain_study import SHAPE, add, listed, plain_study, result, short


async def test_copying_and_comparing(tmp_path):
    async with viewing(tmp_path / "study", finished=True) as user:
        best = user.session.best
        assert "#define BM 128" in await user.press("y") and user.app.clipboard == defines(
            best.config
        )
        screen = await user.press("escape", "j", "c")
        assert "is TIED with" in screen and "within 0.5%" in screen and TIE_RULE in screen
        assert "tied with 1 other within 0.5%" in summary(user.state, tmp_path)
        await user.press("escape", "j", "space", "b", "space", "Y")
        assert len(json.loads(user.app.clipboard)) == 2
        assert f"{best.id[:8]} is FASTER than" in await user.press("escape", "c")
        assert "that passed" in await user.press("escape", "escape", "G", "c")
        assert "SLOWER" in await user.press("g", "c")


async def test_the_status_line_says_what_its_key_will_do(tmp_path):
    folder = plain_study(tmp_path, 0)
    failures = [
        e.Trial(schedule_id(c), SHAPE, c, "crash", reason="no")
        for c in CONFIGS[3:80]
        if c["TN"] == 16
    ]
    passes = [result(c, 10.0) for c in CONFIGS[:24] if c["TN"] != 16]
    async with using(fixed_study.write(folder, passes + failures)) as user:
        await user.sees("53% of trials fail.  a exclude TN == 16")
        await user.press("a")
        await user.sees("excluded TN == 16")
        assert user.state.steering.rules == ["TN == 16"]


async def test_every_page_and_the_report_give_one_cost_for_a_knob_value(tmp_path):
    async with viewing(tmp_path / "study", (160, 45), finished=True) as user:
        trials = user.state.revision.ranking(SHAPE)
        fastest = next(trial for trial in trials if trial.config["BN"] == 64)
        cost = f"{user.session.ratio(fastest):.2f}x"
        assert re.search(rf"{fastest.id[:8]} +[\d.]+ ms +{cost}", user.screen)
        await user.press("5")
        assert re.search(rf"BN .* 64  {cost}", await user.settle())
        await user.press("8")
        assert f"BN=64, {fastest.id[:8]}, takes {cost}" in await user.settle()
        effects = build_report(user.state, "study")["shapes"][0]["knob_effects"]
        [values] = [effect["values"] for effect in effects if effect["knob"] == "BN"]
        assert f"{values[1]['ratio']:.2f}x" == cost


async def test_a_printed_value_is_a_rule_and_the_palette_widens(tmp_path):
    async with using(plain_study(tmp_path), SMALL) as user:
        await user.enter("X", "TM=2 TN=16")
        await user.until(lambda: user.state.steering.rules)
        assert user.state.steering.rules == ["TM == 2 and TN == 16"]
        assert "Widen a knob" in await user.enter(":", "widen")
        assert "Will add 48, 512 to BM." in await user.press(*"BM=48,512")


async def test_the_export_dialog_describes_the_formats_that_apply(tmp_path):
    folder = plain_study(tmp_path, program=Program([Cuda("k.cu", "k")]))
    async with using(folder, SMALL) as user:
        screen = await user.press("E")
        assert FORMATS["header"].description in screen and "triton" not in screen


async def test_a_patch_is_exported_with_its_cautions_and_never_over_the_source(tmp_path):
    source = tmp_path / "k.cu"
    text = "#define BK 4\n__global__ void k(float* y) { y[BK] = 1; }\n"
    source.write_text(text)
    launch = Cuda(str(source), "k", block="BK", overrides=["BK"])
    program = Program([launch], {str(source): text})
    async with using(plain_study(tmp_path, program=program, path=str(tmp_path / "k.py"))) as user:
        await user.press("E", "down", "enter", *"k.cu", "enter")
        await user.sees("k.cu is one of the files that were tuned")
        await user.press(*".patch", "enter")
        await user.sees("Before you use k.cu.patch")
        assert "Launch k with block (8)" in user.screen
    assert source.read_text() == text
    assert "\n+#define BK 8\n" in (tmp_path / "k.cu.patch").read_text()


async def test_too_few_samples_are_unclear(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        await add(user, e.Trial(schedule_id(CONFIGS[9]), SHAPE, CONFIGS[9], samples_ms=[10.5]))
        assert "is UNCLEAR against" in await user.press("j", "c")


async def test_moving_between_rows_pages_and_shapes(tmp_path):
    async with viewing(tmp_path / "study") as user:
        assert "131 of 131" in await user.press("G")
        assert "131 of 131" not in await user.press("pageup") and " 1 of 131" in await user.press(
            "g"
        )
        await user.press("pagedown", "pagedown", "pageup", "pageup")
        assert " 1 of 131" in user.screen
        assert "[2/3] M=64" in await user.press("]") and listed(user)[1].shape == SHAPES[1].key
        assert "[3/3]" in await user.press("[", "[")
        assert "Samples" in await user.press("tab") and "Workers" in await user.press(
            "shift+tab", "shift+tab"
        )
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
        wheel = MouseScrollDown(None, 10, 8, 0, 1, 0, False, False, False)
        user.app.post_message(wheel)
        await user.until(lambda: user.cursor == user.rows[6])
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
        ("X", "TN => 16", "Did you mean >=?"),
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
        assert user.app.dialog and not user.app.is_working("engine") and not user.state.actions


async def test_users_text_is_shown_as_text(tmp_path):
    nasty = "[red]a\x1b[31mb\x1b]0;c\x07漢"
    config = {"K": nasty}
    failed = e.Trial(
        schedule_id(config),
        SHAPE,
        config,
        "compile_error",
        reason=nasty,
        log=f"{nasty}\r\n\tnext\x9b2J",
    )
    async with using(
        plain_study(tmp_path, 0, name=nasty, knobs={"K": [nasty, "b"]}, default=None)
    ) as user:
        await add(user, failed, e.Noted(nasty))
        for keys in ("1", "2", "3", "8", "1n", ["escape", "3", "enter"]):
            await user.press(*keys)
            screen = await user.settle()
            assert "[red]ab" in screen and screen.replace("\n", "").isprintable()
            assert max(map(cell_len, screen.splitlines())) == LARGE[0]


@pytest.mark.parametrize(
    ("verified", "warning"), [("none", "UNVERIFIED"), ("default", "NO REFERENCE")]
)
async def test_weak_verification_is_a_warning_on_every_page(tmp_path, verified, warning):
    async with using(plain_study(tmp_path, verified=verified), SMALL) as user:
        assert f"ms synthetic  {warning}" in user.screen


@pytest.mark.parametrize("trials", [0, 1, None])
@pytest.mark.slow
async def test_any_keys_at_any_size_keep_the_app_alive(tmp_path, trials):
    """Steering is left out: this study's problem does not exist."""
    rng, silent = (
        random.Random(trials),
        ("quit", "home", "export", "export_as", "listings", "profile", "priors", "palette"),
    )
    keys = [
        key
        for name, command in COMMANDS.items()
        if name not in silent
        for key in command.keys.split()[:1]
    ]
    folder = (
        fixed_study.write(tmp_path / "s", fixed_study.events(True))
        if trials is None
        else plain_study(tmp_path, trials)
    )
    async with using(folder, ascii=True) as user:
        start_worker = user.session.shell.start_worker

        def start_unless_for_the_engine(group, *work, **keywords):
            if group != WorkerGroup.ENGINE:
                start_worker(group, *work, **keywords)

        user.session.shell.start_worker = start_unless_for_the_engine
        for size in (SMALL, (200, 60), (40, 10), (111, 29), (20, 5)):
            await user.pilot.resize_terminal(*size)
            for _ in range(12):
                screen = await user.press(*rng.choices(keys + ["escape", "enter"] * 5, k=4))
                assert screen.isascii() and len(screen.splitlines()) == size[1]
            await user.settle()


async def test_the_status_line_names_the_latest_best(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        assert f"New best {short(CONFIGS[6])}, 25.0% faster" in await add(
            user, result(CONFIGS[6], 8.0)
        )
        screen = await add(user, result(CONFIGS[7], 2.0), result(CONFIGS[8], 7.0))
        assert f"New best {short(CONFIGS[7])}, 4.00x faster" in screen


async def test_long_figures_and_wide_values_stay_apart_and_whole(tmp_path):
    knobs = {"A": ["漢字漢字", "cafe\u0301", "x", "y"], "B": list(range(9))}
    configs = [{"A": a, "B": b} for b in knobs["B"] for a in knobs["A"]]
    trials = [result(config, 0.006 + place / 1e5) for place, config in enumerate(configs[:8])]
    trials += [
        e.Trial(schedule_id(config), SHAPE, config, "crash", reason="no") for config in configs[8:]
    ]
    standings = [e.Standing(t.id, *t.samples_ms[:4], t.samples_ms, SAME) for t in trials[:8]]
    async with using(plain_study(tmp_path, 0, knobs=knobs, default=None), SMALL) as user:
        await add(user, *trials, e.Raced(SHAPE, "final", standings))
        screen = await user.press("2")
        assert re.search(rf"{trials[0].id[:8]} +1.000x +winner", screen)
        assert re.search(rf"{trials[7].id[:8]} +1.000x +tied within 0.1%", screen)
        lines = (await user.press("1", *["space"] * 4, "c")).splitlines()
        times, values = (
            next(line for line in lines if f"│ {name} " in line) for name in ("95% to", "A")
        )
        assert "6.000 µs     6.010 µs     6.020 µs     6.030 µs" in times and "cafe\u0301" in values
        assert cell_len(values[: values.index("y")]) == times.index("6.030 µs") + 7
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
    failed = e.Trial(
        schedule_id(CONFIGS[9]), SHAPE, CONFIGS[9], "compile_error", reason="no", log=log
    )
    async with using(fixed_study.write(plain_study(tmp_path), [failed]), (200, 36)) as user:
        await user.press("y")
        assert "#define BM 32" in await user.sees("copied.txt")
        assert (home / "copied.txt").read_text() == user.app.clipboard == defines(CONFIGS[0])
        await user.press("escape", "G", "2", "enter", "y")
        assert user.app.clipboard.endswith("error: rm?")
        await user.press("escape", "e")
        await user.sees("Exported the winners to study.winners.json")
        assert (
            json.loads((tmp_path / "study.winners.json").read_text())["winners"][0]["config"]
            == CONFIGS[0]
        )


async def test_failures_take_a_line_a_cause_and_their_logs_show_only_on_demand(tmp_path):
    async with viewing(tmp_path / "study") as user:
        assert (
            user.screen.count("static assertion failed") == 1
            and "static_assert(" not in user.screen
        )
        assert (
            re.search(r"24 compile .* all have TN == 16", user.screen)
            and "121 ok, 32 failed" in user.screen
        )
        assert "static_assert(TN <= 8)" in await user.press("3")


async def test_each_worker_and_a_compile_that_drags_on_show_their_age(tmp_path):
    async with viewing(tmp_path / "study") as user:
        user.app.now = lambda: fixed_study.NOW + 70
        assert "2 compiling for 01:11" in user.screen
        screen = await user.press("8")
        assert re.search(r"cuda:0 +timing +\w{8} 01:12", screen) and re.search(
            r"compiling +\w{8} 01:11", screen
        )


async def test_a_long_message_is_shown_whole(tmp_path):
    async with using(plain_study(tmp_path), SMALL) as user:
        assert "the remedy" in await add(
            user, e.Noted("A cause that goes on " * 5 + "and then the remedy.")
        )


async def test_adding_time_says_that_it_replaces_a_limit_on_trials(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        assert "Will add 100 trials." in await user.press("+")
        assert "Will add 05:00, in place of the trial limit." in await user.press("5", "m")


async def test_the_profile_key_profiles_each_marked_row_and_keeps_the_outcome(
    tmp_path, monkeypatch
):
    """Counters need a GPU, so a script stands in for Nsight Compute, and finds no kernel."""
    (ncu := tmp_path / "ncu").write_text(
        "#!/bin/sh\necho '==WARNING== No kernels were profiled.'\n"
    )
    ncu.chmod(0o755)
    monkeypatch.setenv("KTUI_NCU", str(ncu))
    folder = plain_study(tmp_path, path="/problem.py", program=Program([Cuda("k.cu", "k")]))
    async with using(folder) as user:
        await user.press("space", "space", "N", "enter")
        await user.sees(f" {short(CONFIGS[0])}  {short(CONFIGS[1])} ")
        assert sorted((p.id, p.status) for p in load_profiles(folder)) == sorted(
            (schedule_id(config), "no_profile_data") for config in CONFIGS[:2]
        )
