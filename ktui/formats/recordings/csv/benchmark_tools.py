"""Rewriting the tables of Google Benchmark and hyperfine as plain ones: knobs, then a time with its unit."""

import re
from collections.abc import Iterator, Sequence

Cells = dict[str, str]

_RUN_SETTING = re.compile(r"(?:real|manual|process)_time|(?:iterations|repeats|min_time|min_warmup_time):.*")
_AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)")
_HYPERFINE = {"command", "mean", "stddev", "median", "user", "system", "min", "max"}


def plain_results(headings: Sequence[str], rows: Sequence[Sequence[str]], unused: str) -> list[Cells] | None:
    """A plain result for each row, empty where the row is none. None unless one of these tools wrote the table."""

    def results(keys: Sequence[str]) -> list[Cells]:
        return [dict(zip(keys, [*row, *[""] * len(keys)], strict=False)) for row in rows]

    keys = [heading.lower().replace(" ", "_") for heading in headings]
    if {"name", "iterations", "real_time", "cpu_time", "time_unit"} <= set(keys):
        return _google_benchmark(results(keys), unused)
    return _hyperfine(results(headings), headings) if set(headings) >= _HYPERFINE else None


def _google_benchmark(results: list[Cells], unused: str) -> list[Cells]:
    """Its knobs are in a name, such as BM_scan/tile:16/4. Statistics have rows too, with a suffix to the name."""
    runs = [_run_of(result) for result in results]
    plain = {name for name, statistic in runs if not statistic}
    knobs = [
        dict(_arguments(name)) if result["time_unit"] or result.get("error_message") else {}
        for (name, _), result in zip(runs, results, strict=True)
    ]
    blank = {key: unused for each in knobs for key in each}
    return [
        blank
        | own
        | {"real_time": f"{result['real_time']} {result['time_unit']}" if result["real_time"] else ""}
        | {"error": result.get("error_message", ""), "skipped": result.get("skipped", "")}
        if own and statistic == ("" if name in plain else "median")
        else {}
        for (name, statistic), own, result in zip(runs, knobs, results, strict=True)
    ]


def _run_of(result: Cells) -> tuple[str, str]:
    """The name of the benchmark, and of the statistic that this row holds, if any."""
    if result.get("run_name"):
        return result["run_name"], result.get("aggregate_name", "")
    match = _AGGREGATE.fullmatch(result["name"])
    return (match[1], match[2]) if match else (result["name"], "")


def _arguments(name: str) -> Iterator[tuple[str, str]]:
    family, *parts = name.split("/")
    yield "benchmark", family
    for number, part in enumerate((part for part in parts if not _RUN_SETTING.fullmatch(part)), 1):
        named = re.fullmatch(r"([^:]+):([^:]+)", part)
        yield (named[1], named[2]) if named else (f"arg{number}", part)


def _hyperfine(results: list[Cells], headings: Sequence[str]) -> list[Cells]:
    """It writes seconds, and names no unit. The command is a knob only where the parameters do not tell rows apart."""
    names = [name for name in headings if name not in {*_HYPERFINE, "times", "exit_codes", "memory_usage_byte"}]
    if not names or len({tuple(result[name] for name in names) for result in results}) < len(results):
        names = ["command", *names]
    return [
        {name.removeprefix("parameter_"): result[name] for name in names}
        | {"median_s": result["median"], "times": result.get("times", "")}
        | {"status": "crash" if re.search("[1-9]|null", result.get("exit_codes", "")) else ""}
        for result in results
    ]
