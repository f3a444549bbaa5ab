"""gpuctl, as a user runs it."""

import os
import subprocess
import sys

GPUCTL = (sys.executable, "-m", "gpu_control_plane")


def environment(**extra):
    """No test may find the developer's own cluster."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("KUBERNETES_")}
    return env | {"KUBECONFIG": "/nonexistent/kubeconfig"} | extra


def gpuctl(*args, stdin="", status=0, **env):
    result = subprocess.run(
        [*GPUCTL, *map(str, args)],
        input=stdin,
        env=environment(**env),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def error_of(*args, **options):
    """The one line of a command that must fail."""
    result = gpuctl(*args, status=1, **options)
    [line] = result.stderr.splitlines()
    assert result.stdout == ""
    return line
