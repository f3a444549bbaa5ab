"""Names from the cluster, for the shell's completion. A failure completes nothing."""

from collections.abc import Callable

import typer

from gpu_control_plane.errors import Error

_SECONDS = 3


def _names_of(kind: str) -> Callable[[typer.Context, str], list[str]]:
    return lambda ctx, incomplete: _names(ctx, kind, incomplete)


device_names = _names_of("GPUDevice")
node_names = _names_of("GPUNodeState")
pool_names = _names_of("GPUPool")
pod_names = _names_of("Pod")


def state_names(incomplete: str) -> list[str]:
    from gpu_control_plane.api.device import DeviceState
    from gpu_control_plane.diagnosis.problems import UNKNOWN, UNUSABLE

    return [str(s) for s in (*DeviceState, UNUSABLE, UNKNOWN) if s.startswith(incomplete)]


def _names(ctx: typer.Context, kind: str, prefix: str) -> list[str]:
    import asyncio
    from pathlib import Path

    from gpu_control_plane.api.names import API_VERSION
    from gpu_control_plane.cli.command import Cluster
    from gpu_control_plane.kube.client import Client
    from gpu_control_plane.kube.objects import Object, Query, Resource, decoder

    resource = Resource(
        "v1" if kind == "Pod" else API_VERSION, kind, f"{kind.lower()}s", decoder(Object)
    )

    async def listed(client: Client) -> list[Object]:
        namespace = ctx.params.get("namespace") or client.default_namespace
        query = Query(namespace if kind == "Pod" else "")
        async with asyncio.timeout(_SECONDS):
            return await client.list(resource, query)

    kubeconfig = ctx.params.get("kubeconfig")
    try:
        found = Cluster(kubeconfig and Path(kubeconfig), ctx.params.get("context")).run(listed)
    except (Error, TimeoutError):
        return []
    return [obj.metadata.name for obj in found if obj.metadata.name.startswith(prefix)]
