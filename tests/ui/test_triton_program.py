"""A Triton program from its capture, through the app, to a file to commit; and after an edit."""

import json
import sys
from importlib.util import find_spec

import pytest

from ktui.client.program import TunedProgram
from ktui.ui.app import Ktui
from ktui.ui.model.loader import ProgramOpening
from ktui.ui.screens.program import ProgramScreen
from ktui.ui.screens.study import StudyScreen
from tests.support import ktui, need
from tests.toy import edit
from tests.ui.driving import LARGE, User

APP = """
import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})]

@triton.autotune(CONFIGS, ["n"], do_bench=lambda call, quantiles: [0.0, 0.0, 0.0])
@triton.jit
def scale(y, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)

@triton.jit
def shift(y, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 1 + tl.load(x + i, mask=i < n), mask=i < n)

x = torch.rand(512)
y, z = torch.empty_like(x), torch.empty_like(x)
grid = lambda meta: (triton.cdiv(512, meta["BLOCK"]),)
for _ in range(20):
    scale[grid](y, x, 512)
shift[grid](z, x, 512, BLOCK=512)
assert torch.equal(y, 2 * x) and (z > x).all()
"""


@pytest.mark.slow
async def test_a_triton_program_is_steered_committed_edited_and_tuned_again(tmp_path, monkeypatch):
    need(find_spec("triton") and find_spec("torch"), "needs torch and triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APP)
    program = ("--", sys.executable, "app.py")
    quick = ("--samples", 3, "--final-samples", 9, "--finalists", 2)
    ktui("-o", "kernels", "--detach", *quick, *program)

    tuned = TunedProgram(tmp_path / "kernels")
    app = Ktui(ProgramOpening(tuned), theme="dark")
    try:
        async with app.run_test(size=LARGE, notifications=True) as pilot:
            user = User(app, pilot)
            await user.until(lambda: "FINISHED" in user.screen, timeout_s=300)
            screen = await user.sees("with 1 proposal")
            assert "shift (plain)" in screen and "BLOCK=128 +" in screen and "emulated" in screen

            await user.press("enter")
            await user.until(lambda: isinstance(app.view, StudyScreen))
            await user.sees("scale")
            await user.press("escape")
            assert isinstance(app.view, ProgramScreen)

            assert "Yes, approve" in await user.press("A")
            await user.press("y")
            await user.sees("Approved BLOCK")
            result = app.view.session.program.result
            await user.until(lambda: result().kernels[0].state == "settled", timeout_s=300)
            await user.until(lambda: app.view.session.reading.result.gain > 1.2)

            await user.press("e", "enter")
            await user.sees("Wrote")
            await user.press("escape", "j", "x")
            await user.sees("skipped")
            await user.press("x")
            await user.sees("no longer skipped")
    finally:
        tuned.stop()
    assert "BLOCK=128" in (tmp_path / "tuned.json").read_text().replace('": ', "=")

    edit(tmp_path / "app.py", "1 + tl.load", "3 + tl.load")
    stale = ktui("apply", "--strict", "tuned.json", *program, status=1).stderr
    assert "shift" in stale and "scale" not in stale
    document = json.loads(ktui("-o", "kernels", "--json", *program).stdout)
    new_trials = {kernel["name"]: kernel["new_trials"] for kernel in document["kernels"]}
    assert new_trials["scale"] == 0 and new_trials["shift"] > 0
    assert document["gain"] > 1.2
