"""`gpuctl agent` becomes this program once it has checked its flags.

The agent runs on every GPU node, and the command-line libraries would be a fifth of its memory.
"""

import json
import sys

from gpu_control_plane.agent.options import Options
from gpu_control_plane.errors import Error
from gpu_control_plane.runtime.imports import import_sparingly


def main(options: Options) -> None:
    import_sparingly()

    from gpu_control_plane.agent.run import Agent, report_once
    from gpu_control_plane.kube.client import Client
    from gpu_control_plane.kube.kubeconfig import find_connection
    from gpu_control_plane.runtime import process

    async def serve() -> None:
        async with Client(connection) as client:
            await Agent(client, options).run()

    if options.once:
        process.start_logging()
        print(json.dumps(process.run(report_once(options), with_uvloop=False), indent=2))
        return
    connection = find_connection(options.kubeconfig, options.context)
    with process.until_stopped():
        process.run(serve(), with_uvloop=False)


try:
    main(Options.from_argv())
except Error as error:
    sys.exit(f"error: {error}")
