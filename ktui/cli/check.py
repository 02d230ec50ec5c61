"""`ktui check`: compile a problem's schedules with no device, and report errors and resources."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
from msgspec import structs
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ktui.bench.compile_all import compile_all
from ktui.bench.in_process import InProcessRunner, NoAnswers
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.loading.problem_source import read_problem
from ktui.bench.protocol import BuiltSchedule, InputSpec, RunnerSetup
from ktui.cli._options import column_options, parse_knobs
from ktui.cli._output import echo, echo_json, json_option, printable
from ktui.client.options import columns_from
from ktui.core.device_info import Build, DeviceInfo
from ktui.core.errors import InputError, KtuiError
from ktui.core.failure import Failure
from ktui.core.formatting import counted
from ktui.core.problem.command import Command
from ktui.core.problem.kernel import GridKernel, Python, SourceKernel
from ktui.core.problem.problem import Problem, complete
from ktui.core.problem.program import Program
from ktui.core.problem.shape import parse_shape
from ktui.core.schedule import Config, describe, schedule_id, with_values_of
from ktui.core.states import Status
from ktui.core.study.settings import Settings
from ktui.devices import device_kind
from ktui.devices.cuda import DEFAULT_ARCH
from ktui.devices.source.launch_warnings import unfilled_constant_warnings
from ktui.devices.source.read_sources import read_program
from ktui.devices.source.unused_knobs import unused_knob_warnings
from ktui.drafting.guesses import MARK, marked_guesses, suspects

LOG_LINES = 40
COLUMNS = {
    "registers": ("regs", "{:.0f}"),
    "spill_bytes": ("spill B", "{:.0f}"),
    "shared_bytes": ("smem B", "{:.0f}"),
    "occupancy": ("occupancy", "{:.0%}"),
}
VERIFIED = {
    "reference": "Verified {} against the reference",
    "verify": "Verified {} with `verify`",
    "default": "Verified {} against the default schedule, as there is no reference",
    "none": "Not verified: there is no reference for {}, in which no float is NaN or unwritten",
}
STYLES = {Status.OK: "green", Status.PRUNED: "yellow"}


class Outcome(NamedTuple):
    """What became of the schedules that were checked."""

    device: DeviceInfo
    compiler: str
    builds: list[Build]
    """One for each schedule, in order. Compiling stops early if all fail in the same way."""
    launched: dict[str, Any]
    """The launches and checks of a --run that passed. Otherwise empty."""


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("changes", nargs=-1, metavar="[KNOB=VALUE]...")
@click.option(
    "--arch",
    help=f"The CUDA architecture to compile for.  [default: the kernel's own, or {DEFAULT_ARCH}]",
)
@click.option("--shape", default="", metavar="M=512,N=512", help="Replace the file's first shape.")
@click.option(
    "--schedules",
    "count",
    type=click.IntRange(1, 100_000),
    default=16,
    help="How many.  [default: 16]",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Picks the schedules.")
@click.option(
    "--run", is_flag=True, help="Also launch one schedule, in this process, as a sanitizer needs."
)
@column_options
@json_option
def command(
    file: Path,
    changes: Sequence[str],
    arch: str | None,
    shape: str,
    count: int,
    seed: int,
    run: bool,
    as_json: bool,
    **options: str | None,
) -> None:
    """Compile a problem with no GPU, check its arguments against the kernel, and report errors and
    resources.

    It takes the default schedule and a sample of the others; or, given KNOB=VALUE, the default with
    those changes.
    """
    problem, source = read_problem(file, columns_from(options))
    problem = problem.with_shapes([parse_shape(shape)] if shape else [])
    problem.check_expressions()
    problem.check_space()
    fields = problem.sizes[0].fields
    program = read_program(problem)
    if changes:
        configs = [_named_schedule(problem, changes)]
    else:
        configs = problem.some_configs(1 if run else count, seed)
    target = None if run else device_kind(problem.kind).compile_target(problem, arch)
    if not (program.launches or target or (run and problem.can.runs_kernels)):
        remedy = "`ktui check --run` or `ktui run`" if problem.can.runs_kernels else "`ktui run`"
        raise InputError(f"This problem has no source to compile; use {remedy}.")
    if arch and not (target and target.arch == arch):
        raise InputError(
            "--arch is for compiling a CUDA or Triton kernel with no GPU; leave it out here."
        )

    inputs = HostInputs(problem, InputSpec(fields))
    warnings = _warnings(program, inputs, run)
    setup = RunnerSetup(source, problem.kind, program, Settings())
    if run:
        outcome = _build_and_run(InProcessRunner(setup), configs[0], inputs, warnings)
    else:
        device = target or InProcessRunner(setup).device
        compiler, builds = compile_all(program, device, configs, inputs, source)
        outcome = Outcome(device, compiler, builds, {})

    if as_json:
        echo_json(_document(inputs, configs, outcome, warnings))
    else:
        _print_outcome(inputs, configs, outcome, warnings)
    has_default = configs[0] == problem.default_config
    if run and not as_json:
        _print_guesses(file, source.text, problem, configs[0], outcome.builds[0])
    _require_a_pass(outcome.builds, has_default, is_named=bool(changes))


def _warnings(program: Program, inputs: HostInputs, run: bool) -> list[str]:
    """What is doubtful about the problem, as far as can be told without compiling it."""
    problem = inputs.problem
    warnings = [
        *problem.warnings,
        *unused_knob_warnings(program, problem.knobs, inputs.argument_knobs),
        *unfilled_constant_warnings(program, inputs.arguments),
        *inputs.warnings,
        *problem.forbidden_known(),
    ]
    if not run and program.command and program.command.build and not program.command.builds_apart:
        warnings.append(
            "Nothing was built: a build with no {out} is only run by `ktui check --run`."
        )
    return warnings


def _build_and_run(
    runner: InProcessRunner, config: Config, inputs: HostInputs, warnings: list[str]
) -> Outcome:
    """Build, launch and check one schedule. A failed check replaces the build's status."""
    compiler = runner.compiler or runner.device.driver
    built = runner.build(config, inputs.fields)
    build = built.build
    if build.status != Status.OK:
        return Outcome(runner.device, compiler, [build], {})
    failure, verified = _check(runner, built, inputs, warnings)
    if failure:
        build = structs.replace(
            build, status=failure.status, reason=failure.reason, log=failure.log
        )
        return Outcome(runner.device, compiler, [build], {})
    launched = _launched(inputs, config, runner.device, verified)
    return Outcome(runner.device, compiler, [build], launched)


