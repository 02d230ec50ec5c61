"""What a newcomer asks of the screen: the noise, the order of the rows, whole sentences, names, and
errors.
"""

import re

from ktui.core.problem.kernel import Cuda
from ktui.core.problem.program import Program
from ktui.core.schedule import schedule_id
from ktui.core.states import Phase
from ktui.core.study import events as e
from ktui.core.study.actions import ExcludeRule, Pin
from ktui.core.study.live_status import Activity
from ktui.devices.cuda.compiling.unroll_pragmas import unrolling_source
from ktui.devices.source.generate_source import units
from ktui.storage.catalog import StudySummary
from ktui.ui.highlight import highlight
from ktui.ui.model.listings import listing_sections
from ktui.ui.screens.home import distinct_names
from ktui.ui.widgets.error_chart import error_points
from tests.ui import fixed_study
from tests.ui.driving import SMALL, using, viewing
from tests.ui.fixed_study import CONFIGS, SHAPES
from tests.ui.plain_study import SHAPE, add, listed, plain_study, short


def trial(place, samples, **metrics):
    return e.Trial(
        schedule_id(CONFIGS[place]), SHAPE, CONFIGS[place], samples_ms=samples, metrics=metrics
    )


async def test_a_lead_within_the_noise_is_not_called_faster_and_three_samples_have_no_noise(
    tmp_path,
):
    async with using(plain_study(tmp_path)) as user:
        screen = await add(user, trial(6, [9.0, 9.4, 9.92, 10.4, 10.9]))
        assert (
            "leads by 0.8%, but the samples scatter by more than that" in screen
            and "New best" not in screen
        )
        await add(user, trial(7, [1.0, 1.1, 30.0]))
        assert "too few samples to tell the noise" in await user.press("2")
        await user.enter("/", "noise > 1")
        assert listed(user) == []


async def test_a_finished_study_in_a_small_window(tmp_path):
    async with viewing(tmp_path / "study", SMALL, finished=True) as user:
        above, _, below = user.screen.partition("above: the final")
        shown = [set(re.findall(r"^│...(\w{8}) ", part, re.MULTILINE)) for part in (above, below)]
        assert shown[0] == {id[:8] for id in user.session.standings} and shown[1]
        assert "1.23x over rev 1" in user.screen and user.screen.count("256 to") == 1
        await user.click(f" {min(shown[1])} ")
        assert user.cursor == min(shown[1])
        assert "above: the final" not in await user.press("l", "l", "s")
        screen = await user.press("b", "2")
        assert "▼" in screen and "h/l scroll" in await user.settle() and "runner-up" in screen
        assert "▼" not in await user.press("l") and "most similar schedules" in user.screen


async def test_a_default_that_ran_in_the_final_is_above_the_line(tmp_path):
    async with viewing(tmp_path / "study", finished=True) as user:
        screen = await add(user, e.Steered(Pin([fixed_study.DEFAULT], on=False)))
        assert screen.index(f" {short(fixed_study.DEFAULT)} ") < screen.index("above: the final")


async def test_errors_are_sorted_filtered_excluded_on_and_plotted(tmp_path):
    errors = {1.0: 1e-2, 2.0: 0.0, 1.5: 1e-4, 3.0: 1e-3}
    trials = [
        trial(at, [ms] * 5, max_rel_error=x, max_abs_error=2 * x)
        for at, (ms, x) in enumerate(errors.items())
    ]
    async with using(fixed_study.write(plain_study(tmp_path, 0), trials), SMALL) as user:
        assert "rel_err▲" in await user.press(*"l" * 7, "s")
        assert [row.median_ms for row in listed(user)] == [2.0, 1.5, 3.0, 1.0]
        await user.enter("/", "abs_err > 0 and max_rel_error < 5e-3")
        assert [row.median_ms for row in listed(user)] == [1.5, 3.0]
        screen = await user.press("escape", "X", *"5e-4")
        assert (
            "> max_rel_error > 5e-4" in screen
            and "Matches 2 of 4 tried" in screen
            and "includes the best" in screen
        )
        assert "Matches 3 of 4" in await user.press("ctrl+u", *"abs_err > 1e-4")
        await user.press("escape")
        screen = await add(user, e.Steered(ExcludeRule("max_rel_error > 5e-4")))
        assert (
            len(re.findall(r"^│.*x \w{8} .*excluded", screen, re.MULTILINE)) == 2
            and "best 1.500 ms" in screen
        )
        await user.press("4", "l")
        await user.sees("fastest for their error")
        assert "Time against max_abs_error" in await user.press("j")
        assert error_points(user.state, SHAPE, "max_rel_error").front == [
            (1e-2, 1.0),
            (1e-4, 1.5),
            (0.0, 2.0),
        ]


async def test_no_advice_says_to_finish_during_the_final(tmp_path):
    async with using(plain_study(tmp_path, 60, shapes=SHAPES[:1])) as user:
        await user.sees("finish now")
        user.session.close()  # Or it would find that no engine runs.
        user.session.on_activity(Activity(0, Phase.FINAL))
        screen = await user.press("8")
        assert "FINAL" in screen and "finish now" not in screen


def test_studies_of_one_name_are_told_apart():
    given = [
        ("p", "/w/a/p.py", "1"),
        ("p", "/w/b/x/p.py", "2"),
        ("p", "/w/c/x/p.py", "3"),
        ("q", "/w/q.py", "4"),
    ]
    given += [("r", "/w/r.py", "monday"), ("r", "/w/r.py", "tuesday")]
    studies = [
        StudySummary(f"/s/{folder}", "finished", "", None, name, path)
        for name, path, folder in given
    ]
    assert distinct_names(studies) == ["a/p.py", "b/x/p.py", "c/x/p.py", "q", "monday", "tuesday"]


def test_a_source_is_shown_as_written_and_opens_at_its_kernel():
    own = "#if X\n#include <a.h>\n#undef BM\n#endif // gemm(a, b)\n" + "#define OWN 1\n" * 28
    own += "__global__ void gemm(float* a) {}\n#pragma unroll (BM / 2) // (all)\n"
    program = Program([Cuda("/k.cu", "gemm<BM>")], {"/k.cu": own.rstrip()}, ["BM"])
    compiled = unrolling_source(units(program)[0].source({"BM": 8}, {}))
    assert "#define BM 8\n#endif\n#line" in compiled and "KTUI_UNROLL((BM" in compiled
    problem = fixed_study.opened(program=program)
    sections = listing_sections(problem, {"Source": compiled, "PTX": ".version 8.0"})
    assert (sections["Source"].text, sections["Source"].start, sections["As compiled"].text) == (
        own,
        29,
        compiled,
    )
    assert (".version", "accent") in sections["PTX"].lines[0]


def test_highlighting_changes_no_text():
    source = '\n\n/* 漢\n [red] */\tint x = 1;\r\nchar* s = "\x1b[2J\x07";\f\n'
    for language in ("cuda", "diff", "no such language"):
        lines = ["".join(text for text, _ in line) for line in highlight(source, language).lines]
        assert lines == ["", "", "/* 漢", " [red] */   int x = 1;", 'char* s = "?";?']
