"""Parses a sampling plan's budget and seed, and divides a budget among several problems.

A weights file is JSON such as `{"version": "1.0", "weights": {"gemm": 0.7, "conv": 0.3}}`, by the
problems' names. What a small space cannot use goes to the other problems.
"""

import hashlib
from collections.abc import Mapping
from datetime import date
from fractions import Fraction

from ktui.core.errors import InputError

TIERS = {"daily": 8000, "weekly": None}
_MOST_DIGITS = 18
"""A number with this many digits still fits in 64 bits."""


def parse_budget(text: str) -> int | None:
    """Parse a budget or tier into a number of schedules, or None for all of them."""
    word = text.strip().lower().replace(",", "").replace("_", "")
    if word in TIERS:
        return TIERS[word]
    if not word.isdecimal() or len(word) > _MOST_DIGITS or int(word) == 0:
        raise InputError(
            f"The budget {text!r:.40} is neither a positive whole number nor a tier: daily or "
            "weekly."
        )
    return int(word)


def parse_seed(text: str, today: date) -> int:
    """Parse a seed: a whole number, or the word `today`.

    `today` gives a seed that all jobs of a day share, and that changes daily.
    """
    word = text.strip().lower()
    if word == "today":
        digest = hashlib.sha256(today.isoformat().encode()).hexdigest()
        return int(digest[-8:], 16)
    if not word.isdecimal() or len(text) > _MOST_DIGITS:
        raise InputError(f"--seed is {text!r:.40}. Use a whole number from 0, or the word today.")
    return int(text)


def allocate(budget: int, weights: Mapping[str, float], sizes: Mapping[str, int]) -> dict[str, int]:
    """Divide `budget` among problems by weight, giving none more than the size of its space.

    What a small space cannot use goes to the other problems.
    """
    if any(weights.values()):
        # From the decimal text, so that 0.35 of 8,000 is 2,800 and not one less.
        waiting = {name: Fraction(str(weight)) for name, weight in weights.items()}
    else:
        waiting = dict.fromkeys(weights, Fraction(1))
    shares = dict.fromkeys(weights, 0)
    while any(waiting.values()):
        fair_shares = _divide(budget, waiting)
        too_small = [name for name in waiting if sizes[name] < fair_shares[name]]
        if not too_small:
            return shares | fair_shares
        for name in too_small:
            shares[name] = sizes[name]
            budget -= sizes[name]
            del waiting[name]
    return shares


def _divide(budget: int, weights: Mapping[str, Fraction]) -> dict[str, int]:
    """Divide `budget` into whole shares by weight. The heaviest get what rounding leaves over."""
    total_weight = sum(weights.values())
    shares = {name: int(budget * weight / total_weight) for name, weight in weights.items()}
    left_over = budget - sum(shares.values())
    heaviest_first = sorted(weights, key=lambda name: -weights[name])
    for name in heaviest_first[:left_over]:
        shares[name] += 1
    return shares
