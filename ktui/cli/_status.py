"""The JSON that `run`, `try`, `retime` and `ls` print about a study; see docs/formats.md."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from ktui.analysis.failure_groups import failure_groups
from ktui.cli._output import echo_json
from ktui.client.study import Study
from ktui.core.errors import KtuiError
from ktui.core.failure import clip
from ktui.core.statistics import Comparison
from ktui.core.study.candidate import Candidate
from ktui.core.study.results import gain_chance
from ktui.core.study.revision import Revision
from ktui.core.study.revision_verdict import better_revision, verdict
from ktui.core.study.state import StudyState
from ktui.formats.export.winners import winners_document

VERSION = 1
MOST_CAUSES = 10
LOG_CHARACTERS = 2000


def status(study: Study) -> dict[str, Any]:
    """A study's progress, winners, verdict and failures."""
    state = study.state
    revision = state.revision
    document = winners_document(state)
    counts = ("trials", "failed", "pruned", "valid_schedules", "seconds")
    progress = {key: document["search"][key] for key in counts}
    progress["budget_trials"] = state.expected_trials
    progress["budget_seconds"] = state.budget.seconds
    progress["stop_reason"] = document["stop_reason"]
    progress["gain_chance"] = gain_chance(state, None)
    captured: dict[str, Any] = {
        key: document[key] for key in ("proposals", "left_to_triton") if key in document
    }
    return {
        "version": VERSION,
        "study": str(study.folder),
        "state": study.run_state,
        "name": revision.problem.name,
        "timing": document["timing_source"],
        "progress": progress,
        "best": next(iter(document["winners"]), None),
        "winners": document["winners"],
        **captured,
        "revision": _revision(state),
        "failures": _failures(state),
        "warnings": document["warnings"],
    }


def result(candidate: Candidate, revision: Revision) -> dict[str, Any]:
    """One schedule's outcome on one shape."""
    outcome: dict[str, Any] = {
        "id": candidate.id,
        "config": candidate.config,
        "shape": revision.fields[candidate.shape],
        "status": candidate.status,
        "reason": candidate.reason,
    }
    if not candidate.ok:
        return outcome | {"median_ms": None, "log": clip(candidate.trial.log, LOG_CHARACTERS)}
    standing = candidate.standing
    if standing is None:
        return outcome | {"median_ms": candidate.median_ms, "versus_best": None}
    versus = standing.versus
    versus_best = {
        "verdict": versus.verdict,
        "ratio": versus.ratio,
        "interval": [versus.low, versus.high],
    }
    return outcome | {"median_ms": standing.median_ms, "versus_best": versus_best}


@contextmanager
def json_document(enabled: bool) -> Iterator[dict[str, Any]]:
    """Yield a document to fill in, and print it if `enabled`, even after an error."""
    document: dict[str, Any] = {"version": VERSION}
    try:
        yield document
    except (KtuiError, OSError) as error:
        document["error"] = str(error)
        raise
    except (KeyboardInterrupt, click.Abort):
        document["error"] = "Interrupted."
        raise
    except Exception as error:
        document["error"] = f"This is a bug in ktui: {type(error).__name__}: {error}"
        raise
    finally:
        if enabled:
            echo_json(document)


def _revision(state: StudyState) -> dict[str, Any]:
    revision = state.revision
    judged = state.revision.judged
    comparisons = judged.comparisons if judged else {}

    def compared(shape: str, versus: Comparison) -> dict[str, Any]:
        speedup = {"speedup": 1 / versus.ratio, "interval": [1 / versus.high, 1 / versus.low]}
        return {"shape": revision.fields.get(shape), "verdict": versus.verdict, **speedup}

    lost_a_shape = any(
        tried and not any(candidate.ok for candidate in tried.values())
        for tried in revision.by_shape.values()
    )
    return {
        "number": revision.number,
        "verdict": verdict(revision),
        "regressed": lost_a_shape or bool(better_revision(state)),
        "against": judged and judged.against,
        "interleaved": judged and judged.interleaved,
        "not_compared": (judged and judged.outdated) or None,
        "shapes": [compared(*item) for item in comparisons.items()],
    }


def _failures(state: StudyState) -> list[dict[str, Any]]:
    """The commonest causes of failure, each with its count, its pattern and its first trial."""
    found = []
    for group in failure_groups(state)[:MOST_CAUSES]:
        example = result(group.example, state.revision)
        found.append({"count": len(group.members), "pattern": group.pattern, **example})
    return found
