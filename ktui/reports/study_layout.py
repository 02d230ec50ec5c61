"""Laying out a study's report data as headings, tables and plots."""

from collections.abc import Callable, Iterator

from ktui.analysis.profiling.profile import figure
from ktui.analysis.roofline import rate
from ktui.core.formatting import clock, counted, duration
from ktui.core.schedule import describe, differences
from ktui.core.statistics import Comparison
from ktui.core.study.wording import TIE_RULE, interval_text, ratio_text, verdict_text
from ktui.reports import plots
from ktui.reports.formatting import opportunity_table, percent, time_heading, times, with_interval
from ktui.reports.render.document import (
    Block,
    Heading,
    Highlights,
    Item,
    Items,
    Listing,
    Paragraph,
    Verdict,
    table,
)
from ktui.reports.study_data import Record

FAILURE_GROUPS = 20
LOGS = 5
NOTES = 20
LISTED_VALUES = 16
COUNTER_COLUMNS = 6
LISTED_IDS = 5
TRIALS_A_VALUE = 3
Blocks = Iterator[Block]


def report_page(report: Record) -> list[Block]:
    sections = {
        "Winners": _winners(report),
        "Advice": _by_shape(report, _advice),
        "Search": _by_shape(report, _search),
        "History": _history(report),
        "Failures": _failures(report),
        "Knob effects": _by_shape(report, _effects),
        "Roofline": _roofline(report),
        "Profiles": _profiles(report),
        "Environment": _environment(report),
        "Verdict": iter(
            [Verdict(report["verdict"], [reason["text"] for reason in report["reasons"]])]
        ),
    }
    blocks = list(_summary(report))
    for title, section in sections.items():
        content = list(section)
        if content:
            blocks += [Heading(title), *content]
    return blocks


def _by_shape(report: Record, section: Callable[[Record, str], Blocks]) -> Blocks:
    for detail in report["shapes"]:
        content = list(section(detail, time_heading(report["timing_source"])))
        if content:
            if len(report["winners"]) > 1 or len(report["shapes"]) > 1:
                yield Heading(detail["shape_name"], 3)
            yield from content


def _summary(report: Record) -> Blocks:
    search = report["search"]
    winners = report["winners"]
    timing = report["timing_source"]
    yield Heading(f"Tuning report: {report['problem']}", 1)
    spent = f"{counted(search['trials'], 'trial')} in {clock(search['seconds'])}"
    device = report["environment"].get("device")
    yield Paragraph(f"Revision {report['revision']} on {device}. {spent}, with {timing} times.")
    figures: dict[str, str | None] = {}
    if len(winners) == 1:
        roof = winners[0]["roofline"] or {}
        figures = {
            f"Best time, {timing}": duration(winners[0]["median_ms"]),
            "Gain over the default": with_interval(winners[0]["gain"]),
            "Of peak": percent(roof.get("share_of_peak"), 0),
            "Over the baseline": times(roof.get("speedup_over_baseline")),
        }
    elif winners:
        figures = {
            "Shapes": str(len(winners)),
            "Geometric-mean gain": with_interval(report["across_shapes"]["gain"]),
        }
    yield Highlights(
        {name: value for name, value in (figures | {"Verdict": report["verdict"]}).items() if value}
    )


def _timed(entry: Record, heading: str) -> Record:
    interval = interval_text(*entry["interval_ms"]) if entry["interval_ms"] else None
    return {"id": entry["id"][:8], heading: duration(entry["median_ms"]), "95% interval": interval}


def _winners(report: Record) -> Blocks:
    winners = report["winners"]
    across = report["across_shapes"]
    if not winners:
        yield Paragraph(
            "There is no winner: no schedule has passed, or all that did are ruled out."
        )
        return
    yield table(_winner_row(winner, time_heading(report["timing_source"])) for winner in winners)
    common_checks = [
        check
        for check in winners[0]["checks"]
        if all(check in winner["checks"] for winner in winners)
    ]
    if common_checks:
        subject = "every winner" if across else "the winner"
        yield Paragraph(f"After the search, {subject} was checked on: {'; '.join(common_checks)}.")
    if across:
        within = f"fewest within {across['smallest_set']['within_percent']:g}% on every shape"
        picks = {"best single schedule": across["best_single"], within: across["smallest_set"]}
        yield table(_pick_row(name, pick) for name, pick in picks.items() if pick)


