"""`gpuctl web`."""

import logging
import secrets
import socket
import threading
import webbrowser
from typing import Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.command import Cluster, command
from gpu_control_plane.cli.options import Namespace, host_and_port
from gpu_control_plane.cli.render import terminal
from gpu_control_plane.errors import Error

app = typer.Typer()

_USUAL_ADDRESS = "127.0.0.1:8467"


@command(app, "web --read-only")
def web(
    *,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help=f"A loopback address. Default: {_USUAL_ADDRESS}, or any port if that is taken.",
        ),
    ] = None,
    no_open: Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """Show the fleet on a live web page. It uses your credentials, and runs until Ctrl-C."""
    from gpu_control_plane.kube.kubeconfig import find_connection
    from gpu_control_plane.runtime import process
    from gpu_control_plane.web.actions import Target
    from gpu_control_plane.web.guard import is_loopback
    from gpu_control_plane.web.server import serve

    host, port = host_and_port(_USUAL_ADDRESS if listen is None else listen, "--listen")
    if not is_loopback(host):
        problem = (
            f"{listen!r} is not a loopback address, such as {_USUAL_ADDRESS}. The page acts with "
            "your credentials; from another machine, reach it through `ssh -L`"
        )
        raise typer.BadParameter(problem, param_hint="--listen")
    given = {"kubeconfig": cluster.kubeconfig, "context": cluster.context}
    flags = tuple(f"--{flag}={value}" for flag, value in given.items() if value)
    target = Target(find_connection(cluster.kubeconfig, cluster.context), namespace, flags)
    token = secrets.token_urlsafe(32)
    with (
        _listener(host, port, or_any=listen is None) as listener,
        process.until_stopped(logging.ERROR),
    ):
        name = f"[{host}]" if ":" in host else host
        address = f"http://{name}:{listener.getsockname()[1]}/?token={token}"
        typer.echo(address)
        terminal.say("Whoever has this address can act as you. Ctrl-C stops the server.")
        if not no_open:  # A browser in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        process.run(serve(target, listener, token, read_only=read_only))


def _listener(host: str, port: int, *, or_any: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if or_any:
            return _listener(host, 0, or_any=False)
        raise Error(f"cannot listen on {host}:{port}: {error.strerror}") from error
