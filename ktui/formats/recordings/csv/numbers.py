"""Parsing numbers with the decimal marks and thousands separators of any locale."""

import re
import unicodedata
from collections.abc import Iterable

_GROUPING = "[ '’\u00a0\u202f\u2009]"


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    mark = re.escape(decimal)
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{re.escape(thousands)}|{_GROUPING})[0-9]{{3}})+)"
    return re.compile(rf"[-+]?(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def read_number(text: str, decimal_mark: str) -> int | float | None:
    text = text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    if len(text) > 100 or not _SPELLINGS[decimal_mark].fullmatch(text):
        return None
    plain = re.sub(rf"[^-+0-9eE{decimal_mark}]", "", text).replace(",", ".")
    return int(plain) if plain.lstrip("+-").isdigit() else float(plain)


def decimal_marks(cells: Iterable[str]) -> dict[str, str]:
    """Each decimal mark that some cell can only be read with, and the first such cell. `1,234` decides nothing."""
    found: dict[str, str] = {}
    for cell in cells:
        fitting = [mark for mark, spelling in _SPELLINGS.items() if len(cell) <= 100 and spelling.fullmatch(cell)]
        if len(fitting) == 1:
            found.setdefault(fitting[0], cell)
    return found
