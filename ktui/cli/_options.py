"""The options of a search, which `ktui FILE`, `ktui demo` and `ktui run` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from ktui.core.problem.shape import SHAPE_POLICIES
from ktui.core.study.settings import DEFAULT_TRIALS, STRATEGIES, Settings

F = TypeVar("F", bound=Callable[..., Any])
DEFAULTS = Settings()
SEARCH = [
    click.option(
        "--study", metavar="DIR", type=click.Path(), help="The study's folder. Default: one for each problem file."
    ),
    click.option("--trials", type=int, metavar="N", help=f"The study's total of trials. Default: {DEFAULT_TRIALS}."),
    click.option("--time", metavar="5m", help="The study's total of time, its final included."),
    click.option("--seed", type=int, metavar="S", help=f"Default: {DEFAULTS.seed}."),
    click.option("--strategy", type=click.Choice(STRATEGIES), help=f"Default: {DEFAULTS.strategy}."),
    click.option("--timeout", metavar="10s", help=f"For one launch. Default: {DEFAULTS.timeout_s:g}s."),
    click.option("--compile-timeout", metavar="2m", help=f"For one build. Default: {DEFAULTS.compile_timeout_s:g}s."),
    click.option("--shape", multiple=True, metavar="M=512,N=512", help="Replaces the file's shapes. Repeatable."),
    click.option("--prior", multiple=True, type=click.Path(), help="A study or recording to learn from. Repeatable."),
    click.option("--device", metavar="0|0,1|all", help="Default: the first."),
    click.option("--ray", metavar="ADDRESS", help="Run on the devices of a Ray cluster."),
    click.option("--detach", is_flag=True, help="Start the search and return."),
    click.option("--samples", type=int, metavar="N", help="Samples a trial. Default: as many as it needs."),
    click.option("--finalists", type=int, metavar="N", help=f"Leaders in the final. Default: {DEFAULTS.finalists}."),
    click.option("--final-samples", type=int, metavar="N", help="Samples a finalist. Default: as many as it needs."),
    click.option("--cold/--warm", default=None, help="Flush the GPU's L2 cache before each sample. Default: cold."),
    click.option("--stress/--no-stress", default=None, help="Also check finalists on large, tiny and constant inputs."),
    click.option("--holdout", type=float, metavar="SHARE", help="Of each class of shapes, to judge with only."),
    click.option(
        "--shape-policy",
        type=click.Choice(SHAPE_POLICIES),
        help=f"Shapes for costly steps. Default: {DEFAULTS.shape_policy}.",
    ),
    click.option(
        "--within",
        type=float,
        metavar="PERCENT",
        help=f"For the smallest set of schedules. Default: {DEFAULTS.within_percent:g}.",
    ),
    click.option("--plan", type=click.Path(), metavar="MANIFEST", help="Measure a plan from `ktui sample`."),
    click.option("--shard", metavar="I/N", help="Only this part of the plan, counted from 0."),
]


def search_options(command: F) -> F:
    for option in reversed(SEARCH):
        command = option(command)
    return command
