"""The SVG plots of a study's report."""

import math
from collections.abc import Callable, Sequence

from ktui.analysis.roofline import rate
from ktui.analysis.subsample import thin
from ktui.core.formatting import duration, time_unit
from ktui.core.statistics import quantile
from ktui.core.study.wording import ratio_text
from ktui.reports.render.document import Plot
from ktui.reports.render.svg import BOTTOM, TOP, WIDTH, Canvas, Point, Scale
from ktui.reports.study_data import Record

ROW = 26
PANELS = 12
PANELS_ACROSS = 4
PANEL_HEIGHT = 150
BARS = 16
CHARACTER_WIDTH = 7
MOST_LEADERS = 12


def progress_plot(detail: Record, heading: str) -> Plot:
    """Each trial's time as a dot, with the best so far as a step curve."""
    steps = detail["progress"]
    trials = detail["some_trials"]
    default = detail["default"]
    times = [ms for _, ms in trials if ms] + [step["ms"] for step in steps]
    if default:
        times.append(default["median_ms"])
    x = Scale(0, detail["trials"] * 1.01 + 0.5)
    y = Scale.around(times)
    canvas = Canvas("Each trial's time, and the best so far", 300, x, y)
    canvas.y_axis(heading, _time_labels(y))
    canvas.x_axis("trial", least_step=1, grid=False)
    for trial, ms in trials:
        if ms:
            canvas.dot(canvas.at(trial, ms), "plain faint")
        else:
            across, _ = canvas.at(trial, y.low)
            canvas.bar((across - 0.5, canvas.bottom - 6), 1.5, 6, "failed")
    if default:
        _, height = canvas.at(0, default["median_ms"])
        canvas.line([(canvas.left, height), (canvas.right, height)], "reverted dashed")
        label = f"default, {duration(default['median_ms'])}"
        canvas.text((canvas.right, height - 6), label, "end", "reverted")
    records = [(step["trial"], step["ms"]) for step in steps]
    canvas.line(_step_curve(canvas, records, detail["trials"]), "accent")
    for trial, ms in thin(records, 60):
        canvas.dot(canvas.at(trial, ms), "accent", 3.5, f"trial {trial}: {duration(ms)}")
    if len(trials) == detail["trials"]:
        caption = "Each trial, and the best so far."
    else:
        caption = f"{len(trials):,} of {detail['trials']:,} trials, and the best so far."
    if any(ms is None for _, ms in trials):
        caption += " Red ticks are failures."
    return Plot(caption, canvas.svg())


def _time_labels(scale: Scale) -> Callable[[float], str]:
    """The function that labels the ticks of an axis of times, all in one unit."""
    unit = time_unit(scale.high)
    return lambda ms: f"{ms / unit.in_ms:.5g} {unit.name}"


def _step_curve(canvas: Canvas, points: Sequence[Point], last_x: float) -> list[Point]:
    """The corners, in pixels, of a line that is level from each point to the next."""
    ends = [x for x, _ in points[1:]] + [last_x]
    corners = []
    for (start, y), end in zip(points, ends, strict=False):
        corners += [canvas.at(start, y), canvas.at(end, y)]
    return corners


def leaders_plot(leaders: Sequence[Record], heading: str) -> Plot:
    """A strip plot of the leaders' samples. Outliers would squeeze the rest, and are cut off."""
    slowest_ms = 1.5 * leaders[0]["median_ms"]
    close = [leader for leader in leaders if leader["median_ms"] <= slowest_ms][:MOST_LEADERS]
    samples = sorted(ms for leader in close for ms in leader["samples_ms"])
    fence = min(samples[-1], 3 * quantile(samples, 0.75) - 2 * quantile(samples, 0.25))
    x = Scale.around(
        [samples[0], fence, *(ms for leader in close for ms in leader["interval_ms"] or ())]
    )
    canvas = Canvas(
        "The leaders' samples",
        TOP + BOTTOM + ROW * len(close),
        x,
        Scale(len(close) - 0.5, -0.5),
        left=84,
    )
    canvas.x_axis(heading, _time_labels(x))
    for row, leader in enumerate(close):
        style = "plain" if row else "accent"
        canvas.text(
            (canvas.left - 10, canvas.at(x.low, row)[1] + 4), leader["id"][:8], "end", style
        )
        for index, ms in enumerate(leader["samples_ms"]):
            if ms <= x.high:
                canvas.dot(canvas.at(ms, row + (index % 7 - 3) / 14), f"{style} faint", 2)
        if leader["interval_ms"]:
            canvas.line([canvas.at(ms, row) for ms in leader["interval_ms"]], "ink")
        canvas.dot(canvas.at(leader["median_ms"], row), "ink", 4, duration(leader["median_ms"]))
    caption = (
        "The closest leaders' samples, with each median and its 95% interval. Far outliers are "
        "cut off."
    )
    return Plot(caption, canvas.svg())


