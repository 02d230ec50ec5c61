"""Of an object that a grid function uses, a capture saves only what the function reads."""

import functools
import os
import types

import cloudpickle
import pytest
import torch

from ktui.capture.source.reads import Reads

SECRET = "x1y2z3"


class Settings:
    def __init__(self):
        self.rows, self.token = 64, SECRET

    @property
    def tiles(self):
        return self.rows // 8

    def grid(self, meta):
        return (self.tiles,)


def grids():
    settings = Settings()
    nested = {
        "model": types.SimpleNamespace(sizes=[3, 8], token=SECRET),
        "token": SECRET,
        torch.device("cpu"): 8,
    }
    layer = torch.nn.Linear(8, 2)
    layer.token = SECRET
    environment = os.environ
    return {
        "attribute": lambda meta: (settings.rows // 8,),
        "property": lambda meta: (settings.tiles,),
        "method": settings.grid,
        "partial": functools.partial(lambda given, meta: (given.tiles,), settings),
        "items": lambda meta: (nested["model"].sizes[-1],),
        "device": lambda meta: (nested[torch.device("cpu")],),
        "get": lambda meta: (nested.get("missing", 8),),
        "unpacking": lambda meta: (max(*nested["model"].sizes),),
        "module": lambda meta: (layer.weight.shape[1],),
        "environment": lambda meta: (int(environment.get("TILES", 0)),),
    }


@pytest.mark.parametrize("name", grids())
def test_a_copy_gives_the_same_grid_without_the_secret(name, monkeypatch):
    monkeypatch.setenv("TILES", "8")
    monkeypatch.setenv("TOKEN", SECRET)
    reads = Reads("triton", is_argument=lambda tensor: False)
    copy = reads.copy(grids()[name])
    assert copy({}) == (8,)
    reads.is_closed = True
    data = cloudpickle.dumps(copy)
    assert cloudpickle.loads(data)({}) == (8,)
    assert SECRET.encode() not in data


def test_a_grid_that_notes_its_tile_in_a_list_works_with_other_tiles():
    tiles = []

    def grid(meta):
        tiles.append(meta["BLOCK"])
        return (256 // tiles[-1],)

    reads = Reads("triton", is_argument=lambda tensor: False)
    copy = reads.copy(grid)
    assert copy({"BLOCK": 32}) == (8,)
    reads.is_closed = True
    assert cloudpickle.loads(cloudpickle.dumps(copy))({"BLOCK": 64}) == (4,)


def hooks():
    options = {"zero": True, "token": SECRET}
    settings = Settings()
    environment = os.environ
    return {
        "get": lambda named: options.get("zero", False) and not options.get("missing"),
        "in": lambda named: "zero" in options,
        "getattr": lambda named: (
            getattr(settings, "rows", 0) == 64 and not hasattr(settings, "missing")
        ),
        "environment": lambda named: not environment.get(named["variable"]),
    }


@pytest.mark.parametrize("name", hooks())
def test_a_hook_that_cannot_be_run_keeps_what_its_source_looks_up(name, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    reads = Reads("triton", is_argument=lambda tensor: False)
    copy = reads.copy(hooks()[name])
    reads.follow(copy)
    reads.is_closed = True
    data = cloudpickle.dumps(copy)
    assert cloudpickle.loads(data)({"variable": "NO_SUCH_VARIABLE"}) is True
    assert SECRET.encode() not in data
