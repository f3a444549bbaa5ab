"""`gpuctl cleanup`. Each step can be repeated, so a run that fails is simply run again."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import typer

from gpu_control_plane.admission.issuer import CONFIGURATIONS, SECRETS
from gpu_control_plane.api.names import (
    CONTROLLER,
    GFD_FEATURE_PREFIX,
    MODULE,
    NAME_LABEL,
    REPORT_PREFIX,
    WEBHOOK_SECRET,
)
from gpu_control_plane.api.nfd import NODE_FEATURE_RULES
from gpu_control_plane.errors import Error
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.inventory.unmarking import unmarked
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.errors import Conflict, NotFound
from gpu_control_plane.kube.lease import LEASES
from gpu_control_plane.kube.objects import Object, Resource, decoder
from gpu_control_plane.kube.workers import for_each
from gpu_control_plane.kube.writes import Update

_RBAC = "rbac.authorization.k8s.io/v1"
_ROLE_BINDINGS: Resource[Any] = Resource(_RBAC, "RoleBinding", "rolebindings")
_CLUSTER_BINDINGS: Resource[Any] = Resource(_RBAC, "ClusterRoleBinding", "clusterrolebindings")
_DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments", decoder(Object))

_WRITERS = ("controller", "webhook", "agent", "gfd", "mig-manager")
# Time for a revocation to reach every API server, and for a write on its way to arrive.
_SETTLE_SECONDS = 2
_SWEEPS = 5


async def clean_up(client: Client, namespace: str) -> None:
    await _check_target(client, namespace)
    await _stop(client, namespace)
    await _delete(client, NODE_FEATURE_RULES, MODULE)
    sweeps: dict[str, Callable[[], Awaitable[set[str]]]] = {
        "reports deleted": partial(_delete_reports, client, namespace),
        "nodes cleaned": partial(_unmark_nodes, client),
    }
    done: dict[str, set[str]] = {what: set() for what in sweeps}
    for _ in range(_SWEEPS):
        await asyncio.sleep(_SETTLE_SECONDS)
        found = {what: await sweep() for what, sweep in sweeps.items()}
        done = {what: done[what] | names for what, names in found.items()}
        if not any(found.values()):
            break
    else:
        raise Error(
            "something keeps putting our taints, labels or reports back; stop any gpuctl "
            "controller or agent that the chart did not install, and run this again"
        )
    await _delete(client, SECRETS, WEBHOOK_SECRET, namespace)
    await _delete(client, LEASES, CONTROLLER, namespace)
    for what, names in done.items():
        typer.echo(f"{what}: {len(names)}")


async def _check_target(client: Client, namespace: str) -> None:
    try:
        binding = await client.get(_CLUSTER_BINDINGS, CONTROLLER)
    except NotFound:
        return
    installed_in = binding["subjects"][0].get("namespace")
    if installed_in != namespace:
        raise Error(f"the release runs in {installed_in}, not in {namespace}; check --namespace")
    question = "The release is still installed, and this dismantles it. Go on?"
    if sys.stdin.isatty() and not typer.confirm(question, err=True):
        raise Error("nothing was changed")


async def _stop(client: Client, namespace: str) -> None:
    """A pod on an unreachable node never confirms its end, so its permissions go first."""
    await _delete(client, CONFIGURATIONS, MODULE)
    for component in _WRITERS:
        await _delete(client, _CLUSTER_BINDINGS, f"{MODULE}-{component}")
        await _delete(client, _ROLE_BINDINGS, f"{MODULE}-{component}", namespace)
    for resource in (_DEPLOYMENTS, DAEMON_SETS):
        for workload in await client.list(resource, Query(namespace, f"{NAME_LABEL}={MODULE}")):
            await _delete(client, resource, workload.metadata.name, namespace)
            typer.echo(f"{resource.kind} {workload.metadata.name} deleted")


async def _delete_reports(client: Client, namespace: str) -> set[str]:
    try:
        features = await client.list(FEATURES, Query(namespace))
    except NotFound:
        return set()  # NFD was uninstalled first.
    names = {
        feature.metadata.name
        for feature in features
        if feature.metadata.name.startswith((REPORT_PREFIX, GFD_FEATURE_PREFIX))
    }
    await for_each(names, lambda name: _delete(client, FEATURES, name, namespace))
    return names


async def _unmark_nodes(client: Client) -> set[str]:
    marked = [node for node in await client.list(NODES) if unmarked(node) != node]
    await for_each(marked, partial(_unmark, client))
    return {node.metadata.name for node in marked}


async def _unmark(client: Client, node: Node) -> None:
    name = node.metadata.name
    with contextlib.suppress(NotFound):
        while patch := Update(NODES, unmarked(node), node).patch():
            # The server replaces the list of taints whole, so the version must travel with it.
            patch["metadata"]["resourceVersion"] = node.metadata.resource_version
            try:
                await client.patch(NODES, name, patch)
            except Conflict:
                node = await client.get(NODES, name)
            else:
                return


async def _delete(client: Client, resource: Resource[Any], name: str, namespace: str = "") -> None:
    with contextlib.suppress(NotFound):
        await client.delete(resource, name, namespace)
