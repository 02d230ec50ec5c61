"""A second capture of a program outdates only the results that its changes touch."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import ktui
from ktui.capture.records import by_key, read_kernel
from ktui.capture.writing.likeness import Likeness, likeness
from tests import support

KERNELS = ("gather", "hooked", "negate")
RNG = np.random.default_rng(0)


def capture(*words):
    """By kernel and `n`: the hashes of what a key's trials and its final depend on."""
    support.ktui("capture", "-o", "kernels", "--", sys.executable, "redrawn.py", *words)
    digests = {}
    for name in KERNELS:
        folder = Path(f"kernels/{name}.inputs")
        kernel = ktui.Captured(folder).describe()
        saved = read_kernel(folder)
        assert all((folder / file).is_file() for file in saved.files)
        for shape, launches in by_key(saved.launches).items():
            key = kernel.keys[shape]
            digests[name, launches[0].scalars["n"]] = (key.timed_digest, key.checked_digest)
    return digests


def work_left(before, after):
    work = {}
    for key in before.keys() & after.keys():
        if before[key][0] != after[key][0]:
            work[key] = "trials"
        elif before[key][1] != after[key][1]:
            work[key] = "final"
    return work


@pytest.mark.slow
def test_triton_keys_keep_their_inputs_unless_the_kind_of_data_changes(tmp_path, monkeypatch):
    program = Path(shutil.copy(Path(__file__).with_name("programs") / "redrawn.py", tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    first = capture()

    unrelated = "def unrelated():\n    return lambda meta: meta\n"
    program.write_text(program.read_text().replace("# Tests put unrelated code here.", unrelated))
    second = capture("later")
    assert work_left(first, second) == {
        ("hooked", 100): "final",  # Its hook reads another value.
        ("gather", 301): "final",  # Other indices of the same kind.
        ("gather", 302): "final",  # Another float argument.
        ("gather", 303): "trials",  # Real data in place of zeros.
        ("gather", 304): "trials",  # Indices of another range.
        ("gather", 305): "trials",  # Floats of another size.
        ("gather", 306): "trials",  # A float argument that is now zero.
    }
    assert second.keys() - first.keys() == {("gather", 308), ("negate", 2000)}

    gather = read_kernel(Path("kernels/gather.inputs"))
    keys = {launches[0].fields["n"]: launches for launches in gather.shapes}
    assert keys[300][0].calls == 2
    timed, rechecked = keys[301]
    assert (timed.timed, rechecked.timed) == (True, False)
    assert timed.data_files.isdisjoint(rechecked.data_files)

    third = capture()
    assert third["gather", 307] == first["gather", 307]  # The second capture lacked this key.
    assert third["gather", 300] == first["gather", 300]
    gather = read_kernel(Path("kernels/gather.inputs"))
    needed = gather.files | gather.absent[0].data_files | {"launches.json", ".gitignore"}
    assert {path.name for path in Path("kernels/gather.inputs").iterdir()} == needed


def lengths(*values):
    return np.array(values, np.int32)


def with_last(values, last):
    values[-1] = last
    return values


@pytest.mark.parametrize(
    ("earlier", "new", "expected"),
    [
        (RNG.normal(size=1000), RNG.normal(size=1000), Likeness.EQUIVALENT),
        (np.array([0.001]), np.array([-2.5]), Likeness.EQUIVALENT),
        (np.zeros(1), np.array([0.5]), Likeness.DIFFERENT),
        (np.ones(1000), RNG.random(1000), Likeness.DIFFERENT),
        (np.ones(1000), np.full(1000, 3.0), Likeness.SIMILAR),
        (RNG.normal(size=1000), np.maximum(RNG.normal(size=1000), 0), Likeness.DIFFERENT),
        (RNG.random(1000), with_last(RNG.random(1000), -np.inf), Likeness.DIFFERENT),
        (RNG.random(1000) < 0.5, RNG.random(1000) < 0.5, Likeness.SIMILAR),
        (RNG.random(1000) < 0.5, RNG.random(1000) < 0.05, Likeness.DIFFERENT),
        (lengths(100, 90), lengths(110, 95), Likeness.SIMILAR),
        (lengths(8, 8), lengths(4096, 4096), Likeness.DIFFERENT),
        (np.arange(1000), RNG.permutation(1000), Likeness.DIFFERENT),
        (
            RNG.integers(9, size=200_000),
            with_last(RNG.integers(9, size=200_000), 4096),
            Likeness.DIFFERENT,
        ),
    ],
)
def test_which_new_values_leave_the_times_and_the_checks_standing(earlier, new, expected, tmp_path):
    earlier.tofile(tmp_path / "earlier")
    new.tofile(tmp_path / "new")
    assert likeness(tmp_path / "earlier", tmp_path / "new", new.dtype) == expected


def test_earlier_inputs_that_are_lost_or_cut_off_give_way_to_the_new_ones(tmp_path):
    values = RNG.random(100)
    values.tofile(tmp_path / "new")
    values[:50].tofile(tmp_path / "cut")
    for name in ("cut", "lost"):
        assert likeness(tmp_path / name, tmp_path / "new", values.dtype) == Likeness.DIFFERENT
