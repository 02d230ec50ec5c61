"""Finds out whether another value of a knob gives the same results as the default."""

from ktui.drafting.draft import Draft, Values, evaluate
from ktui.drafting.observing.experiments import Agreement, Launch, compare, footprints
from ktui.drafting.observing.observer import LaunchFailed, Observer

ENLARGEMENTS = (4, 2)
LONGEST_ENLARGED_ARRAY = 2**15


class KnobTester:
    """Compares on the user's shape, and on a larger one too if that shape is small.

    Where one block or one turn of a loop does all the work, a wrong step between them is unseen.
    """

    def __init__(self, observer: Observer, draft: Draft) -> None:
        self._observer = observer
        self._draft = draft
        self._shapes: list[Values] = [{}]
        """The changes to the user's shape that give each shape to compare on."""
        larger = self._larger_shape()
        if larger:
            self._shapes.append(larger)

    def agreement(self, change: Values) -> Agreement:
        """The worst agreement with the default's results, when these knobs change."""
        worst = Agreement.SAME_BITS
        for shape in self._shapes:
            default = self._launch(shape)
            try:
                agreement = self._observer.run(compare, default, [self._launch(shape | change)])
            except LaunchFailed:
                agreement = Agreement.DIFFERENT
            if agreement == Agreement.DIFFERENT:
                return agreement
            if agreement == Agreement.WITHIN_ROUNDING:
                worst = agreement
        return worst

    def _larger_shape(self) -> Values:
        """Larger sizes on which the default runs quickly. Empty if there are none."""
        draft = self._draft
        for factor in ENLARGEMENTS:
            sizes: Values = {
                name: factor * evaluate(name, draft.values) for name in draft.data_sizes
            }
            lengths = [evaluate(array.expression, draft.values | sizes) for array in draft.arrays]
            if not sizes or max(lengths) > LONGEST_ENLARGED_ARRAY:
                continue
            try:
                self._observer.run(footprints, self._launch(sizes))
            except LaunchFailed:
                continue
            return sizes
        return {}

    def _launch(self, change: Values) -> Launch:
        return Launch(self._draft, self._draft.values | change, length=None)
