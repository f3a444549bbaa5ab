"""The agent runs on every GPU node, so what it imports is multiplied by the fleet."""

import re
import subprocess

from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.commands import GPUCTL, environment


def test_the_agent_imports_no_heavy_library_that_it_can_do_without(node):
    node.build(machine("n", T4))
    argv = [*GPUCTL, "agent", "--once", "--node=n", f"--host-root={node.root}"]
    env = environment(PYTHONVERBOSE="1")
    log = subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stderr
    # Each Python starts its log so: gpuctl, the agent that it becomes, and then its children.
    _, command, *rest = log.split("import _frozen_importlib #")
    before, after = (
        set(re.findall(r"^import '(\S+)'", text, re.M)) for text in (command, "".join(rest))
    )
    assert "typer" in before
    assert {"grpclib", "pynvml"} <= after
    heavy = {"celpy", "cryptography", "ctypes.util", "greenlet", "grpc", "jinja2", "rich", "typer"}
    assert not after & {*heavy, "uvloop", "yaml"}
