"""Each key against a real engine that tunes a real C kernel.

What is checked is read back from the study's log.
"""

import asyncio
import json
import os
import signal

import pytest

import ktui
from ktui.client.spawn import plan_launch
from ktui.client.study import Study
from ktui.core.errors import InputError
from ktui.core.schedule import schedule_id
from ktui.core.study.events import Pruned, Steered, Trial
from ktui.storage.event_log import read_events
from ktui.ui.app import Ktui
from ktui.ui.model.loader import Opening
from tests.toy import ENDLESS, edit, write_toy
from tests.ui.driving import WAIT_FOR_GO, User, using

QUICK = {"strategy": "random", "samples": 3, "final_samples": 9, "finalists": 2}


def launch(folder, trials=5000, **terms):
    return plan_launch(write_toy(folder, **terms), folder / "study", trials=trials, **QUICK)


def stored(user):
    return Study(user.session.study.folder).state


async def trials(user, count):
    await user.until(lambda: user.state.revision.trial_count >= count)


async def next_trials(user, count=6):
    """Those that follow the latest steering, less the one that may have been on the device."""

    def since():
        log = list(read_events(user.session.study.folder))
        last = max(at for at, event in enumerate(log) if isinstance(event, Steered))
        found = [event.config for event in log[last:] if isinstance(event, Trial | Pruned)][1:]
        return len(found) >= count and found

    return await user.until(since)


async def pause(user):
    await user.press("P")
    await user.until(lambda: user.session.phase == "paused" and not user.session.jobs)
    await user.settle()


@pytest.mark.slow
async def test_pin_exclude_retime_and_export_mid_search(tmp_path):
    async with using(launch(tmp_path, **ENDLESS)) as user:
        await trials(user, 8)
        await user.press("f", "G")
        pinned = user.cursor
        await user.press("p", "k")
        excluded = user.cursor
        await user.press("x", "k", "k")
        retimed = user.rows[user.rows.index(user.cursor) :][:2]
        await user.press("space", "space", "r", "escape", "f")
        await user.sees("Re-timed against")
        await user.press("e")
        await user.sees("Exported the winners to study.winners.json")
        assert user.session.study.engine and user.rows[0] == pinned and f"* {pinned}" in user.screen
        document = json.loads((tmp_path / "study.winners.json").read_text())
        assert [pin["id"][:8] for pin in document["pins"]] == [pinned]
        assert [row["id"][:8] for row in document["excluded"]] == [excluded]
        assert set(retimed) <= {id[:8] for id in document["retimed"]}
        assert all(
            len(c.samples_ms) > 3 for c in stored(user).revision.trials if c.id[:8] in retimed
        )

        await user.press("g", "p")
        await user.sees(f"Unpinned {pinned}")
        assert not stored(user).steering.pins
        await user.press("u")
        await user.sees(f"Undone: unpin {pinned}")
        assert [id[:8] for id in stored(user).steering.pins] == [pinned]
        await user.press("E")
        await user.click("csv")
        await user.press(*"all.csv", "enter")
        await user.sees("Exported csv to all.csv")
        assert pinned in (tmp_path / "all.csv").read_text()


@pytest.mark.slow
async def test_rules_holds_tries_and_strategy_govern_the_next_trials(tmp_path):
    async with using(launch(tmp_path, **ENDLESS)) as user:
        await trials(user, 4)
        await pause(user)
        tried = [c.config for c in stored(user).revision.trials]
        matches = sum(config["US"] >= 400 for config in tried)
        assert f"Matches {matches} of {len(tried)} tried" in await user.press("X", *"US >= 400")
        await user.press("enter")
        await user.sees("excluded US >= 400")
        assert stored(user).revision.trial_count == len(tried)
        await user.press("P")
        await user.sees("SEARCHING")
        assert {config["US"] for config in await next_trials(user)} <= {100, 200}

        await user.enter("U", "400")
        await user.enter("H", "US=400..")
        await user.sees("held US=400,800")
        assert {config["US"] for config in await next_trials(user)} <= {400, 800} and not stored(
            user
        ).steering.rules

        await user.press("S", "e")
        await user.until(lambda: stored(user).strategy == "exhaustive")
        await pause(user)
        wanted = user.session.best.config | {"US": 100}
        await user.press(
            "b", "n", *"h" * [100, 200, 400, 800].index(user.session.best.config["US"]), "j"
        )
        while user.state.revision.get(user.session.shape, schedule_id(wanted)):
            wanted["TAG"] = (wanted["TAG"] - 1) % 2000
            await user.press("h")
        before = user.state.revision.trial_count
        await user.press("enter", "P")
        await trials(user, before + 1)
        first = stored(user).revision.trials[before]
        assert (first.config, first.trial.origin) == (wanted, "user")


