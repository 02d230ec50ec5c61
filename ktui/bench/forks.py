"""The fork server from which a device's runners and compile workers start."""

from collections.abc import Mapping
from functools import partial

from ktui.bench.loading import compiled_log, imported_libraries
from ktui.devices import KINDS
from ktui.process.fork_server import ForkServer
from ktui.process.preloading import Preload, module_files

OWN_MODULES = ["ktui.bench.runner_server", "ktui.bench.builder"]


def fork_server_for(kind: str, environment: Mapping[str, str], reads_log: str) -> ForkServer:
    """A fork server with the libraries of the problems that this process has loaded.

    What their compiled code reads as they are imported goes to `reads_log`, as it would if a runner
    imported them.
    """
    preload = Preload(
        own_modules=[*OWN_MODULES, KINDS[kind]],
        libraries=imported_libraries.names(),
        files=module_files(),
        around_libraries=partial(compiled_log.recording_to, reads_log),
    )
    return ForkServer(preload, environment)
