"""A program's `tuned.json`, from `ktui export DIR` to `ktui apply --strict`."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec import structs

import ktui
from ktui.capture.applying import exporting
from ktui.capture.applying.exporting import export_program
from ktui.capture.recording.refusal import NOT_NAMED
from ktui.core.programs.record import ProgramKernel, ProgramRecord
from ktui.devices.names import torch_device_name
from ktui.frontends import frontend_for
from ktui.storage.catalog import folder_for
from ktui.storage.program_files import write_record
from tests import support

STORED = support.ROOT / "tests/stored"
OTHER_GPU = "NVIDIA H100"
PROGRAM = ("--", sys.executable, "app.py")


def stored_kernels(**changes):
    """The entries of the stored file, each with some other fields."""
    kernels = json.loads((STORED / "v1-tuned/tuned.json").read_text())["kernels"]
    return [kernel | changes for kernel in kernels]


def write_tuned(path, kernels):
    path.write_text(json.dumps({"format": "ktui-tuned", "version": 1, "kernels": kernels}))
    return path


def entries(path):
    return [(each["device"], each["name"]) for each in json.loads(path.read_text())["kernels"]]


def checkout(folder):
    """The folder of a tuned capture of `rescale`, in a new copy of its project."""
    project = shutil.copytree(STORED / "v1-capture", folder)
    shutil.move(project / "study", folder_for(project / "kernels/rescale.py"))
    return project / "kernels"


# Exporting


def test_triton_winners_export_to_the_same_bytes_from_any_checkout(tmp_path):
    output = tmp_path / "tuned.json"
    done = support.ktui("export", checkout(tmp_path / "first"), "-o", output)
    assert "1 winner of 1 kernel" in done.stderr
    text = output.read_text()
    assert support.ktui("export", checkout(tmp_path / "second")).stdout == text
    assert "/" not in text and "_ms" not in text
    assert json.loads(text)["kernels"][0]["winners"][0]["config"]["BLOCK"] == 16


def test_a_triton_export_replaces_only_its_own_devices_entries(tmp_path):
    kernels = checkout(tmp_path / "project")
    output = tmp_path / "tuned.json"
    export_program(kernels, output)
    (own,) = json.loads(output.read_text())["kernels"]
    device = own["device"]
    edited = own | {"code_hash": "of the kernel before an edit"}
    gone = own | {"name": "renamed_since"}
    write_tuned(output, [edited, gone, *stored_kernels(device=OTHER_GPU)])

    exported = export_program(kernels, output)
    assert entries(output) == [(OTHER_GPU, "double"), (OTHER_GPU, "negate"), (device, "rescale")]
    assert json.loads(output.read_text())["kernels"] == [*stored_kernels(device=OTHER_GPU), own]
    assert f"entries for {OTHER_GPU} are kept" in exported.summary
    assert any("renamed_since" in warning for warning in exported.warnings)


@pytest.mark.parametrize(
    ("other", "failure", "is_kept"),
    [
        (None, "", False),
        (None, "The program failed.", True),
        (ProgramKernel("earlier", 1, 1.0, why_not=NOT_NAMED), "", True),
    ],
)
def test_a_triton_kernel_leaves_the_file_once_a_whole_capture_lacks_it(
    other, failure, is_kept, tmp_path
):
    kernels = checkout(tmp_path / "project")
    output = tmp_path / "tuned.json"
    export_program(kernels, output)
    (own,) = json.loads(output.read_text())["kernels"]
    write_tuned(output, [own, own | {"name": "earlier"}])
    shutil.copytree(kernels / "rescale.inputs", kernels / "earlier.inputs")
    seen = [ProgramKernel("rescale", 1, 1.0, "rescale.py"), *filter(None, [other])]
    write_record(kernels, ProgramRecord(seen, was_cut_short=bool(failure)))

    exported = export_program(kernels, output)
    assert ((own["device"], "earlier") in entries(output)) == is_kept
    assert any("earlier has no winners yet" in text for text in exported.warnings) == is_kept


def test_triton_exports_from_several_gpus_at_once_lose_no_entry(tmp_path, monkeypatch):
    program = exporting.program_winners(checkout(tmp_path / "project"))

    def on_device(folder):
        files = [structs.replace(file, device={"name": folder.name}) for file in program.files]
        return program._replace(files=files)

    monkeypatch.setattr(exporting, "program_winners", on_device)
    devices = [f"GPU {number}" for number in range(8)]
    output = tmp_path / "tuned.json"
    with ThreadPoolExecutor(len(devices)) as threads:
        list(threads.map(lambda device: export_program(Path(device), output), devices))
    assert entries(output) == [(device, "rescale") for device in devices]


def test_no_triton_export_overwrites_a_damaged_or_foreign_file(tmp_path):
    kernels = checkout(tmp_path / "project")
    output = tmp_path / "tuned.json"
    sound = (STORED / "v1-tuned/tuned.json").read_text()
    released_winners = (STORED / "v1-capture/winners.json").read_text()
    for text in (f"<<<<<<< HEAD\n{sound}", sound[:200], '{"name": "a package"}', released_winners):
        output.write_text(text)
        with pytest.raises(ktui.InputError, match="Nothing was written"):
            export_program(kernels, output)
        assert output.read_text() == text

    output.write_text(sound[:200])
    refused = support.ktui("export", kernels / "rescale.py", "-o", output, status=2)
    assert "the winners of a whole program" in refused.stderr
    started = tmp_path / "started"
    support.ktui("apply", output, "--", "touch", started, status=2)
    assert output.read_text() == sound[:200] and not started.exists()


# Applying


@pytest.fixture
def own_kernels(tmp_path, monkeypatch):
    """The stored entries as if they were tuned here, with their program in the working folder."""
    monkeypatch.chdir(shutil.copytree(STORED / "v1-tuned", tmp_path / "project"))
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    device = torch_device_name("Triton's interpreter")
    return stored_kernels(device=device, compiler=frontend_for("triton").compiler_version())


def blocks(done):
    return [int(line.split()[-1]) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_one_file_serves_autotuned_and_plain_triton_kernels(own_kernels):
    only_elsewhere = stored_kernels(device=OTHER_GPU, name="hopper_only")[0]
    others = [*stored_kernels(device=OTHER_GPU, code_hash="older"), only_elsewhere]
    tuned = write_tuned(Path("tuned.json"), [*others, *own_kernels])
    done = support.ktui("apply", "--strict", tuned, *PROGRAM, 1024)
    assert (blocks(done)[0], blocks(done)[-1]) == (256, 256)
    assert done.stderr == "ktui: all winners are current, and reached their launches.\n"

    verified = support.ktui("verify", tuned, "--json", *PROGRAM, 1024)
    report = json.loads(verified.stdout)
    assert report["timing"] == "emulated"
    compared = [(each["name"], each["compared"], each["mismatches"]) for each in report["kernels"]]
    assert compared == [("double", 1, 0), ("negate", 1, 0)]


@pytest.mark.slow
def test_strict_names_each_fault_of_any_process_of_a_triton_program(own_kernels):
    double, negate = own_kernels
    kernels = [double, negate | {"compiler": "triton 3.0.0"}, double | {"name": "renamed_since"}]
    tuned = write_tuned(Path("tuned.json"), kernels)
    app = Path("app.py")
    app.write_text(app.read_text().replace("2 * tl.load", "2.0 * tl.load"))
    launcher = ("--", "sh", "-c", '"$0" app.py 1024 64 2>/dev/null', sys.executable)

    done = support.ktui("apply", "--strict", tuned, *launcher, status=1)
    *errors, remedy = done.stderr.splitlines()
    assert "tune the program again" in remedy
    faults = [line.removeprefix("ktui: error: ") for line in errors]
    assert len(faults) == 4
    assert faults[0].startswith("no winner suits negate at")
    assert faults[1].startswith("the winners of double are not applied: it has been edited")
    assert faults[2].startswith("the winners of negate were tuned with triton 3.0.0, and this is")
    assert faults[3] == "the program launched no kernel named renamed_since."


def test_strict_fails_if_triton_is_never_reached_and_keeps_a_failed_programs_status():
    tuned = STORED / "v1-tuned/tuned.json"
    unreached = support.ktui("apply", "--strict", tuned, "--", "true", status=1)
    assert "no winners were applied" in unreached.stderr
    support.ktui("apply", "--strict", tuned, "--", "sh", "-c", "exit 7", status=7)
