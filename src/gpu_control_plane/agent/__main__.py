"""`gpuctl agent` becomes this program once it has checked its flags.

The agent runs on every GPU node, and the command-line libraries would be a fifth of its memory.
"""

import importlib
import json
import os
import sys

from gpu_control_plane.agent.options import Options
from gpu_control_plane.errors import Error


def _import_sparingly() -> None:
    """Two of our libraries load, as they are imported, what the agent never uses."""
    for name in ("rich", "greenlet"):  # structlog takes them if they are installed.
        sys.modules[name] = None  # type: ignore[assignment]

    # aiohttp parses every public authority for its default TLS context. Our client brings its own.
    bundle = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("aiohttp")
    if bundle is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = bundle


def main(options: Options) -> None:
    _import_sparingly()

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