@pytest.mark.slow
async def test_finish_extend_stop_and_resume(tmp_path):
    async with using(launch(tmp_path, **ENDLESS)) as user:
        await trials(user, 3)
        await user.press("Z")
        await user.sees("The search is stopped. R resumes it.")
        assert stored(user).stopped.reason == "stopped" and not user.session.study.engine
        await user.press("R")
        await trials(user, user.state.revision.trial_count + 1)
        os.kill(user.session.study.engine.pid, signal.SIGKILL)
        assert "DEAD" in await user.sees("The engine died")
        await user.press("R")
        await trials(user, user.state.revision.trial_count + 1)
        await user.press("F")
        assert "winner" in await user.sees("FINISHED")
        count = stored(user).revision.trial_count
        assert stored(user).final(user.session.shape)
        await user.enter("+", "2")
        await user.until(
            lambda: user.state.revision.trial_count > count and user.session.phase == "finished"
        )
        assert stored(user).revision.trial_count == count + 2

        winner = user.session.best.id
        await user.press("b", "x")
        await user.until(lambda: user.session.standings and user.session.best.id != winner)
        assert stored(user).final(user.session.shape).standings[0].id != winner


@pytest.mark.slow
async def test_failures_are_grouped_and_one_key_excludes_their_pattern(tmp_path):
    broken = '\n#if US == 800\n#error "too [bold]slow[/bold]"\n#endif\n'
    async with using(
        launch(
            tmp_path, then=broken, space={"US": [100, 800], "TAG": list(range(2000))}, default=None
        )
    ) as user:
        await user.press("3")
        assert "too [bold]slow[/bold]" in await user.sees("all have US == 800")
        assert "Log of" in await user.press("enter")
        await user.press("escape", "y")
        assert await run(user.app.clipboard) != 0
        await user.press("escape", "X")
        await user.sees("excluded US == 800")
        assert {config["US"] for config in await next_trials(user)} == {100}
        await user.press("1", "b", "v")
        assert (
            "#define US" not in await user.sees("Assembly")
            and "double end = now_us()" in user.screen
        )
        assert user.style_at("double").color != user.style_at("now_us").color, "it is highlighted"
        assert ".text" in await user.press("l") and "#define US 100" in await user.press("l")
        assert "Nsight Compute profiles CUDA kernels only" in await user.press("escape", "N")


async def run(command):
    process = await asyncio.create_subprocess_shell(command, stderr=asyncio.subprocess.PIPE)
    assert b"too [bold]slow" in (await process.communicate())[1]
    return process.returncode


async def test_a_key_acts_on_advice(tmp_path):
    broken = '\n#if US > 100\n#error "no"\n#endif\n'
    async with using(
        launch(tmp_path, then=broken, default={"US": 100, "TAG": 0}, **ENDLESS)
    ) as user:
        await user.press("8")
        await user.sees("Exclude US")
        await user.press("g")  # The cursor stays on whatever advice came first.
        await user.sees("a exclude US")
        await user.press("a")
        await user.until(lambda: stored(user).steering.rules)
        assert user.state.revision.statuses["compile_error"] > 0


@pytest.mark.slow
async def test_values_are_added_by_the_advice_and_by_the_editor_and_undone(tmp_path):
    def is_done_with(us):
        return user.session.phase == "finished" and us in [
            c.config["US"] for c in user.state.revision.trials if c.ok
        ]

    async with using(
        launch(tmp_path, space={"US": [300, 3000, 30000], "TAG": [0]}, default=None)
    ) as user:
        await user.sees("FINISHED")
        await user.press("8")
        await user.sees("The best has the smallest US, 300.")
        place = [item.topic for item in user.app.view.page.items].index("edge")
        assert "a add 30 to US" in await user.press("g", *"j" * place)
        await user.press("a", "1")
        await user.until(lambda: is_done_with(30))
        assert "not of the kind" in await user.press("n", "+", *"fast", "enter")
        assert "Trying it adds US=100 to the space" in await user.press("escape", *"100", "enter")
        await user.press("enter")
        await user.until(lambda: is_done_with(100))
        assert sorted(stored(user).revision.problem.knobs["US"]) == [30, 100, 300, 3000, 30000]
        await user.press("u")
        await user.until(lambda: 100 not in user.session.problem.knobs["US"])
        assert 30 in stored(user).revision.problem.knobs["US"]


