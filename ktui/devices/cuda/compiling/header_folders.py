"""Finds CUDA headers for NVRTC, which has none and fails on those of another major version."""

import os
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ktui.devices.cuda.find_tools import toolkit_program, wheel_folders

PARTS = ("cuda_fp16.h", "crt/mma.h", "nv/target", "cub/version.cuh")
"""A file from each part of the headers. PyTorch's own wheels bring only the first part."""
PYCUDA_HEADER = re.compile(r'#\s*include\s*[<"]pycuda-')


class Headers(NamedTuple):
    release: tuple[int, int]
    folders: list[Path]


def headers_for(major: int, minor: int) -> Headers:
    """The include folders for a CUDA release, and the nearest release that is installed.

    Each of PARTS comes from the nearest release of the same major version that has it.
    """
    suitable = []
    for folders in _installations():
        release = _release(folders[0])
        if release and release[0] == major:
            suitable.append(Headers(release, folders))
    if not suitable:
        return Headers((major, minor), [])
    suitable.sort(key=lambda headers: abs(headers.release[1] - minor))

    candidates = [folder for headers in suitable for folder in headers.folders]
    chosen = []
    for part in PARTS:
        holder = next((folder for folder in candidates if (folder / part).exists()), None)
        if holder and holder not in chosen:
            chosen.append(holder)
    return Headers(suitable[0].release, chosen)


def pycuda_folders(source: str) -> tuple[str, ...]:
    """The folder of PyCUDA's own headers, if a source includes one, as its SourceModule allows."""
    package = find_spec("pycuda") if PYCUDA_HEADER.search(source) else None
    if package is None or package.origin is None:
        return ()
    return (str(Path(package.origin).parent / "cuda"),)


def _installations() -> Iterator[list[Path]]:
    """The include folders of each place where CUDA may be installed, with the runtime's first."""
    for wheels in wheel_folders():
        yield [wheels / "cu13/include", wheels / "cu13/include/cccl"]
        yield [wheels / name / "include" for name in ("cuda_runtime", "cuda_nvcc", "cuda_cccl")]
    variables = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
    roots = [Path(os.environ[name]) for name in variables if os.environ.get(name)]
    nvcc = toolkit_program("nvcc")
    if nvcc:
        roots.append(Path(nvcc).resolve().parent.parent)
    for root in (*roots, Path(sys.prefix), *sorted(Path("/usr/local").glob("cuda*"))):
        for folder in (root / "include", *root.glob("targets/*/include")):
            yield [folder, folder / "cccl"]


def _release(folder: Path) -> tuple[int, int] | None:
    """The major and minor version of the CUDA runtime headers in a folder, if it has them."""
    try:
        header = (folder / "cuda_runtime_api.h").read_bytes()
    except OSError:
        return None
    found = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header)
    if not found:
        return None
    major, rest = divmod(int(found[1]), 1000)
    return major, rest // 10
