"""Laying out a comparison's data as headings and tables."""

from ktui.core.formatting import duration
from ktui.reports.comparison_data import COMPETITIVE
from ktui.reports.formatting import opportunity_table, percent, time_heading, with_interval
from ktui.reports.render.document import Block, Heading, Paragraph, Verdict, table
from ktui.reports.study_data import Record


def comparison_page(comparison: Record) -> list[Block]:
    headings = {
        study["study"]: time_heading(study["timing_source"]) for study in comparison["studies"]
    }
    tables = {
        "Studies": table(
            {
                "study": study["study"],
                "strategy": study["strategy"],
                "trials": f"{study['trials']:,}",
                "regret": percent(study["weighted_regret"]),
                f"speed-up over {comparison['baseline']}": with_interval(study["speedup"]),
                "over its default": with_interval(study["gain_over_default"]),
                "note": None if study["comparable"] else "not comparable",
            }
            for study in comparison["studies"]
        ),
        "Winners by shape": table(
            {
                "shape": winner["shape"],
                "study": winner["study"],
                "id": winner["id"][:8],
                **dict.fromkeys(headings.values()),
                headings[winner["study"]]: duration(winner["median_ms"]),
                "regret": percent(winner["regret"]),
            }
            for winner in comparison["winners"]
        ),
        "Strategies at matched budgets": table(
            {
                "strategy": row["strategy"],
                "runs": row["runs"],
                "trials": f"{row['trials']:,}",
                "mean regret": percent(row["mean_regret"]) or "n/a",
                "worst": percent(row["worst_regret"]) or "n/a",
            }
            for row in comparison["strategies"]
        ),
        "Agreement between runs": table(
            {
                "shape": row["shape"],
                "runs": row["runs"],
                "same winner": percent(row["same_winner"], 0),
                f"within {COMPETITIVE:.0%} of the best": percent(row["competitive"], 0),
                "spread": percent(row["spread"]),
            }
            for row in comparison["agreement"]
        ),
        "Opportunities": opportunity_table(comparison["opportunities"]),
    }
    blocks: list[Block] = [Heading(f"Comparison with {comparison['baseline']}", 1)]
    if not comparison["comparable"]:
        blocks.append(Paragraph("These studies are not comparable. The verdict says why."))
    for title, content in tables.items():
        if not content.frame.empty:
            blocks += [Heading(title), content]
    reasons = [reason["text"] for reason in comparison["reasons"]]
    return [*blocks, Heading("Verdict"), Verdict(comparison["verdict"], reasons)]