@pytest.mark.slow
async def test_the_edit_loop_with_a_broken_a_faster_and_a_slower_edit(tmp_path):
    async def tune_edit(name, old, new, outcome):
        edit(tmp_path / name, old, new)
        await user.sees(f"{name} changed. R tunes it")
        await user.press("R")
        return await user.sees(outcome)

    async with using(launch(tmp_path, space={"US": [400, 800], "TAG": [0]})) as user:
        await user.sees("FINISHED")
        assert "SyntaxError" in await tune_edit(
            "toy.py", "def args", "def def args", "no result is lost"
        )
        assert stored(user).finished and len(stored(user).revisions) == 1
        first = user.app.dialog
        assert "R try again" in user.screen
        await user.press("R")
        await user.until(lambda: user.app.dialog not in (None, first))
        await user.press("escape")
        user.app.message = None
        assert "The edit did not load" in await user.settle() and "SyntaxError" in user.screen
        edit(tmp_path / "toy.py", "def def args", "def args")
        await user.until(lambda: not user.session.edited and "did not load" not in user.screen)
        await tune_edit("toy.c", "(US)", "(US / 4)", "revision 2 is kept")
        await tune_edit("toy.c", "(US / 4)", "(US +)", "No schedule passed")
        await tune_edit("toy.c", "(US +)", "(US * 2)", "revision 4 is reverted")
        await user.press("7")
        screen = await user.sees("4  reverted")
        assert (
            "3  failed" in screen
            and "2  kept" in screen
            and "+    double end = now_us() + (US * 2);" in screen
        )
        assert "+++ toy.c (revision 4)" in await user.press("enter") and user.app.dialog


@pytest.mark.slow
async def test_a_restart_that_hangs_shows_its_step_and_can_be_stopped(tmp_path):
    async with using(launch(tmp_path, **ENDLESS)) as user:
        edit(tmp_path / "toy.py", "def args(rng, n):", f"def args(rng, n):\n    {WAIT_FOR_GO}")
        await user.sees("toy.py changed")
        await user.press("R")
        await user.until(lambda: "Loading the edit: " in user.screen and "`args`" in user.screen)
        await user.press("Z")
        await user.until(
            lambda: not user.app.is_working("engine") and not user.session.study.engine
        )
        assert len(stored(user).revisions) == 1


@pytest.mark.slow
async def test_the_question_on_quitting_outlasts_the_start(tmp_path):
    edit(
        write_toy(tmp_path, **ENDLESS), "def args(rng, n):", f"def args(rng, n):\n    {WAIT_FOR_GO}"
    )
    app = Ktui(Opening(plan_launch(tmp_path / "toy.py")), "dark")
    async with app.run_test() as pilot:
        user = User(app, pilot)
        assert "The search is starting" in await user.press("q")
        (tmp_path / "go").touch()
        await user.sees("The search is under way")
        await user.press("s")
        await user.until(lambda: app.return_code is not None)
    assert "Open it again" in app.exit_message


@pytest.mark.slow
async def test_a_matching_study_is_offered_as_a_prior(tmp_path):
    earlier = ktui.tune(write_toy(tmp_path / "earlier"), trials=2, **QUICK)
    async with using(launch(tmp_path, **ENDLESS)) as user:
        await user.sees("W warm-starts")
        await user.press("W")
        await user.sees("Warm start from")
        await user.press("enter")
        await user.until(
            lambda: (
                user.state.settings.priors == [str(earlier.folder)]
                and user.session.phase == "searching"
            )
        )


@pytest.mark.slow
async def test_two_viewers_see_each_others_steering_and_quitting_asks(tmp_path):
    async with using(launch(tmp_path, **ENDLESS)) as first:
        await trials(first, 2)
        async with using(tmp_path / "study") as second:
            await second.press("p")
            await first.sees("pinned 1")
            await first.press("P")
            await second.sees("PAUSED")
            assert "Keep it running, or stop it?" in await second.press("q")
            await second.press("s")
            await second.until(lambda: second.app.return_code == 0)
            assert stored(first).stopped.reason == "stopped"
        await first.sees("STOPPED")


@pytest.mark.slow
async def test_viewing_runs_nothing_and_home_opens_problems_and_studies(tmp_path):
    problem, runs = write_toy(tmp_path, **ENDLESS), tmp_path / "runs"
    edit(problem, "import ktui", f"import ktui\nopen({str(runs)!r}, 'a').write('.')")
    (tmp_path / "bad.py").write_text("import ktui\nproblem = ktui.Problem(oops)\n")
    async with using(None) as user:
        await user.sees("toy.py")
        await user.press("enter")
        assert "oops" in await user.sees("That did not start") and not runs.exists()
        await user.press("escape")
        await user.sees("toy.py")
        await user.click("toy.py")
        await user.press("enter")
        await user.sees("Candidates")
        await user.press("o")
        await user.sees("Running")
        await user.press("enter")
        await user.sees("Candidates")
        await user.press("Z")
        await user.sees("STOPPED")
        before = runs.read_text()
        await user.press("o")
        await user.sees("In this folder")
        await user.press("enter")
        await user.sees("STOPPED")
        await user.settle()
        assert runs.read_text() == before and not user.session.study.engine


async def test_a_launch_that_cannot_start_ends_the_app_with_its_error(tmp_path):
    with pytest.raises(InputError, match="Did you mean US"):
        async with using(launch(tmp_path, rules=["UZ > 1"])):
            pass
