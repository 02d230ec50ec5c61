import asyncio
import shutil
import sys
import time
from contextlib import closing

import pytest

from ktui.bench import compile_workers
from ktui.bench.compile_pool import CompilePool
from ktui.bench.compile_workers import CompileWorkers
from ktui.bench.loading.problem_source import read_problem
from ktui.devices.host import host_info
from ktui.devices.source.read_sources import read_program
from tests.toy import write_toy


async def test_a_long_search_outlives_the_trimming_of_its_own_headers_from_the_cache(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("KTUI_CACHE", str(tmp_path / "cache"))
    program = read_program(read_problem(write_toy(tmp_path))[0])
    with closing(CompileWorkers(1)) as workers:
        pool = CompilePool(workers, program, host_info("c"), 60.0)
        assert await pool.identity()
        shutil.rmtree(tmp_path / "cache")
        build = await pool.build({"US": 100, "TAG": 0}, {"n": 64})
    assert build.status == "ok"


@pytest.mark.parametrize(("compiler_mb", "size"), [(0, 6), (1400, 2)])
async def test_the_pool_is_as_large_as_the_compilers_memory_allows(
    tmp_path, monkeypatch, compiler_mb, size
):
    compiler = tmp_path / "hungry-cc"
    compiler.write_text(
        f'#!/bin/sh\n{sys.executable} -c \'b"x" * ({compiler_mb} << 20)\'\nexec cc "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setattr(compile_workers, "usable_memory_bytes", lambda: 8 * 2**30)
    program = read_program(read_problem(write_toy(tmp_path))[0])
    with closing(CompileWorkers(6)) as workers:
        pool = CompilePool(workers, program, host_info("c"), 60.0)
        before_any_build = pool.size
        build = await pool.build({"US": 100, "TAG": 0}, {"n": 64})
    assert build.status == "ok"
    assert (before_any_build, pool.size) == (4, size)


async def test_a_builds_cost_leaves_out_its_time_in_the_queue_and_suspended(tmp_path, monkeypatch):
    monkeypatch.setenv("KTUI_CACHE", str(tmp_path / "cache"))
    program = read_program(read_problem(write_toy(tmp_path))[0])
    with closing(CompileWorkers(1)) as workers:
        pool = CompilePool(workers, program, host_info("c"), 60.0)
        await pool.identity()
        with workers.children[0].process.suspended():
            building = asyncio.gather(
                *(pool.build({"US": 100, "TAG": tag}, {"n": 64}) for tag in range(3))
            )
            await asyncio.sleep(0.3)
            resumed_at = time.monotonic()
        builds = await building
        running_s = time.monotonic() - resumed_at
    assert all(build.seconds > 0 for build in builds)
    assert sum(build.seconds for build in builds) <= running_s
