"""Children that start as forks: what they inherit, how they end, and what is never forked."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psutil
import pytest

from ktui.bench.loading import imported_libraries
from ktui.process.fork_server import ForkServer
from ktui.process.preloading import Preload
from ktui.process.supervisor import ProcessDied, SupervisedProcess
from tests.support import ktui, wait_for
from tests.toy import QUICK, edit, is_alive, write_toy

EVALUATOR = """
class Evaluator:
    def evaluate(self, code):
        return eval(code)
"""
NOTES_ITS_IMPORT = """
import os, multiprocessing
imported_in = os.getpid()
setting = os.environ.get("SETTING")
with open(os.environ["IMPORT_LOG"], "a") as log:
    print(__name__, setting, file=log)
"""
STARTS_A_THREAD = """
import threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
"""
READS_AS_IT_LOADS = """
#include <stdlib.h>
char *value;
__attribute__((constructor)) static void load(void) { value = getenv("READ_AT_IMPORT"); }
"""
LOADS_NATIVE = """import ctypes, os
ctypes.CDLL(os.path.join(os.path.dirname(__file__), "native.so"))
"""
SETS_AND_IMPORTS = """import ktui, os
os.environ["SETTING"] = "set"
import first, own
"""
WAITS_FOR_A_SECOND_IMPORT = """
import time
while open(os.environ["IMPORT_LOG"]).read().count("torch") < 2:
    time.sleep(0.01)
"""
PYTHON_PROBLEM = """
import os, ktui, torch
os.environ["SETTING"] = "after torch"
import first
def fill(y, *, VALUE):
    y[:] = VALUE
args = lambda rng: {"y": ktui.Output(4)}
problem = ktui.Problem(ktui.Python(fill), {"VALUE": [1]}, args)
"""


class Evaluator:
    """The interface of the class in `EVALUATOR`."""

    def evaluate(self, code): ...


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A folder of installed modules, on this process's import path and on its children's."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "evaluator.py").write_text(EVALUATOR)
    for name in ("first", "last"):
        (folder / f"{name}.py").write_text(NOTES_ITS_IMPORT)
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "native.so"]
    subprocess.run(compiler, input=READS_AS_IT_LOADS, text=True, check=True)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("IMPORT_LOG", str(tmp_path / "imports"))
    yield folder
    for name in ("first", "last"):
        sys.modules.pop(name, None)


def evaluator(server, environment=None):
    return SupervisedProcess("evaluator:Evaluator", environment, fork_server=server)


async def test_a_fork_inherits_imports_and_ends_as_a_new_program_would(installed):
    server = ForkServer(Preload([], ["first"]), {"SETTING": "early"})
    with closing(server), closing(evaluator(server, {"SETTING": "own"})) as process:
        evaluate = partial(process.call, Evaluator.evaluate)
        server_process = psutil.Process(await evaluate("__import__('first').imported_in"))
        child = psutil.Process(await evaluate("__import__('os').getpid()"))
        assert child.parent() == server_process and child.name() == "Evaluator"
        assert await evaluate("__import__('first').setting") == "early"
        assert await evaluate("__import__('os').environ['SETTING']") == "own"
        with process.suspended():
            wait_for(lambda: child.status() == psutil.STATUS_STOPPED, "it to stop")
            assert server_process.status() != psutil.STATUS_STOPPED

        for code, reason in [
            ("print('last words', flush=True) or __import__('os').abort()", "SIGABRT"),
            ("print('last words', flush=True) or exit(7)", "exit status 7"),
        ]:
            with pytest.raises(ProcessDied, match=reason) as died:
                await evaluate(code)
            assert "last words" in died.value.log and not died.value.killed
        assert await evaluate("__import__('first').imported_in") == server_process.pid

        child = psutil.Process(await evaluate("__import__('os').getpid()"))
        with pytest.raises(ProcessDied) as died:
            kill_server = f"__import__('os').kill({server_process.pid}, {signal.SIGKILL:d})"
            await evaluate(f"{kill_server} or __import__('signal').pause()")
        assert died.value.killed
        wait_for(lambda: not is_alive(child), "the orphan to end")
        server_process = psutil.Process(await evaluate("__import__('first').imported_in"))
    assert not is_alive(server_process)


@pytest.mark.parametrize(
    ("text", "files"),
    [(STARTS_A_THREAD, {}), ("raise ImportError", {}), ("", {"awkward": "/elsewhere/awkward.py"})],
    ids=["thread", "error", "another file"],
)
async def test_importing_ahead_stops_before_a_library_that_cannot_be_forked(installed, text, files):
    (installed / "awkward.py").write_text(text)
    server = ForkServer(Preload([], ["first", "awkward", "last"], files), {})
    with closing(server), closing(evaluator(server)) as process:
        modules = await process.call(Evaluator.evaluate, "set(__import__('sys').modules)")
    assert modules & {"first", "awkward", "last"} == {"first"}


def test_a_library_is_not_noted_if_a_variable_that_it_saw_has_changed(installed, monkeypatch):
    monkeypatch.setattr(imported_libraries, "_variables_at_import", {})

    def load():
        with imported_libraries.noting():
            __import__("first")
            monkeypatch.setenv("SETTING", "for a moment")
            __import__("last")
            monkeypatch.delenv("SETTING")

    # In a thread, since a worker of pytest's runs each test inside a library's module.
    with ThreadPoolExecutor() as thread:
        thread.submit(load).result()
    assert imported_libraries.names() == ["first"]


@pytest.mark.slow
def test_a_search_imports_a_library_once_for_all_runners_and_sees_what_it_reads(
    installed, tmp_path
):
    (installed / "first.py").write_text(LOADS_NATIVE + NOTES_ITS_IMPORT)
    (tmp_path / "own.py").write_text(NOTES_ITS_IMPORT)
    problem = write_toy(tmp_path, then="if (US == 200) __builtin_trap();")
    edit(problem, "import ktui", SETS_AND_IMPORTS)
    ktui("run", problem, "--study", tmp_path / "study", *QUICK)

    imports = (tmp_path / "imports").read_text().splitlines()
    assert imports.count("first set") == 2  # In the engine, and in the fork server.
    assert imports.count("own set") >= 4  # In the engine, and in each runner.
    assert set(imports) == {"first set", "own set"}
    assert b"$READ_AT_IMPORT" in (tmp_path / "study/study.db").read_bytes()


def test_the_engine_and_the_fork_server_import_a_stand_in_for_torch_side_by_side(
    installed, tmp_path
):
    (installed / "torch.py").write_text(LOADS_NATIVE + NOTES_ITS_IMPORT + WAITS_FOR_A_SECOND_IMPORT)
    with (installed / "torch.py").open("a") as stand_in:
        stand_in.write("\nmanual_seed = print\nclass Tensor: ...\n")
    (tmp_path / "fill.py").write_text(PYTHON_PROBLEM)
    ktui("run", tmp_path / "fill.py", "--study", tmp_path / "study", *QUICK, timeout=200)

    imports = (tmp_path / "imports").read_text().splitlines()
    assert imports == ["torch None"] * 2 + ["first after torch"] * 2
    assert b"$READ_AT_IMPORT" in (tmp_path / "study/study.db").read_bytes()
