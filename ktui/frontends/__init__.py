"""Front ends: the kernel languages whose programs ktui can capture, tune and apply winners to.

A new one is a package that follows `protocol.Frontend`, and a line in `FRONTENDS`. This module is
imported as each captured process starts, so it needs nothing beyond the standard library.

A new front end is a package here that follows `protocol.py`, and a line in `FRONTENDS`. Add its
variables to `core/environment.py`, and its cache folder to `devices/read_journal.py`.
`tests/capture/test_frontend.py` has a toy front end to copy.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ktui.frontends.protocol import Frontend

FRONTENDS = {
    "triton": "ktui.frontends.triton.frontend",
}
"""By the name under which programs import a library: the module that holds its `FRONTEND`."""


def frontend_for(library: str) -> "Frontend":
    """The front end of a library in `FRONTENDS`. The library itself is not imported."""
    frontend: Frontend = import_module(FRONTENDS[library]).FRONTEND
    return frontend


def installed_frontends() -> list["Frontend"]:
    """The front ends whose library this Python can import."""
    return [frontend_for(library) for library in FRONTENDS if find_spec(library)]