def _winner_row(winner: Record, heading: str) -> Record:
    shape = winner["shape_name"]
    if winner["held_out"]:
        shape += " (held out)"
    return {
        "shape": shape,
        **_timed(winner, heading),
        "gain over default": with_interval(winner["gain"]),
        "schedule": describe(winner["config"]),
    }


def _pick_row(name: str, pick: Record) -> Record:
    """A row on one way of choosing schedules for all shapes."""
    ids = " ".join(id[:8] for id in pick["ids"][:LISTED_IDS])
    if len(pick["ids"]) > LISTED_IDS:
        ids += " …"
    return {
        "across shapes": name,
        "id": ids,
        "schedules": len(pick["ids"]),
        "weighted regret": percent(pick["regret"]),
        "on held-out shapes": percent(pick["held_out_regret"]),
    }


def _advice(detail: Record, _: str) -> Blocks:
    if detail["advice"]:
        yield Items(
            [
                Item(item["text"], item["evidence"], item["command"] or "")
                for item in detail["advice"]
            ]
        )


def _search(detail: Record, heading: str) -> Blocks:
    leaders = detail["leaders"]
    if not (leaders):
        return
    yield plots.progress_plot(detail, heading)
    quality = detail["prediction_quality"]
    if quality:
        correlation = f"a rank correlation of {quality['rank_correlation']:.2f} with the times"
        yield Paragraph(f"The model's last {quality['trials']} predictions had {correlation}.")

    def row(leader: Record) -> Record:
        versus = leader["versus_winner"]
        changes = differences(leader["config"], leaders[0]["config"])
        marks = [
            verdict_text(Comparison(**versus)) if versus else "best",
            *(mark for mark in ("default", "pinned") if leader[mark]),
        ]
        return _timed(leader, heading) | {
            "samples": leader["samples"],
            "over the best": with_interval(versus),
            "standing": ", ".join(marks),
            "differs in": describe(changes),
        }

    yield table(map(row, leaders))
    if any((leader["versus_winner"] or {}).get("verdict") == "tied" for leader in leaders):
        yield Paragraph(TIE_RULE)
    if leaders[0]["samples"] > 1:
        yield plots.leaders_plot(leaders, heading)


def _history(report: Record) -> Blocks:
    results = report["history"]
    heading = time_heading(report["timing_source"])
    if report["winners"]:
        shape = report["winners"][0]["shape"]
    else:
        shape = next((shape for result in results for shape in result["best_ms"]), "")
    if len(results) > 1 and any(shape in result["best_ms"] for result in results):
        yield plots.history_plot(results, shape, heading)
    yield table(
        {
            "revision": result["number"],
            "changed": ", ".join(result["changed"]),
            "trials": f"{result['trials']:,}",
            "id": result["best"].get(shape, "")[:8],
            heading: duration(result["best_ms"][shape]) if shape in result["best_ms"] else None,
            "verdict": result["verdict"],
            "why": result["reason"],
        }
        for result in results
    )
    yield from (
        Listing(f"What revision {r['number']} changed", r["diff"], "diff")
        for r in results
        if r["diff"]
    )


def _failures(report: Record) -> Blocks:
    groups = report["failures"]
    search = report["search"]
    failed = sum(group["members"] for group in groups)
    text = f"{failed:,} of {counted(search['trials'], 'trial')} failed."
    if search["pruned"]:
        text += f" The device's limits ruled out {counted(search['pruned'], 'schedule')}."
    if len(groups) > FAILURE_GROUPS:
        text += f" The largest {FAILURE_GROUPS} of {len(groups):,} groups follow."
    yield Paragraph(text)
    yield table(
        {
            "trials": f"{group['members']:,}",
            "status": group["status"],
            "cause": group["cause"],
            "pattern": group["pattern"],
        }
        for group in groups[:FAILURE_GROUPS]
    )
    for group in groups[:LOGS]:
        example = group["example"]
        if example["log"]:
            title = f"Log of {example['id'][:8]} ({group['status']})"
            yield Listing(title, f"{describe(example['config'])}\n{example['log']}")


