"""Which reads of compiled code and of started programs count, in a process set up as a runner."""

import os
import subprocess
import sys
import textwrap

import pytest

from ktui.bench.loading.compiled_reads import CompiledReads, new_log
from ktui.devices import read_journal
from ktui.devices.command.preload import loading_variables

RUNNER = """
import ctypes, os, subprocess, sys
from ktui.bench.loading import compiled_log
compiled_log.start(sys.argv[1])
def call(library, function, *texts):
    getattr(ctypes.CDLL(os.path.abspath(library)), function)(*map(str.encode, texts))
"""
LIBRARY = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int opens(char *path, char *mode) {
    FILE *file = fopen(path, mode);
    return file && !fclose(file);
}
int updates(char *path) {
    FILE *file = fopen(path, "r+");
    return fputs("new", file) + fclose(file);
}
int looks_up(char *name) { return getenv(name) != NULL; }
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    (folder / "parts").mkdir(parents=True)
    for name in ("a.txt", "b.txt", "parts/1.bin"):
        (folder / name).write_text("old")
    monkeypatch.chdir(folder)
    command = "cc -shared -fPIC -xc - -o k.so && cp k.so libcuda.so.1"
    subprocess.run(command, shell=True, input=LIBRARY.encode(), check=True)
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv(read_journal.VARIABLE, str(tmp_path / "reads"))
    monkeypatch.setattr(read_journal, "_noted", set())
    return folder


def reads_of(project, code, status=0, is_users=True):
    """The names that reach the journal, with paths from the project. HERE is its folder."""
    reads = CompiledReads(str(project), new_log())
    reads.prepare(is_new_runner=True)
    block = textwrap.indent(code.replace("HERE", str(project)), "    ")
    code = f"{RUNNER}with compiled_log.recording({is_users}):\n{block}"
    command = [sys.executable, "-c", code, reads.path]
    assert subprocess.run(command, env=os.environ | loading_variables()).returncode == status
    reads.note()
    return {name.replace(f"{project}/", "") for name in read_journal.Reader().take()}


CASES = {
    "a read": ("call('k.so', 'opens', 'HERE/a.txt', 'r')", {"a.txt"}),
    "a relative path": ("call('k.so', 'opens', 'a.txt', 'r')", {"a.txt", "folder:"}),
    "a missing file": ("call('k.so', 'opens', 'HERE/c.txt', 'r')", {"c.txt"}),
    "a write": ("call('k.so', 'opens', 'HERE/a.txt', 'w')", {">a.txt"}),
    "an update that only reads": ("call('k.so', 'opens', 'HERE/a.txt', 'r+')", {"a.txt"}),
    "an update": ("call('k.so', 'updates', 'HERE/a.txt')", {">a.txt"}),
    "Python's own reads": ("open('a.txt'), os.path.exists('c.txt'), os.listdir('parts')", set()),
    "a file that Python read first": (
        "open('HERE/a.txt'), call('k.so', 'opens', 'HERE/a.txt', 'r')",
        {"a.txt"},
    ),
    "a forked copy": (
        "os.wait() if os.fork() else (call('k.so', 'opens', 'HERE/a.txt', 'r'), os._exit(0))",
        {"a.txt"},
    ),
    "the machine's files and caches": (
        "for path in ('/proc/cpuinfo', '/dev/null', '/etc/passwd', '/var/lib/x', '~/.nv/index'):\n"
        "    call('k.so', 'opens', os.path.expanduser(path), 'r')",
        set(),
    ),
    "the driver's reads": (
        "call('libcuda.so.1', 'opens', 'a.txt', 'r'), call('libcuda.so.1', 'looks_up', 'MODE')",
        set(),
    ),
    "variables that a library would only use for its session": (
        "call('k.so', 'looks_up', 'TABLE_PATH'), call('k.so', 'looks_up', 'NUM_TOKENS')",
        {"$TABLE_PATH", "$NUM_TOKENS"},
    ),
    "a library's variables": (
        "os.mkdir('site-packages'), os.rename('k.so', 'site-packages/k.so')\n"
        "for name in ('HOME', 'SLURM_JOB_ID', 'OMP_NUM_THREADS', 'FFT_PLAN'):\n"
        "    call('site-packages/k.so', 'looks_up', name)",
        {"$FFT_PLAN"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_compiled_code_reads(project, case):
    code, expected = CASES[case]
    assert reads_of(project, code) == expected


def files_among(names):
    """The names of the project's files."""
    return {name for name in names if not name.startswith(("$", "/", "folder:"))}


def test_a_programs_files_count_and_so_does_a_pattern_that_it_expands(project):
    (project / "s.sh").write_text("cat a.txt parts/*.bin > b.txt")
    names = reads_of(project, "subprocess.run(['sh', 's.sh'])")
    assert files_among(names) == {"s.sh", "a.txt", "parts/1.bin", "parts/*.bin", ">b.txt"}


def test_a_python_programs_module_counts_by_its_source(project):
    (project / "helper.py").write_text("open('a.txt')")
    subprocess.run([sys.executable, "-m", "py_compile", "helper.py"], check=True)
    names = reads_of(project, "subprocess.run([sys.executable, '-c', 'import helper'])")
    assert files_among(names) == {"helper.py", "a.txt"}


def test_ktuis_own_work_does_not_count(project):
    code = "call('k.so', 'opens', 'a.txt', 'r'), subprocess.run(['cat', 'b.txt'])"
    assert reads_of(project, code, is_users=False) == set()


def test_a_compilers_search_does_not_count(project):
    (project / "k.c").write_text('#include <stdio.h>\n#include "parts/k.h"')
    (project / "parts/k.h").write_text("int k;")
    names = reads_of(project, "subprocess.run('cc -shared HERE/k.c -o HERE/o.so', shell=True)")
    assert {"k.c", "parts/k.h", ">o.so"} <= names
    assert "folder:" not in names and "libgcc_s.so.1" not in names


def test_a_read_outlasts_a_crash(project):
    code = "call('k.so', 'opens', 'HERE/a.txt', 'r'), os.kill(os.getpid(), 9)"
    assert reads_of(project, code, status=-9) == {"a.txt"}


def test_the_users_own_preloaded_library_stays(project, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(project / "k.so"))
    assert reads_of(project, "ctypes.CDLL(None).opens(b'HERE/a.txt', b'r')") == {"a.txt"}
