"""Refusing a file from a later release, before anything in it can be misread."""

import re

from ktui.core.errors import InputError


def refuse_newer(path: object, version: object, readable: int) -> None:
    """`version` is as the file gives it, such as 2 or "2.1". Only its major part counts, and None passes."""
    if (major := re.match(r"\s*v?([0-9]{1,9})", str(version))) and int(major[1]) > readable:
        raise InputError(
            f"{path} has format version {major[1]}, which needs a newer ktui: this one reads up to {readable}. "
            "Upgrade ktui."
        )
