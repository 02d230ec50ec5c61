"""Winners files that are written by hand, so that a test can choose what has won."""

import json
from pathlib import Path

import triton

import ktui
from ktui.core.schedule import schedule_id
from ktui.devices.names import torch_device_name
from ktui.frontends.triton.internals import INTERPRETER_NAME
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.launch import TritonLaunch


def schedule(kernel, **values):
    options = {name: values.pop(name) for name in ("num_warps",) if name in values}
    return Autotuned.of(kernel).schedule_of(triton.Config(values, **options))


def winner(kernel, shape, values, authors_best=None, checked_on=()):
    """`checked_on` has the positional arguments and the keywords of each launch that the final
    checked.
    """
    config = schedule(kernel, **values)
    launches = [TritonLaunch(Autotuned.of(kernel), args, kwargs) for args, kwargs in checked_on]
    return {
        "shape": shape,
        "id": schedule_id(config),
        "config": config,
        "median_ms": 1,
        "authors_best": schedule(kernel, **(authors_best or values)),
        "constants": [launch.constants(triton.Config(values)) for launch in launches],
    }


def write_winners(path, kernel, winners, **more):
    return _write(path, Autotuned.of(kernel), winners, **more)


def _write(path, kernel, winners, **more):
    digests = kernel.identity()
    identity = {
        "kernel": kernel.name,
        "digest": digests.code,
        "tuner": digests.tuner,
    }
    document = {
        "version": 1,
        "winners": winners,
        "left_to_triton": [],
        "triton": identity,
        "device": {"name": torch_device_name(INTERPRETER_NAME)},
    }
    Path(path).write_text(json.dumps(document | more))
    return path


def apply_plain(launch, is_checked=True, **changes):
    """Apply a winner that makes these changes to the config of a plain launch."""
    authors = launch.kernel.schedule_of(launch.config)
    config = authors | changes
    won = {
        "shape": launch.fields(),
        "id": schedule_id(config),
        "config": config,
        "median_ms": 1,
        "authors_best": authors,
        "constants": [launch.constants(launch.config_for(config))] if is_checked else [],
    }
    ktui.apply(_write("plain.json", launch.kernel, [won]))