def _document(
    inputs: HostInputs, configs: list[Config], outcome: Outcome, warnings: list[str]
) -> dict[str, Any]:
    return {
        "version": 1,
        "problem": inputs.problem.name,
        "arch": outcome.device.arch,
        "compiler": outcome.compiler,
        "shape": inputs.fields,
        "schedules": list(map(_record, configs, outcome.builds)),
        "not_compiled": len(configs) - len(outcome.builds),
        "warnings": warnings,
        "launched": outcome.launched or None,
    }


def _print_outcome(
    inputs: HostInputs, configs: list[Config], outcome: Outcome, warnings: list[str]
) -> None:
    subject = f"{inputs.problem.name} {describe(inputs.fields)}".strip()
    results = list(zip(configs, outcome.builds, strict=False))
    _show(f"{subject} for {outcome.device.arch}, with {outcome.compiler}", results)
    if len(results) < len(configs):
        click.echo(
            f"\nStopped early: these {len(results)} of {len(configs)} all failed in the same way."
        )
    for line in _launch_lines(outcome.launched):
        click.echo(printable(line))
    for warning in warnings:
        click.echo(printable(f"Warning: {warning}"))


def _print_guesses(file: Path, text: str, problem: Problem, config: Config, build: Build) -> None:
    """Show the marked guesses of a drafted problem file that a failed run points to."""
    guesses = marked_guesses(text)
    if not guesses:
        return
    if build.status == Status.OK:
        echo(f"{counted(len(guesses), 'line')} of {file} still marked `# {MARK}`.")
        return
    default = problem.default_config or config
    changed_knobs = [name for name, value in config.items() if value != default[name]]
    found = suspects(guesses, build.reason, changed_knobs)
    if found:
        echo("", "That points to:", *(f"  {guess.describe(str(file))}" for guess in found))


def _require_a_pass(builds: list[Build], has_default: bool, is_named: bool) -> None:
    """Raise KtuiError if the default schedule failed, or with no default, if all of them did."""
    deciding = builds[:1] if has_default else builds
    if any(build.status == Status.OK for build in deciding):
        return
    if has_default and not is_named:
        what = "The default schedule"
    elif len(builds) > 1:
        what = "Every schedule that was tried"
    else:
        what = "This schedule"
    raise KtuiError(f"{what} failed: {printable(builds[0].reason)}")


def _named_schedule(problem: Problem, words: Sequence[str]) -> Config:
    config = (problem.default_config or {}) | parse_knobs(words)
    return complete(config, with_values_of(problem.known_configs, problem.knobs), "The schedule")


