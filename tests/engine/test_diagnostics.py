"""The study's log file, and what happens when the search's process crashes."""

import asyncio
import signal
from contextlib import ExitStack, closing, suppress

import psutil

from ktui import Problem, Python
from ktui.core.device_info import DeviceInfo
from ktui.core.problem.shape import Shape
from ktui.core.states import Origin
from ktui.core.study.events import Opened
from ktui.core.study.state import StudyState
from ktui.engine.trials.search_client import (
    RANDOM_STEPS,
    SearchClient,
    search_process,
    start_search,
)
from ktui.storage.diagnostic_log import MAX_BYTES, log_path
from tests.support import ktui
from tests.toy import QUICK, write_toy


def test_the_log_has_what_the_engine_and_its_children_printed_and_stays_small(tmp_path):
    problem = write_toy(
        tmp_path, then='puts("from the kernel"); fflush(stdout); if (US == 800) abort();'
    )
    chatter = (
        f"import sys\nif 'engine' in sys.argv[0]: print('x' * {3 * MAX_BYTES}, 'from the "
        "problem', flush=True)\n"
    )
    problem.write_text(chatter + problem.read_text())
    ktui("run", problem, "--study", study := tmp_path / "study", *QUICK)
    logs = sorted(study.glob("engine.log*"))
    text = "".join(log.read_text() for log in logs)
    assert len(logs) == 2 and all(log.stat().st_size <= MAX_BYTES for log in logs)
    assert all(
        said in text
        for said in ("from the problem", "Runner printed: from the kernel", "SIGABRT", "Stopped")
    )


def test_an_unexpected_error_names_the_log_that_has_its_traceback(tmp_path):
    problem = write_toy(tmp_path)
    bug = (
        "from ktui.core.study.state import StudyState\nStudyState.needs_final = lambda *_: 1 / 0\n"
    )
    problem.write_text(bug + problem.read_text())
    done = ktui("run", problem, "--study", study := tmp_path / "study", *QUICK, status=1)
    assert str(log_path(study)) in done.stderr
    assert "ZeroDivisionError" in log_path(study).read_text()


async def test_only_crashes_in_a_row_make_the_search_random_and_not_for_good():
    knobs = {"A": list(range(30)), "B": list(range(30))}
    opened = Opened(1, "", "", knobs, [Shape()], DeviceInfo("python", ""))
    shared = search_process()
    with closing(shared.process) as process:
        search = SearchClient(
            await start_search(shared),
            StudyState([opened]),
            Problem(Python(print), knobs, dict),
            opened,
            0,
        )

        async def origin(crashes=0):
            asking, crashed = asyncio.ensure_future(search.ask(1, [], False)), set()
            suspension = ExitStack()
            if crashes:
                suspension.enter_context(process.suspended())
            while len(crashed) < crashes:
                await asyncio.sleep(0.01)
                for child in psutil.Process().children():
                    with suppress(psutil.NoSuchProcess):
                        if child not in crashed and "SearchServer" in child.cmdline():
                            crashed.add(child)
                            child.send_signal(signal.SIGSEGV)
                            child.resume()
            suspension.close()
            return (await asking)[0][1].origin

        assert [await origin(crashes) for crashes in (0, 1, 1)] == [Origin.START] * 3
        assert await origin(crashes=2) == Origin.RANDOM and "keeps failing" in search.warning
        assert [await origin() for _ in range(RANDOM_STEPS)][
            -1
        ] == Origin.START and not search.warning
