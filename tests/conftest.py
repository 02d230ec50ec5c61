import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    os.environ["KTUI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Keep each test's studies and configuration apart from the user's."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("KTUI_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return folder
