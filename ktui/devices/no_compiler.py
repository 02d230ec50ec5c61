"""The `Compiler` for kinds of device that compile nothing ahead of time."""

from collections.abc import Callable
from dataclasses import dataclass

from ktui.core.device_info import Build
from ktui.core.schedule import Config, Fields


@dataclass
class NoCompiler:
    as_source: Callable[[Config], str]
    """Formats a schedule for the "Source" listing."""
    identity: str = ""

    def build(self, config: Config, fields: Fields) -> Build:
        return Build()

    def listings(self, config: Config, fields: Fields) -> dict[str, str]:
        return {"Source": self.as_source(config)}