def history_plot(results: Sequence[Record], shape: str, heading: str) -> Plot:
    x = Scale(results[0]["number"] - 0.5, results[-1]["number"] + 0.5)
    y = Scale.around(
        (result["best_ms"][shape] for result in results if shape in result["best_ms"]), margin=0.25
    )
    canvas = Canvas("Each revision's best", 240, x, y)
    canvas.y_axis(heading, _time_labels(y))
    canvas.x_axis("revision", least_step=1, grid=False)
    kept = [
        (r["number"], r["best_ms"][shape])
        for r in results
        if r["verdict"] == "kept" and shape in r["best_ms"]
    ]
    canvas.line(_step_curve(canvas, kept, x.high), "kept dashed")
    for result in results:
        across, up = canvas.at(result["number"], result["best_ms"].get(shape, y.low))
        canvas.dot((across, up), result["verdict"], 5, result["reason"])
        if len(results) <= 14:
            canvas.text((across + 8, up - 7), result["verdict"], "start", result["verdict"])
    where = f" on {shape}" if shape else ""
    return Plot(
        f"Each revision's best{where}. The line follows those that were kept.", canvas.svg()
    )


def effects_plot(effects: Sequence[Record]) -> Plot:
    """A bar chart for each knob, all to one scale."""
    effects = effects[:PANELS]
    log_ratios = [math.log(value["ratio"]) for effect in effects for value in effect["values"]]
    tallest = max(log_ratios) or 1.0
    rows = math.ceil(len(effects) / PANELS_ACROSS)
    canvas = Canvas("Each knob's effect", PANEL_HEIGHT * rows, Scale(0, 1), Scale(0, 1))
    for index, effect in enumerate(effects):
        row, column = divmod(index, PANELS_ACROSS)
        _draw_effect(canvas, effect, column * WIDTH / PANELS_ACROSS, row * PANEL_HEIGHT, tallest)
    caption = (
        "The cost of each value: the fastest schedule that has it, over the best. Percentages "
        "are each knob's share of the variation in time."
    )
    return Plot(caption, canvas.svg())


def _draw_effect(canvas: Canvas, effect: Record, left: float, top: float, tallest: float) -> None:
    """Draw one knob's bars. A bar of full height has the logarithmic ratio `tallest`."""
    width = WIDTH / PANELS_ACROSS - 28
    floor = top + PANEL_HEIGHT - 34
    canvas.text((left, top + 16), _short(effect["knob"], 22), style="ink")
    canvas.text((left + width, top + 16), f"{effect['importance']:.0%}", "end")
    canvas.line([(left, floor), (left + width, floor)], "grid")
    values = thin(effect["values"], BARS)
    slot = width / len(values)
    thickness = min(slot * 0.7, 36)
    label_length = min(max(len(str(value["value"])) for value in values) + 1, 8)
    bars_per_label = math.ceil(label_length * CHARACTER_WIDTH / slot)
    for place, value in enumerate(values):
        middle = left + (place + 0.5) * slot
        height = 3 + max(math.log(value["ratio"]), 0) / tallest * (PANEL_HEIGHT - 78)
        is_best = value["value"] == effect["best"]
        hint = f"{value['value']}: {ratio_text(value['ratio'])}, from {value['trials']:,} trials"
        style = "accent" if is_best else "plain faint"
        canvas.bar((middle - thickness / 2, floor - height), thickness, height, style, hint)
        if place % bars_per_label == 0:
            room = int(slot * bars_per_label / CHARACTER_WIDTH)
            canvas.text((middle, floor + 15), _short(str(value["value"]), room), "middle")
        if slot >= 33:
            label = "best" if is_best else f"{value['ratio']:.2f}"
            style = "accent" if is_best else "plain"
            canvas.text((middle, floor - height - 5), label, "middle", style)


def roofline_plot(peaks: Record, points: Sequence[tuple[str, Record]]) -> Plot:
    flops = peaks["flops_per_s"]
    bandwidth = peaks["bytes_per_s"]
    ridge = flops / bandwidth
    intensities = [roof["intensity"] for _, roof in points]
    speeds = [roof["flops_per_s"] for _, roof in points]
    x = Scale(min(ridge, *intensities) / 8, max(ridge, *intensities) * 8, log=True)
    y = Scale(min(x.low * bandwidth, min(speeds) / 2), max(flops, *speeds) * 2, log=True)
    canvas = Canvas("Roofline", 320, x, y, left=96)
    canvas.y_axis("", lambda tick: rate(tick, "FLOP/s"))
    canvas.x_axis("operations per byte")
    canvas.line(
        [canvas.at(x.low, x.low * bandwidth), canvas.at(ridge, flops), canvas.at(x.high, flops)],
        "ink",
    )
    canvas.text(
        (canvas.right - 6, canvas.at(x.high, flops)[1] - 8), rate(flops, "FLOP/s"), "end", "ink"
    )
    across, up = canvas.at(x.low * 2, x.low * 2 * bandwidth)
    canvas.text((across, up - 10), rate(bandwidth, "B/s"), "end", "ink")
    for label, roof in points:
        style = "reverted" if label == "default" else "accent"
        across, up = canvas.at(roof["intensity"], roof["flops_per_s"])
        canvas.dot((across, up), style, 5, f"{label}: {rate(roof['flops_per_s'], 'FLOP/s')}")
        if len(points) <= 4:
            side = -1 if label == "default" else 1
            canvas.text(
                (across + 10 * side, up + 5),
                _short(label, 26),
                "end" if side < 0 else "start",
                style,
            )
    return Plot(f"Peaks measured on the device ({peaks['method']}).", canvas.svg())


def _short(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 1, 1)] + "…"
