"""The exceptions that ktui shows to the user as one message, with the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches

from ktui.core.formatting import listing


class KtuiError(Exception):
    """An error that ends the command, which prints the message and exits with `exit_status`."""

    exit_status = 1


class InputError(KtuiError, ValueError):
    """A file, an option or the machine's set-up is wrong, and the user can put it right."""

    exit_status = 2


class DeviceError(KtuiError):
    """The device failed in a way that is no schedule's fault. The study stays resumable."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name: the closest one, or else all of them."""
    names = list(known)
    by_lower = {name.lower(): name for name in names}
    if close := get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5):
        return f"Did you mean {by_lower[close[0]]}?"
    return f"Known names: {listing(names, 40)}." if names else ""


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(f"{purpose} needs ktui's '{extra}' extra. In ktui's checkout, run: pip install '.[{extra}]'")
