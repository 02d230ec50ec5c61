"""Test ktui on this machine's GPU, and leave gpu-figures.json in $OUT, or else in build/.

    scripts/test_gpu.sh                    set up, and run every step
    scripts/test_gpu.sh --step NAME        run one step, and add its results to the file; repeatable
    scripts/test_gpu.sh --list             name the steps
    scripts/test_gpu.sh PYTEST...          run only the parts that pytest runs, with these arguments

For a machine with no network, run one of these first on a machine that has one, and copy the
checkout with build/:

    scripts/test_gpu.sh --pack PYTHON      a few small wheels, for that version of Python with
                                           NumPy, NVRTC and so on
    scripts/test_gpu.sh --download         every package, for a machine with this Python and
                                           nothing in it

VENV, WHEELS and PACK name other folders than .venv, build/wheels and build/gpu-pack. PYTHON names
another python3.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gpu_pack
import install_cuda
from install_pycuda import BuildError

ROOT = install_cuda.ROOT
VENV = Path(os.environ.get("VENV") or ROOT / ".venv").absolute()
WHEELS = Path(os.environ.get("WHEELS") or ROOT / "build/wheels").absolute()
PACK = Path(os.environ.get("PACK") or ROOT / "build/gpu-pack").absolute()
STEPS = ["-m", "benchmarks.gpu"]


def own_python() -> Path:
    if not (python := VENV / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    return python


def download() -> None:
    """With both sets of CUDA wheels, since the other machine's driver decides between them."""
    python = own_python()
    for extras in install_cuda.EXTRAS.values():
        wanted = [f"{ROOT}[test,{','.join(extras)}]", "hatchling", "editables"]
        wanted.append(gpu_pack.KERNEL_TUNER)
        subprocess.run(
            [python, "-m", "pip", "download", "--quiet", "--dest", WHEELS, *wanted], check=True
        )
    subprocess.run([python, ROOT / "scripts/install_pycuda.py", "--download", WHEELS], check=True)
    print(
        f"Copy this folder, with {WHEELS}, to a machine that has the same Python and architecture."
    )


def run_in_own_environment(arguments: list[str]) -> int:
    if WHEELS.is_dir():
        print(f"Offline: packages come from {WHEELS}", flush=True)
        os.environ |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS)}
    python = own_python()
    lacking = subprocess.run(
        [python, "-I", "-c", "import ktui, pytest_timeout"], capture_output=True
    ).returncode
    extras = ["--extras", "test"] if lacking else []
    subprocess.run([python, ROOT / "scripts/install_cuda.py", "--editable", *extras], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", gpu_pack.KERNEL_TUNER], check=True)
    return subprocess.run([python, *STEPS, *arguments], cwd=ROOT).returncode


def run_from_pack(arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory(prefix="ktui-pack-") as site:
        added = gpu_pack.unpack(PACK, Path(site))
        print(
            f"Offline, on {sys.executable}. From {PACK}: {', '.join(added) or 'nothing'}",
            flush=True,
        )
        path = os.pathsep.join(filter(None, [str(ROOT), site, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.run(
            [sys.executable, *STEPS, *arguments], cwd=ROOT, env=environment
        ).returncode


def main() -> int:
    parser = argparse.ArgumentParser(usage=argparse.SUPPRESS, add_help=False, allow_abbrev=False)
    parser.add_argument("--pack", metavar="PYTHON")
    for flag in ("--download", "--list"):
        parser.add_argument(flag, action="store_true")
    if {"-h", "--help"} & set(sys.argv):
        print(__doc__)
        return 0
    options, arguments = parser.parse_known_args()
    try:
        if options.list:
            return subprocess.run([sys.executable, *STEPS, "--list"], cwd=ROOT).returncode
        if options.pack:
            gpu_pack.pack(options.pack, PACK)
        elif options.download:
            download()
        elif (
            PACK.is_dir() and not WHEELS.is_dir() and not VENV.exists() and "VENV" not in os.environ
        ):
            return run_from_pack(arguments)
        else:
            return run_in_own_environment(arguments)
    except (BuildError, OSError, subprocess.CalledProcessError) as error:
        print(f"The set-up failed: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
