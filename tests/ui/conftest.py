import pytest

from ktui.client.study import Study
from ktui.storage.catalog import list_studies


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch, home):
    """Exports land in the test's own folder, and no engine outlives the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)
    yield
    for listing in list_studies():
        if listing.pid:
            Study(listing.study).stop()
