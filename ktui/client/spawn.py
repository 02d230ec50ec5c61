"""Starting the engine, detached from the terminal so that a dropped line cannot end it."""

import contextlib
import pickle
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from ktui.client.options import settings_from
from ktui.client.protocol import LaunchRequest, ProgramLaunch, Reply
from ktui.core.errors import InputError, KtuiError
from ktui.core.failure import clip
from ktui.storage.catalog import StrPath, find_study, folder_for
from ktui.storage.diagnostic_log import log_path

if TYPE_CHECKING:
    from ktui.bench.loading.problem_source import ProblemSource


def plan_launch(target: StrPath, study: StrPath | None = None, **options: Any) -> LaunchRequest:
    """The request that starts an engine on a file or a study, with `ktui.tune`'s options."""
    path = Path(target).expanduser()
    settings = settings_from(options)
    if path.is_file() and path.suffix != ".db":
        return LaunchRequest(
            str(study_folder(study) if study else folder_for(path)), str(path.absolute()), settings
        )
    if path.suffix and not path.exists() and path.suffix != ".db":
        with contextlib.suppress(InputError):
            return LaunchRequest(str(find_study(path)), options=settings)
        raise InputError(f"There is no file {path}. `ktui init` writes a problem to start from.")
    if study:
        raise InputError(f"{path} is not a problem file, so --study has nothing to apply to.")
    return LaunchRequest(str(find_study(path)), options=settings)


def study_folder(given: StrPath) -> Path:
    folder = Path(given).expanduser().resolve()
    if folder.is_file():
        raise InputError(f"The study {given} must be a folder, but it is a file.")
    return folder


class EngineProcess:
    """An engine's process. It imports its modules, and then waits for `launch`."""

    def __init__(self) -> None:
        self.step = "starting the engine"
        """The latest start-up step that `wait` has read from it."""
        self._log: Path | None = None
        self._early_output = tempfile.TemporaryFile()  # noqa: SIM115
        """What it prints before it has opened its log, such as an error in an import."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ktui.engine.__main__"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._early_output,
            start_new_session=True,
        )
        threading.Thread(target=self._process.wait, daemon=True).start()

    def launch(
        self, launch: LaunchRequest | ProgramLaunch, sent: "ProblemSource | None" = None
    ) -> Self:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as requests:
            _require_storable(launch.folder)
            if isinstance(launch, LaunchRequest):
                _require_storable(launch.path)
            self._log = log_path(Path(launch.folder))
            pickle.dump((launch, sent), requests)
        return self

    def wait(self) -> Reply:
        """Wait for the engine to start, and raise its error if it fails.

        The reply is "busy" if the study has an engine.
        """
        assert self._process.stdout
        with self._process.stdout as answers, self._early_output:
            for text in answers:
                reply = msgspec.json.decode(text, type=Reply)
                if reply.outcome != "step":
                    break
                self.step = reply.text
            else:
                raise KtuiError(self._describe_death())
        if reply.outcome == "bug":
            raise RuntimeError(reply.text.rstrip() + self._see_log())
        reply.raise_error()
        return reply

    def _describe_death(self) -> str:
        """The message for an engine that ended before it had started."""
        message = f"The engine ended with status {self._process.wait()} while {self.step}."
        message += self._see_log()
        self._early_output.seek(0)
        printed = clip(self._early_output.read().decode(errors="replace").strip())
        if printed:
            message += f" It printed:\n{printed}"
        return message

    def interrupt(self) -> None:
        """End the engine, which stays resumable, and wait until it is gone."""
        self._process.terminate()
        try:
            self._process.wait(5)
        # It is stuck in native code that the problem file called.
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _see_log(self) -> str:
        return f" See {self._log}." if self._log and self._log.exists() else ""


def _require_storable(path: str) -> None:
    if clip(path) != path:
        raise InputError(
            f"The path {clip(path)} is not valid {sys.getfilesystemencoding()}, so a "
            "study cannot store it. Rename it, or if it is UTF-8, set PYTHONUTF8=1."
        )
