"""A real Ray cluster on this machine, inside a network namespace that has nothing but loopback.

Left to its defaults Ray listens on the outward-facing address and asks cloud metadata services
where it is, even with usage statistics off. Every setting below is needed to prevent that; the
namespace makes sure.
"""

import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support import need

HOLD = ["sh", "-c", "ip link set lo up && echo up && exec cat"]
# `ray start --address` refuses to run with these settings; cluster_utils is Ray's own way to put
# nodes on one machine.
KEEPER = """
import json, os, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
for line in sys.stdin:
    cpus, gpus, environment = json.loads(line)
    os.environ.update(environment)
    node = cluster.add_node(
        num_cpus=cpus,
        num_gpus=gpus,
        node_ip_address="127.0.0.1",
        include_dashboard=False,
        include_log_monitor=False,
    )
    for name in environment:
        del os.environ[name]
    pids = [info.process.pid for infos in node.all_processes.values() for info in infos]
    print("node", json.dumps([cluster.address, pids]), flush=True)
"""


class LoopbackCluster:
    """`prefix` runs a command in the namespace, with the settings that keep Ray on loopback."""

    def __init__(self):
        need(importlib.util.find_spec("ray"), "needs Ray: pip install '.[ray]'")
        need(all(map(shutil.which, ("unshare", "nsenter", "ip"))), "needs unshare, nsenter and ip")
        root, pipes = (
            os.geteuid() == 0,
            {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True},
        )
        self._holder = subprocess.Popen(["unshare", "-n" if root else "-rn", *HOLD], **pipes)
        need(
            self._holder.stdout.readline() == "up\n", "needs the right to make a network namespace"
        )
        # Short, since Ray's sockets lie under it.
        self.home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        self.prefix = [
            *(
                "nsenter",
                "-t",
                str(self._holder.pid),
                "-n",
                *(() if root else ("-U", "--preserve-credentials")),
            ),
            *("env", "-u", "RAY_ADDRESS", f"HOME={self.home}", f"RAY_TMPDIR={self.home}"),
            *("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0", "RAY_USAGE_STATS_ENABLED=0"),
        ]
        self._keeper = subprocess.Popen(
            [*self.prefix, sys.executable, "-c", KEEPER], cwd=self.home, **pipes
        )
        self.nodes, self.address = [], ""

    def start_node(self, cpus=1, gpus=0, **environment):
        """The first is the head.

        Each has a compile cache and a TMPDIR of its own, as another machine would.
        """
        folder = Path(tempfile.mkdtemp(prefix="node", dir=self.home))
        environment |= {"KTUI_CACHE": str(folder / "cache"), "TMPDIR": str(folder)}
        environment["FAKE_GPU_SERIAL"] = str(len(self.nodes))
        print(json.dumps([cpus, gpus, environment]), file=self._keeper.stdin, flush=True)
        answer = next((line for line in self._keeper.stdout if line.startswith("node ")), None)
        assert answer, "Ray did not start"
        self.address, pids = json.loads(answer.removeprefix("node "))
        self.nodes.append(node := Node([psutil.Process(pid) for pid in pids], folder))
        return node

    def close(self):
        for node in reversed(self.nodes):
            node.kill()
        for process in (self._keeper, self._holder):
            process.kill()
            process.communicate()
        shutil.rmtree(self.home, ignore_errors=True)


class Node:
    def __init__(self, daemons, folder):
        self._daemons, self.folder = daemons, folder

    def processes(self, *words):
        """Those of this node whose command line has any of `words`."""
        found = []
        for daemon in self._daemons:
            with contextlib.suppress(psutil.Error):
                for process in (daemon, *daemon.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        found += [process] * any(
                            word in " ".join(process.cmdline()) for word in words
                        )
        return found

    def kill(self):
        """As a power cut would."""
        for process in self.processes(""):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