def _effects(detail: Record, _: str) -> Blocks:
    effects = detail["knob_effects"]
    if not (effects):
        return
    yield plots.effects_plot(effects)
    trials = sum(value["trials"] for value in effects[0]["values"])
    rough = trials < TRIALS_A_VALUE * sum(len(effect["values"]) for effect in effects)
    caution = ", which is few: an untried schedule may cost less" if rough else ""
    yield Paragraph(f"These rest on {counted(trials, 'passing trial')}{caution}.")

    def by_value(effect: Record) -> str:
        shown = effect["values"][:LISTED_VALUES]
        listed = ", ".join(f"{each['value']}: {ratio_text(each['ratio'])}" for each in shown)
        if len(effect["values"]) > LISTED_VALUES:
            listed += ", …"
        return listed

    yield table(
        {
            "knob": e["knob"],
            "importance": percent(e["importance"], 0),
            "in the best": e["best"],
            "cost of each value": by_value(e),
        }
        for e in effects
    )


def _roofline(report: Record) -> Blocks:
    winners = [winner for winner in report["winners"] if winner["roofline"]]
    if not winners:
        if report["winners"]:
            yield Paragraph("The problem gives neither flops nor bytes, so it has no roofline.")
        return
    points = [
        (winner["shape_name"] if len(winners) > 1 else "winner", winner["roofline"])
        for winner in winners
    ]
    defaults = {detail["shape"]: detail["default"] for detail in report["shapes"]}
    default = defaults.get(winners[0]["shape"])
    if len(winners) == 1 and default and default["roofline"] and default["id"] != winners[0]["id"]:
        points.append(("default", default["roofline"]))
    peaks = winners[0]["roofline"]["peaks"]
    placed = [point for point in points if point[1]["intensity"]]
    if peaks and placed:
        yield plots.roofline_plot(peaks, placed)
    yield table(
        {
            "schedule" if len(winners) == 1 else "winner on": label,
            "arithmetic": roof["flops_per_s"] and rate(roof["flops_per_s"], "FLOP/s"),
            "traffic": roof["bytes_per_s"] and rate(roof["bytes_per_s"], "B/s"),
            "operations per byte": roof["intensity"] and f"{roof['intensity']:,.2f}",
            "bound by": roof["bound"],
            "of peak": percent(roof["share_of_peak"], 0),
            "over the baseline": times(roof["speedup_over_baseline"]),
        }
        for label, roof in points
    )
    timing = f"These rates rest on {report['timing_source']} times."
    if peaks:
        ceilings = f"{rate(peaks['flops_per_s'], 'FLOP/s')} and {rate(peaks['bytes_per_s'], 'B/s')}"
        yield Paragraph(f"{timing} The device's peaks are {ceilings}.")
    else:
        yield Paragraph(f"{timing} No peaks were measured.")


def _profiles(report: Record) -> Blocks:
    profiles = report["profiles"]
    if not (profiles):
        return
    yield table(
        {
            "id": profile["id"][:8],
            "shape": profile["shape"],
            "set": profile["counter_set"],
            "status": profile["status"].replace("_", " "),
            "findings": "; ".join(
                filter(None, [*(b["evidence"] for b in profile["bottlenecks"]), profile["message"]])
            ),
        }
        for profile in profiles
    )
    yield opportunity_table(report["opportunities"])
    launches = [(profile, launch) for profile in profiles for launch in profile["launches"]]
    columns = {
        f"{number}. {profile['id'][:8]} {launch['kernel']}": launch["counters"]
        for number, (profile, launch) in enumerate(launches[-COUNTER_COLUMNS:], 1)
    }
    yield table(
        {"counter": name, "available": percent(share, 0)}
        | {
            label: figure(counters[name]) if name in counters else None
            for label, counters in columns.items()
        }
        for name, share in report["counter_availability"].items()
    )


def _environment(report: Record) -> Blocks:
    search = report["search"]
    facts = report["environment"] | {
        "study": report["study"],
        "search": f"{search['strategy']}, seed {search['seed']}; ended by: {search['stop_reason']}",
        "space": counted(search["valid_schedules"], "valid schedule"),
        **{name: "; ".join(search[name][:NOTES]) for name in ("rules", "excluded", "priors")},
    }
    yield table({"item": name, "value": fact} for name, fact in facts.items() if fact)
    if report["notes"]:
        yield Items([Item(note) for note in report["notes"][-NOTES:]])
