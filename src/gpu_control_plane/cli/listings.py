"""`gpuctl devices`, `nodes` and `pools`."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import typer
import yaml

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.cli.options import Format
from gpu_control_plane.cli.runtime import with_client
from gpu_control_plane.cli.tables import device_table, node_table, pool_table
from gpu_control_plane.cli.terminal import say
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.kube.objects import JSON, ObjectT, Resource, T


def devices(output: Format, kubeconfig: Path | None, context: str | None) -> None:
    _show(DEVICES, device_table, output, kubeconfig, context)


def nodes(output: Format, kubeconfig: Path | None, context: str | None) -> None:
    _show(NODE_STATES, node_table, output, kubeconfig, context)


def pools(output: Format, kubeconfig: Path | None, context: str | None) -> None:
    _show(POOLS, pool_table, output, kubeconfig, context)


def print_list(manifests: Iterable[JSON], output: Format) -> None:
    items = list(manifests)
    for item in items:
        item["metadata"].pop("managedFields", None)
    document = {"apiVersion": "v1", "kind": "List", "items": items}
    if output is Format.JSON:
        typer.echo(json.dumps(document, indent=2))
    else:
        typer.echo(yaml.dump(document, Dumper=_Dumper, sort_keys=False), nl=False)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Also quotes what Kubernetes, unlike PyYAML, would read as a number: 0380, or 1e04."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?$"), list("-+0123456789.")
)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("[yYnN]$"), list("yYnN"))


def _show(
    resource: Resource[ObjectT],
    as_table: Callable[..., str],
    output: Format,
    kubeconfig: Path | None,
    context: str | None,
) -> None:
    if output in (Format.JSON, Format.YAML):
        manifests = _fetch(resource.untyped(), kubeconfig, context)
        print_list(manifests, output)
    elif objects := _fetch(resource, kubeconfig, context):
        typer.echo(as_table(objects, wide=output is Format.WIDE))
    elif resource.kind == POOLS.kind:
        say("No GPUPools. `kubectl explain gpupool.spec` says how to write one.")
    else:
        say(f"No {resource.kind}s. `gpuctl inspect` shows what the controller should find.")


def _fetch(resource: Resource[T], kubeconfig: Path | None, context: str | None) -> list[T]:
    try:
        return with_client(kubeconfig, context, lambda client: client.list(resource))
    except NotFound as error:
        raise Error(f"{error}, or try `gpuctl inspect`, which needs nothing installed") from error
