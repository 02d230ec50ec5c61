"""Sending a captured program to a node that does not see its files."""

import json
import sys
from importlib.util import find_spec

import pytest

from tests.cluster.ray_cluster import LoopbackCluster
from tests.support import ktui, need
from tests.ui.test_triton_program import APP

pytestmark = pytest.mark.xdist_group("ray")
IN_OWN_MOUNT = 'mount -t tmpfs none "$1" && cp -r "$2"/. "$1" && cd "$1" && shift 2 && exec "$@"'
"""Runs a command in a folder whose files only it and its children can see."""


@pytest.mark.slow
def test_a_triton_program_is_tuned_on_a_node_that_is_sent_its_inputs_and_source(
    tmp_path, monkeypatch
):
    need(find_spec("triton") and find_spec("torch"), "needs torch and triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    hidden, source = tmp_path / "hidden", tmp_path / "source"
    hidden.mkdir()
    source.mkdir()
    (source / "factors.py").write_text("TWO = 2\n")
    text = APP.replace("import torch", "import torch, factors").replace("2 * x", "factors.TWO * x")
    (source / "app.py").write_text(text)
    cluster = LoopbackCluster()
    try:
        cluster.start_node()
        prefix = [*cluster.prefix, "unshare", "-m", "sh", "-c", IN_OWN_MOUNT, "sh", hidden, source]
        options = ["--ray", cluster.address, "--trials", 2, "--samples", 3, "--final-samples", 5]
        program = ["--", sys.executable, "app.py"]
        done = ktui("-o", "kernels", "--json", *options, *program, prefix=prefix)
    finally:
        cluster.close()
    assert not list(hidden.iterdir())
    kernels = json.loads(done.stdout)["kernels"]
    assert [(kernel["name"], kernel["new_trials"]) for kernel in kernels] == [
        ("scale", 2),
        ("shift", 2),
    ]
    assert all(kernel["winners"][0]["final"] for kernel in kernels)
