"""Has the API server call us for the pods whose answer depends on which GPUPools there are.

Where policies can mutate, the chart spares the call to a pod that lacks nothing, and a match
condition cannot read pools. So we add webhooks to the chart's configuration. They are entries of
our own, which no upgrade conflicts with, and one that is left behind only costs a call. Every
replica runs this, and each write is guarded.
"""

import asyncio
import contextlib
from collections.abc import Collection
from typing import NoReturn

import structlog

from gpu_control_plane.api.names import (
    GROUP,
    MODULE,
    NVIDIA_RESOURCE,
    POOL_LABEL,
    POOL_RESOURCE_PREFIX,
)
from gpu_control_plane.api.pool import GPUPool, ranked
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import Conflict, KubeError
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.resources import WEBHOOK_CONFIGURATIONS
from gpu_control_plane.kube.writes import add, version_guard
from gpu_control_plane.runtime.failures import Failures
from gpu_control_plane.runtime.informer import Informer
from gpu_control_plane.webhook.tls import CHECK_SECONDS

log = structlog.get_logger()

UNKNOWN_POOL_HOOK = f"unknown-pool-pods.{GROUP}"
"""For the warning about a pool that does not exist. The policy has labelled its pod."""
NVIDIA_POOL_HOOK = f"nvidia-pool-pods.{GROUP}"
"""For the label and hint of the pool that has the resource nvidia.com/gpu, while there is one."""

_SPARES_THE_CALL = "has-more-to-gain"


def with_pool_hooks(hooks: list[JSON], pools: Collection[GPUPool]) -> list[JSON]:
    """Each is the chart's webhook, but for its name and for which pods it selects."""
    others = [hook for hook in hooks if hook["name"] not in (UNKNOWN_POOL_HOOK, NVIDIA_POOL_HOOK)]
    conditions = others[0].get("matchConditions", []) if others else []
    kept = [condition for condition in conditions if condition["name"] != _SPARES_THE_CALL]
    if kept == conditions:
        return others

    def hook(name: str, test: str) -> JSON:
        expression = (
            "(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, "
            f"c.?resources.?limits.orValue({{}}).exists(name, {test} "
            "&& c.resources.limits[name] != '0'))"
        )
        asks = {"name": "asks-for-a-pool", "expression": expression}
        return others[0] | {"name": name, "matchConditions": [*kept, asks]}

    # Labels, unlike a match condition, cost other pods next to nothing.
    tests: list[JSON] = [{"key": POOL_LABEL, "operator": "Exists"}]
    if names := sorted(p.metadata.name for p in pools if p.resource != NVIDIA_RESOURCE):
        tests.append({"key": POOL_LABEL, "operator": "NotIn", "values": names})
    unknown = hook(UNKNOWN_POOL_HOOK, f"name.startsWith('{POOL_RESOURCE_PREFIX}')")
    ours = [unknown | {"objectSelector": {"matchExpressions": tests}}]
    if len(names) < len(pools):
        ours.append(hook(NVIDIA_POOL_HOOK, f"name == '{NVIDIA_RESOURCE}'"))
    return others + ours


class PoolHooks:
    def __init__(self, client: Client, pools: Informer[GPUPool], failures: Failures) -> None:
        self._client = client
        self._pools = pools
        self._failures = failures
        self._came_or_went = asyncio.Event()
        pools.add_handler(lambda old, new: None if old and new else self._came_or_went.set())

    async def run(self) -> NoReturn:
        await self._pools.synced.wait()
        complaint = None
        while True:
            self._came_or_went.clear()
            try:
                await self._keep()
                complaint = None
                self._failures.succeeded(self)
            except Conflict:
                continue  # Another replica, or the issuer, was faster.
            except KubeError as error:
                self._failures.failed(self, "update", WEBHOOK_CONFIGURATIONS.full_name, error)
                if complaint != str(error):
                    log.warning("cannot keep the pools' webhooks; retrying", problem=str(error))
                complaint = str(error)
                await asyncio.sleep(error.retry_after)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CHECK_SECONDS):
                    await self._came_or_went.wait()

    async def _keep(self) -> None:
        try:
            configuration = await self._client.get(WEBHOOK_CONFIGURATIONS, MODULE)
        except KubeError as error:
            # The issuer reports this. With --cert-dir, there may be nothing of the chart's to read.
            await asyncio.sleep(error.retry_after)
            return
        hooks = configuration.get("webhooks") or []
        if (wanted := with_pool_hooks(hooks, ranked(self._pools))) != hooks:
            guard = version_guard(configuration["metadata"]["resourceVersion"])
            await self._client.patch(
                WEBHOOK_CONFIGURATIONS, MODULE, [guard, add("/webhooks", wanted)]
            )
