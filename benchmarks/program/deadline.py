"""How soon after its capture a program of many kernels has its first result, and ends.

python -m benchmarks.program.deadline [--kernels 20] [--time 60]

The program has elementwise Triton kernels with skewed shares, of which every other one is plain.
With no GPU it runs under Triton's interpreter, so its kernels' times are emulated.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from ktui.core.study.events import Trial
from ktui.storage.event_log import read_events
from ktui.storage.program_files import read_record

HEAD = """
import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
n = 1 << 24 if DEVICE == "cuda" else 1024
x = torch.rand(n, device=DEVICE)
y = torch.empty_like(x)
grid = lambda meta: (triton.cdiv(n, meta["BLOCK"]),)
CONFIGS = [triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512}, num_warps=8)]
"""
KERNEL = """
{decorator}
@triton.jit
def kernel_{number}(y, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n) * {number}.5, mask=i < n)

for _ in range({calls}):
    kernel_{number}[grid](y, x, n{block})
"""
MOST_CALLS = 60


def program_text(kernels: int) -> str:
    parts = [HEAD]
    for number in range(1, kernels + 1):
        is_plain = number % 2 == 0
        decorator = "" if is_plain else '@triton.autotune(CONFIGS, ["n"])'
        block = ", BLOCK=256" if is_plain else ""
        calls = max(MOST_CALLS // number, 1)
        parts.append(KERNEL.format(decorator=decorator, number=number, calls=calls, block=block))
    return "".join(parts)


def first_trial_at(home: Path) -> float:
    moments = []
    for study in (home / "studies").iterdir():
        moments += [event.at for event in read_events(study) if isinstance(event, Trial)]
    return min(moments)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kernels", type=int, default=20)
    parser.add_argument("--time", type=float, default=60, help="In seconds.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "app.py").write_text(program_text(options.kernels))
        environment = os.environ | {"KTUI_HOME": str(folder / "home")}
        environment["TRITON_CACHE_DIR"] = str(folder / "triton")
        if not torch.cuda.is_available():
            environment["TRITON_INTERPRET"] = "1"
        command = [sys.executable, "-m", "ktui", "--json", "-o", "kernels"]
        command += ["--time", str(options.time), "--", sys.executable, "app.py"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        ended_at = time.time()
        if done.returncode:
            raise SystemExit(done.stderr)
        captured_at = read_record(folder / "kernels").captured_at
        first_result_s = first_trial_at(folder / "home") - captured_at

    document = json.loads(done.stdout)
    kernels = document["kernels"]
    states = Counter(kernel["state"] for kernel in kernels)
    trials = sum(kernel["trials"] for kernel in kernels)
    decided = [kernel for kernel in kernels if any(each["final"] for each in kernel["winners"])]
    share = sum(kernel["share"] for kernel in decided)
    print(f"{document['device']}, with {document['timing']} times: {trials} trials; {dict(states)}")
    print(f"{len(decided)} kernels had their final, with {share:.0%} of the program's time.")
    print(f"First result: {first_result_s:.1f} s after the capture (target: 5)")
    print(f"End: {ended_at - captured_at:.1f} s after it (target: {1.1 * options.time:g})")


if __name__ == "__main__":
    main()
