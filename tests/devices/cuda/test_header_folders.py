import pytest

from ktui.devices.cuda.compiling import header_folders
from ktui.devices.cuda.compiling.header_folders import PARTS, headers_for


@pytest.fixture
def install(tmp_path, monkeypatch):
    folders = []
    monkeypatch.setattr(header_folders, "_installations", lambda: ([folder] for folder in folders))

    def add(version, parts=PARTS):
        folders.append(folder := tmp_path / str(len(folders)))
        for part in parts:
            (folder / part).parent.mkdir(parents=True, exist_ok=True)
            (folder / part).touch()
        (folder / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
        return folder

    return add


def test_the_headers_of_nvrtcs_own_release_are_taken(install):
    _, near, own = install(13000), install(12090), install(12080)
    assert headers_for(12, 8) == ((12, 8), [own])
    assert headers_for(12, 10) == ((12, 9), [near])


def test_those_of_another_major_version_never_are(install):
    install(13000)
    assert headers_for(12, 9).folders == []


def test_a_toolkit_gives_what_pytorchs_wheels_lack(install):
    wheels, _, toolkit = install(13000, ["cuda_fp16.h"]), install(13050), install(13000)
    assert headers_for(13, 0).folders == [wheels, toolkit]
