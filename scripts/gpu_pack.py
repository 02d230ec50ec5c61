"""Packing the small wheels that ktui's GPU tests need, and unpacking those that another machine
lacks.
"""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import zipfile
from pathlib import Path

import install_pycuda
from install_cuda import ROOT, installed, name_of
from install_pycuda import BuildError

LIMIT_MIB = 56
"""With the checkout, that stays under 64 MiB."""
TOO_LARGE = ("numpy", "scipy", "pandas")
KERNEL_TUNER = "kernel_tuner>=1.3"
"""One step compares ktui with it."""
UNUSED = ("scikit-learn", "matplotlib", "contourpy", "fonttools", "kiwisolver", "pillow")
"""Large packages that Kernel Tuner asks for, and does not import in that step."""
EXPECTED = (*TOO_LARGE, "cuda-bindings")
"""What the other machine must have of its own, beside NVRTC or nvcc."""


def pack(python: str, folder: Path) -> None:
    """`python` is an interpreter here, with pip and its headers, of the version that the other
    machine has.
    """
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["test"]]
    wanted += ["nvidia-ml-py", KERNEL_TUNER]
    with tempfile.TemporaryDirectory() as work:
        fetch = [
            "download",
            "--only-binary",
            ":all:",
            "--dest",
            work,
            *wanted,
            *install_pycuda.RUN_TIME_NEEDS,
        ]
        install_pycuda.run("Fetching the wheels", python, "-m", "pip", *fetch)
        for wheel in Path(work).iterdir():
            if _name(wheel) in (*TOO_LARGE, *UNUSED):
                wheel.unlink()
        for major in install_pycuda.HEADERS:
            build = [python, install_pycuda.__file__, "--wheel", str(major)]
            built = subprocess.run(
                build, stdout=subprocess.PIPE, text=True, check=True
            ).stdout.strip()
            (place := Path(work, f"cuda{major}")).mkdir()
            shutil.copy(built, place)
        size_mib = sum(wheel.stat().st_size for wheel in Path(work).rglob("*.whl")) / 2**20
        if size_mib > LIMIT_MIB:
            raise BuildError(
                f"the wheels take {size_mib:.0f} MiB, and a pack may take {LIMIT_MIB}."
            )
        for earlier in [*folder.glob("*.whl"), *folder.glob("cuda*/*.whl")]:
            earlier.unlink()
        shutil.copytree(work, folder, dirs_exist_ok=True)
    print(
        f"Packed {size_mib:.1f} MiB into {folder}. Copy it with the checkout, and run "
        "scripts/test_gpu.sh there."
    )


def unpack(folder: Path, site: Path) -> list[str]:
    """Put the packages that this Python lacks in `site`, and name them.

    Its own are thus never shadowed.
    """
    pycuda = next(folder.glob(f"cuda{install_pycuda.cuda_major()}/*.whl"), None)
    tag = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    if not pycuda or f"-{tag}-" not in pycuda.name:
        raise BuildError(
            f"{folder} is no pack for Python {sys.version.split()[0]}. Pack with that, or set "
            "PYTHON."
        )
    present = installed()
    if lacking := [name for name in EXPECTED if name not in present]:
        raise BuildError(
            f"{sys.executable} lacks {', '.join(lacking)}, which no pack holds. Use --download "
            "instead."
        )
    wheels = [
        wheel for wheel in [*sorted(folder.glob("*.whl")), pycuda] if _name(wheel) not in present
    ]
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    return [_name(wheel) for wheel in wheels]


def _name(wheel: Path) -> str:
    return name_of(wheel.name.partition("-")[0])
