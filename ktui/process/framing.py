"""Pickled messages between ktui's own processes, each preceded by its length."""

import pickle
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # A child has no event loop, and starts a sixth sooner without this import.
    import asyncio

HEADER_BYTES = 8


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(HEADER_BYTES) + data


async def receive(reader: "asyncio.StreamReader") -> Any:
    """The next message; None once the other end is gone."""
    try:
        size = int.from_bytes(await reader.readexactly(HEADER_BYTES))
        return pickle.loads(await reader.readexactly(size))
    except (EOFError, OSError):
        return None
