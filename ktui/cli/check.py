"""`ktui check`: compile a problem's schedules with no device, and report errors and resources."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np
from msgspec import structs
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ktui.bench.problem_source import read_problem
from ktui.bench.rehearsal import Rehearsal, compile_all
from ktui.cli.space import printable
from ktui.core.device import Build, DeviceInfo
from ktui.core.errors import InputError, KtuiError
from ktui.core.kernel import Cuda
from ktui.core.problem import Problem, complete
from ktui.core.schedule import Config, Fields, describe, parse_value, schedule_id
from ktui.core.shape import parse_shape
from ktui.devices.cuda.limits import nominal_device
from ktui.devices.host import host_info
from ktui.devices.source.files import read_program

DEFAULT_ARCH = "sm_90"
LOG_LINES = 40
COLUMNS = {
    "registers": ("regs", "{:.0f}"),
    "spill_bytes": ("spill B", "{:.0f}"),
    "shared_bytes": ("smem B", "{:.0f}"),
    "occupancy": ("occupancy", "{:.0%}"),
}
STYLES = {"ok": "green", "pruned": "yellow"}


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("knobs", nargs=-1, metavar="[KNOB=VALUE]...")
@click.option("--arch", help=f"The CUDA architecture to compile for.  [default: the kernel's own, or {DEFAULT_ARCH}]")
@click.option("--shape", metavar="M=512,N=512", help="Replace the file's first shape.")
@click.option(
    "--schedules", "count", type=click.IntRange(1, 100_000), default=16, show_default=True, help="How many to compile."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Picks the schedules.")
@click.option("--run", is_flag=True, help="Also launch one schedule, in this process, as a sanitizer needs.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    file: Path,
    knobs: tuple[str, ...],
    arch: str | None,
    shape: str | None,
    count: int,
    seed: int,
    run: bool,
    as_json: bool,
) -> None:
    """Compile a problem with no GPU, and report errors and resources.

    It takes the default schedule and a sample of the others; or, given KNOB=VALUE, the default with those changes.
    """
    problem, source = read_problem(file)
    problem = problem.with_shapes([parse_shape(shape)] if shape else [])
    problem.check_expressions()
    problem.check_space()
    fields = problem.sizes[0].fields
    configs = [_named(problem, knobs)] if knobs else _sampled(problem, 1 if run else count, seed)
    if arch and (run or problem.kind != "cuda"):
        raise InputError("--arch is for compiling a CUDA kernel with no GPU; leave it out here.")
    if run or problem.kind not in ("cuda", "c"):
        rehearsal = Rehearsal(problem, source)
        device, compiler = rehearsal.device, rehearsal.compiler.identity
        builds = [_launched(rehearsal, c, fields) if run else rehearsal.compiler.build(c, fields) for c in configs]
    else:
        device = _target(problem, arch)
        compiler, builds = compile_all(read_program(problem), device, configs, fields)

    results = list(zip(configs, builds, strict=True))
    if as_json:
        summary = {"version": 1, "problem": problem.name, "arch": device.arch, "compiler": compiler, "shape": fields}
        click.echo(json.dumps(summary | {"schedules": [_record(*result) for result in results]}, indent=2))
    else:
        _show(f"{problem.name} {describe(fields)}".strip() + f" for {device.arch}, with {compiler}", results)
    needed = builds[:1] if problem.default_config else builds
    if all(build.status != "ok" for build in needed):
        what = "This schedule" if knobs else "The default schedule" if problem.default_config else "Every schedule"
        raise KtuiError(f"{what} failed: {printable(builds[0].reason)}")


def _target(problem: Problem, arch: str | None) -> DeviceInfo:
    own = [launch.arch for launch in problem.launches if isinstance(launch, Cuda) and launch.arch]
    return nominal_device(arch or next(iter(own), DEFAULT_ARCH)) if problem.kind == "cuda" else host_info("c")


def _named(problem: Problem, words: tuple[str, ...]) -> Config:
    pairs = [word.partition("=") for word in words]
    if not all(name and value for name, _, value in pairs):
        raise InputError(f"Cannot read {' '.join(words)!r} as a schedule. Write it as KNOB=VALUE, such as BLOCK=128.")
    changes = {name: parse_value(value) for name, _, value in pairs}
    return complete((problem.default_config or {}) | changes, problem.knobs, "The schedule")


def _sampled(problem: Problem, count: int, seed: int) -> list[Config]:
    space = problem.space_for()
    drawn = [space.config(row) for row in space.sample(np.random.default_rng(seed), count)]
    default = problem.default_config
    return [default, *(config for config in drawn if config != default)][:count] if default else drawn


def _launched(rehearsal: Rehearsal, config: Config, fields: Fields) -> Build:
    build, failure = rehearsal.launch(config, fields)
    return structs.replace(build, status=failure.status, reason=failure.reason, log=failure.log) if failure else build


def _record(config: Config, build: Build) -> dict[str, Any]:
    resources = {name: build.metrics[name] for name in COLUMNS if name in build.metrics}
    outcome = {"status": build.status, "reason": build.reason, **resources, "log": build.log, "command": build.command}
    return {"id": schedule_id(config), "config": config, **outcome}


def _show(title: str, results: list[tuple[Config, Build]]) -> None:
    knobs = list(results[0][0])
    columns = [name for name in COLUMNS if any(name in build.metrics for _, build in results)]
    headers = [*knobs, *(COLUMNS[name][0] for name in columns)]
    table = Table(*(Column(Text(header), justify="right") for header in headers), "status", box=None, pad_edge=False)
    for config, build in results:
        figures = [COLUMNS[name][1].format(build.metrics[name]) if name in build.metrics else "" for name in columns]
        cells = [Text(printable(str(cell))) for cell in (*config.values(), *figures)]
        table.add_row(*cells, Text(build.status, STYLES.get(build.status, "red")))
    console = Console(highlight=False)
    console.width = console.measure(table, options=console.options.update_width(10_000)).maximum  # Never cut a figure.
    click.echo(printable(title) + "\n")
    console.print(table)

    statuses = Counter(build.status for _, build in results)
    click.echo("\n" + ", ".join(f"{count} {status}" for status, count in statuses.items()))
    unusable = [(config, build) for config, build in results if build.status != "ok"]
    for reason, count in Counter(build.reason for _, build in unusable).most_common():
        click.echo(f"{count:>5}  {printable(reason)}")
    if failed := next(((c, b) for c, b in unusable if b.status != "pruned"), None):
        lines = [
            f"\nThe first failure, {printable(describe(failed[0]))}:",
            *map(printable, failed[1].log.expandtabs().splitlines()[:LOG_LINES]),
        ]
        click.echo("\n".join([*lines, "", "To compile it again:", printable(failed[1].command)]))