def _check(
    runner: InProcessRunner, built: BuiltSchedule, inputs: HostInputs, warnings: list[str]
) -> tuple[Failure | None, str]:
    """Launch a schedule and check its outputs.

    Returns the failure, if any, and a key of VERIFIED.
    """
    problem = inputs.problem
    fields = inputs.fields
    golden = problem.golden_at(fields)
    if problem.verified != "default":
        return runner.check(built, fields, golden), problem.verified
    # Launch it before the default, so that a debugger reaches it even if the default is broken.
    failure = runner.check(built, fields, None)
    if (failure) or built.config == golden:
        return failure, "none"
    try:
        return runner.check(built, fields, golden), "default"
    except NoAnswers as error:
        warnings.append(str(error))
        return None, "none"


def _launched(
    inputs: HostInputs, config: Config, device: DeviceInfo, verified: str
) -> dict[str, Any]:
    """Describe the launches and checks of a run that passed, for the JSON output."""
    problem = inputs.problem
    fields = inputs.fields
    launches = []
    for function in (k.function for k in problem.launches if isinstance(k, Python)):
        launches.append({"function": getattr(function, "__name__", "the kernel")})
    for launch in (k for k in problem.launches if isinstance(k, SourceKernel)):
        geometry = launch.geometry(config, fields) if isinstance(launch, GridKernel) else ()
        sizes = dict(zip(("grid", "block"), geometry, strict=False))
        launches.append({"function": launch.specialised(config, fields).function, **sizes})
    for command in (k for k in problem.launches if isinstance(k, Command)):
        launches.append({"command": command.run})
    verified = verified if inputs.is_comparable or problem.can.builds_itself else "none"
    return {
        "device": device.name,
        "launches": launches,
        "outputs": inputs.results,
        "verified": verified,
    }


def _launch_lines(launched: dict[str, Any]) -> list[str]:
    if not launched:
        return []
    lines = [""]
    commands = [launch["command"] for launch in launched["launches"] if "command" in launch]
    if commands:
        verdict = "Not verified: it has no `passed`"
        if launched["verified"] == "command":
            verdict = "Its own check passed"
        return [*lines, f"Ran {commands[0]} on {launched['device']}. {verdict}."]
    for launch in launched["launches"]:
        sizes = "".join(
            f", {key} {' x '.join(map(str, launch[key]))}"
            for key in ("grid", "block")
            if key in launch
        )
        lines.append(f"Launched {launch['function']} on {launched['device']}{sizes}.")
    outputs = ", ".join(launched["outputs"])
    if outputs:
        verdict = VERIFIED[launched["verified"]].format(outputs)
    else:
        verdict = "Not verified: there is no output"
    return [*lines, f"{verdict}. The inputs and the guard bands are untouched."]


def _record(config: Config, build: Build) -> dict[str, Any]:
    resources = {name: build.metrics[name] for name in COLUMNS if name in build.metrics}
    outcome = {
        "status": build.status,
        "reason": build.reason,
        **resources,
        "log": build.log,
        "command": build.command,
    }
    return {"id": schedule_id(config), "config": config, **outcome}


def _show(title: str, results: list[tuple[Config, Build]]) -> None:
    knobs = list(results[0][0])
    columns = [name for name in COLUMNS if any(name in build.metrics for _, build in results)]
    headers = [*knobs, *(COLUMNS[name][0] for name in columns)]
    table = Table(
        *(Column(Text(header), justify="right") for header in headers),
        "status",
        box=None,
        pad_edge=False,
    )
    for config, build in results:
        figures = [
            COLUMNS[name][1].format(build.metrics[name]) if name in build.metrics else ""
            for name in columns
        ]
        cells = [Text(printable(str(cell))) for cell in (*config.values(), *figures)]
        table.add_row(*cells, Text(build.status, STYLES.get(build.status, "red")))
    console = Console(highlight=False)
    # Never cut a figure.
    console.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    click.echo(printable(title) + "\n")
    console.print(table)

    statuses = Counter(build.status for _, build in results)
    click.echo("\n" + ", ".join(f"{count} {status}" for status, count in statuses.items()))
    unusable = [(config, build) for config, build in results if build.status != Status.OK]
    for reason, count in Counter(build.reason for _, build in unusable).most_common():
        click.echo(f"{count:>5}  {printable(reason)}")
    logged = [(c, build) for c, build in unusable if build.status != Status.PRUNED and build.log]
    if logged:
        config, build = logged[0]
        lines = [
            f"The first failure, {describe(config)}:",
            *build.log.expandtabs().splitlines()[:LOG_LINES],
        ]
        again = ["", "To compile it again:", build.command] if build.command else []
        echo("", *map(printable, [*lines, *again]))
