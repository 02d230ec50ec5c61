"""The text of `tuned.json`, laid out for a code review: a changed winner is one changed line."""

import json
import textwrap
from collections.abc import Iterable
from typing import Any

import msgspec

from ktui.formats.tuned.layout import VERSION, TunedKernel
from ktui.formats.winners_reader import TUNED_FORMAT

INDENT = "  "


def tuned_text(kernels: Iterable[TunedKernel]) -> str:
    in_order = sorted(kernels, key=lambda kernel: kernel.identity)
    entries = [_kernel_text(kernel) for kernel in in_order]
    members = [
        f'"format": "{TUNED_FORMAT}"',
        f'"version": {VERSION}',
        f'"kernels": {_block("[", entries, "]")}',
    ]
    return _block("{", members, "}") + "\n"


def _kernel_text(kernel: TunedKernel) -> str:
    """A line for each field, and for each item of a list."""
    members = []
    for name, value in msgspec.to_builtins(kernel).items():
        if isinstance(value, list):
            text = _block("[", [_line(item) for item in value], "]")
        else:
            text = _line(value)
        members.append(f'"{name}": {text}')
    return _block("{", members, "}")


def _line(value: Any) -> str:
    """A value on one line, with names in order. A key comes before its config."""
    if isinstance(value, dict) and isinstance(value.get("key"), dict):
        members = [f'"{name}": {_line(member)}' for name, member in value.items()]
        return "{" + ", ".join(members) + "}"
    return json.dumps(value, sort_keys=True)


def _block(opening: str, items: list[str], closing: str) -> str:
    if not items:
        return opening + closing
    body = textwrap.indent(",\n".join(items), INDENT)
    return f"{opening}\n{body}\n{closing}"
