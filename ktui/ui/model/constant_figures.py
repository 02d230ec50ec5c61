"""The figures that are the same in all of a shape's trials, which need no column in the table."""

from ktui.core.study.candidate import Candidate
from ktui.core.study.revision import Revision

SAMPLE_COUNT = "samples"


class ConstantFigures:
    """Follows a shape's trials as they arrive, and reads each one only once."""

    def __init__(self, shape: str) -> None:
        self._shape = shape
        self._trials_read = 0
        self.values: dict[str, float] | None = None
        """Each metric that all passing trials agree on, and `SAMPLE_COUNT` if they agree on that.

        None until a trial has passed.
        """

    def catch_up(self, revision: Revision) -> None:
        arrived = revision.trials[self._trials_read :]
        self._trials_read = len(revision.trials)
        passing = [trial for trial in arrived if trial.shape == self._shape and trial.ok]
        if not passing:
            return
        if self.values is None:
            first = passing[0].trial
            self.values = first.metrics | {SAMPLE_COUNT: len(first.samples_ms)}
        for name, value in list(self.values.items()):
            if any(_figure(candidate, name) != value for candidate in passing):
                del self.values[name]


def _figure(candidate: Candidate, name: str) -> float | None:
    if name == SAMPLE_COUNT:
        return len(candidate.trial.samples_ms)
    return candidate.trial.metrics.get(name)
