"""Choosing the schedules to try. Start at `searcher.py`.

Every strategy avoids repeats, and keeps to the rules, exclusions and holds from its very next
proposal. One seed gives one sequence, for the same results told in the same order. Nothing depends
on the name of a knob or of a file.

The default strategy, `strategies/guided.py`, starts around the middle of the space. Its models in
`surrogate/` then learn each schedule's fitness, in which a failure is a little worse than the
slowest result. Its candidates are the neighbours of the leaders and the pins, a random sample, and
the leaders of the other shapes. It picks the one with the highest upper confidence bound, less
penalties for its cost and for its chance of repeating a binary.

A new strategy is a subclass of `Strategy` in `strategies/`. Name it in `STRATEGIES`, both in
`searcher.py` and in `ktui/core/study/settings.py`. `tests/search/test_contract.py` then tests it.
"""
