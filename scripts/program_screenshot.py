"""Make docs/images/program.svg from a real search of `ktui demo --triton`.

python -m scripts.program_screenshot [FILE]

With no GPU the kernels run in Triton's interpreter, and the picture says that its times are
emulated.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ktui.client.demo import triton_demo
from ktui.client.program import TunedProgram
from ktui.core.programs.results import ProgramResult
from ktui.formats.files import write_whole
from ktui.ui.app import Ktui
from ktui.ui.model.loader import ProgramOpening
from ktui.ui.screens.program import ProgramScreen
from scripts.screenshot import segments_of, svg

SIZE = (120, 36)
SETTINGS = {"seconds": 180.0}
LEAST_TRIALS = 12


def is_worth_showing(result: ProgramResult) -> bool:
    """Whether every kernel has a result, the first has many, and some kernel has a proposal."""
    has_all_results = all(kernel.times.after_ms for kernel in result.kernels)
    has_proposal = result.proposal_count > 0
    return has_all_results and has_proposal and result.kernels[0].trials >= LEAST_TRIALS


async def photograph(program: TunedProgram) -> str:
    app = Ktui(ProgramOpening(program, SETTINGS), "dark")
    async with app.run_test(size=SIZE) as pilot:
        await pilot.pause()
        assert isinstance(app.view, ProgramScreen)
        session = app.view.session
        while session.is_running and not is_worth_showing(session.reading.result):
            await asyncio.sleep(0.1)
        app.paint()
        await pilot.pause()
        return svg(segments_of(app), app.look.style("text"))


def main() -> None:
    output = Path(sys.argv[1] if len(sys.argv) > 1 else "docs/images/program.svg")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KTUI_HOME"] = scratch
        os.environ.pop("NO_COLOR", None)
        folder = Path(scratch, "kernels")
        command = triton_demo()
        if command[0] == "env":  # Set here, so that the picture's title is the plain command.
            os.environ["TRITON_INTERPRET"] = "1"
            command = command[2:]
        capture = [sys.executable, "-m", "ktui", "capture", "-o", str(folder)]
        subprocess.run([*capture, "--", *command], check=True)
        program = TunedProgram(folder)
        try:
            picture = asyncio.run(photograph(program))
        finally:
            program.stop()
    write_whole(output, picture)


if __name__ == "__main__":
    main()
