"""`gpuctl agent` becomes this program once it has checked its flags.

The agent runs on every GPU node, and the command-line libraries would be a fifth of its memory.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Literal, NoReturn

from gpu_control_plane.errors import Error


def become_agent(**flags: object) -> NoReturn:
    os.execv(sys.executable, [sys.executable, "-P", "-m", __name__, json.dumps(flags, default=str)])


def _main(
    *,
    node: str,
    namespace: str,
    host_root: str,
    state_dir: str | None,
    pace: tuple[float, float],
    probes: tuple[str, int] | None,
    with_metrics: bool,
    pod: str | None,
    plugin_dir: str | None,
    strategy: Literal["envvar", "cdi"],
    once: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    sys.modules["rich"] = None  # type: ignore[assignment]  # structlog loads it if it can

    from gpu_control_plane.agent.host import Host
    from gpu_control_plane.agent.observer import Pace
    from gpu_control_plane.agent.run import Agent, Options, look_once
    from gpu_control_plane.cli import runtime

    state, plugins = (Path(folder) if folder else None for folder in (state_dir, plugin_dir))
    options = Options(
        node,
        namespace,
        Host(Path(host_root)),
        state,
        Pace(*pace),
        probes,
        with_metrics,
        pod,
        plugins,
        strategy,
    )
    runtime.start_logging()
    if once:
        print(json.dumps(runtime.run(look_once(options)), indent=2))
        return
    with contextlib.suppress(runtime.Stopped):
        path = Path(kubeconfig) if kubeconfig else None
        runtime.with_client(path, context, lambda client: Agent(client, options).run())


if __name__ == "__main__":
    try:
        _main(**json.loads(sys.argv[1]))
    except Error as error:
        sys.exit(f"error: {error}")
