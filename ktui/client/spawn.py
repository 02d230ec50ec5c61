"""Starting an engine in a session of its own, where a dropped connection cannot reach it."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ktui.client.protocol import LaunchRequest, Reply
from ktui.core.errors import InputError, KtuiError
from ktui.core.failure import clip
from ktui.core.problem.shape import make_shape, parse_shape
from ktui.core.study.settings import Settings, parse_duration
from ktui.storage.catalog import find_study, folder_for

if TYPE_CHECKING:
    from ktui.bench.loading.problem_source import ProblemSource

DURATIONS = {"time": "seconds", "timeout": "timeout_s", "compile_timeout": "compile_timeout_s"}
RENAMED = {"prior": "priors", "shape": "shapes", "within": "within_percent"}
OWN_SHAPES = "file"
"""As the only --shape, this forgets the shapes that the study was given before."""


def plan_launch(
    target: str | os.PathLike[str], study: str | os.PathLike[str] | None = None, **options: Any
) -> LaunchRequest:
    """For a problem file or a study, with options as the command line and `ktui.tune` name them."""
    path, settings = Path(target).expanduser(), settings_from(options)
    if path.is_file() and path.suffix != ".db":
        return LaunchRequest(str(study_folder(study) if study else folder_for(path)), str(path.absolute()), settings)
    if path.suffix and not path.exists() and path.suffix != ".db":
        with contextlib.suppress(InputError):
            return LaunchRequest(str(find_study(path)), options=settings)
        raise InputError(f"There is no file {path}. `ktui init` writes a problem to start from.")
    if study:
        raise InputError(f"{path} is not a problem file, so --study has nothing to apply to.")
    return LaunchRequest(str(find_study(path)), options=settings)


def study_folder(given: str | os.PathLike[str]) -> Path:
    if (folder := Path(given).expanduser().resolve()).is_file():
        raise InputError(f"The study {given} must be a folder, but it is a file.")
    return folder


def settings_from(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, under their names in `Settings`. Raises InputError for a bad one."""
    given = {RENAMED.get(name, name): value for name, value in options.items() if value is not None and value != ()}
    for option in DURATIONS.keys() & given.keys():
        given[DURATIONS[option]] = parse_duration(given.pop(option))
    for name in ("priors", "shapes"):
        if isinstance(given.get(name), str | os.PathLike | Mapping) or hasattr(given.get(name), "folder"):
            given[name] = [given[name]]
    if "priors" in given:
        paths = [Path(getattr(prior, "folder", prior)).expanduser() for prior in given["priors"]]
        given["priors"] = [str(path.absolute() if path.exists() else path) for path in paths]
    if list(given.get("shapes", ())) == [OWN_SHAPES]:
        given["shapes"] = []
    if "shapes" in given:
        given["shapes"] = [parse_shape(s) if isinstance(s, str) else make_shape(s) for s in given["shapes"]]
    if "plan" in given:
        given["plan"] = given["plan"] and str(Path(given["plan"]).expanduser().absolute())
        given.setdefault("shard", None)
    if isinstance(shard := given.get("shard"), str):
        index, _, count = shard.partition("/")
        if not (index.isdigit() and count.isdigit()):
            raise InputError(f"Cannot read the shard {shard!r}. Write it as I/N, such as 0/8.")
        given["shard"] = (int(index), int(count))
    if "device" in given:
        several = isinstance(given["device"], list | tuple)
        given["device"] = ",".join(map(str, given["device"])) if several else str(given["device"])
    given = {name: value.item() if hasattr(value, "item") else value for name, value in given.items()}
    Settings().updated(given)
    return given


class EngineProcess:
    """An engine on its way up."""

    def __init__(self, launch: LaunchRequest, sent: "ProblemSource | None" = None) -> None:
        for path in (launch.folder, launch.path):
            if clip(path) != path:
                raise InputError(f"The path {clip(path)} is not valid UTF-8, so a study cannot store it. Rename it.")
        self.step = "starting the engine"
        """What it is doing, as of the last word that `wait` has read."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ktui.engine.__main__"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as requests:
            pickle.dump((launch, sent), requests)
        threading.Thread(target=self._process.wait, daemon=True).start()

    def wait(self) -> Reply:
        """The outcome is "done", or "busy" where another engine has the study. Raises what stopped it from starting."""
        assert self._process.stdout
        with self._process.stdout as answers:
            for text in answers:
                if (reply := msgspec.json.decode(text, type=Reply)).outcome != "step":
                    break
                self.step = reply.text
            else:
                raise KtuiError(f"The engine ended with status {self._process.wait()} while {self.step}.")
        if reply.outcome == "bug":
            raise RuntimeError(reply.text)
        reply.raise_error()
        return reply

    def interrupt(self) -> None:
        """End the engine, which stays resumable, and wait until it is gone."""
        self._process.terminate()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:  # It is stuck in native code that the problem file called.
            self._process.kill()
            self._process.wait()
