"""Has the API server call us for pods that ask for nvidia.com/gpu, while a pool has that name.

Where policies can mutate, the chart spares the call to a pod that has its tolerations. Such a pod
still has a pool's label and hint to gain, and a match condition cannot read pools. So for that time
the configuration has a second webhook. It is an entry of our own, which no upgrade conflicts with,
and one that is left behind only costs a call. Every replica runs this, and each write is guarded.
"""

import asyncio
import contextlib
from typing import NoReturn

import structlog

from gpu_control_plane.api.names import GROUP, MODULE, NVIDIA_RESOURCE
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import Conflict, KubeError, Refused
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.resources import WEBHOOK_CONFIGURATIONS
from gpu_control_plane.kube.writes import add, version_guard
from gpu_control_plane.runtime.failures import Failures
from gpu_control_plane.runtime.informer import Informer
from gpu_control_plane.webhook.tls import CHECK_SECONDS

log = structlog.get_logger()

POOL_HOOK = f"pool-pods.{GROUP}"

_SPARES_THE_CALL = "has-more-to-gain"
# A request for an extended resource needs an equal limit.
_ASKS_FOR_THE_POOL = {
    "name": "asks-for-the-pool",
    "expression": "(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, "
    f"c.?resources.?limits[?'{NVIDIA_RESOURCE}'].orValue('0') != '0')",
}


def with_pool_hook(hooks: list[JSON], *, has_pool: bool) -> list[JSON]:
    """The second webhook is the chart's, but for its name and one condition."""
    others = [hook for hook in hooks if hook["name"] != POOL_HOOK]
    conditions = others[0].get("matchConditions", []) if others else []
    wider = [_ASKS_FOR_THE_POOL if c["name"] == _SPARES_THE_CALL else c for c in conditions]
    if not has_pool or wider == conditions:
        return others
    return [*others, others[0] | {"name": POOL_HOOK, "matchConditions": wider}]


class PoolHook:
    def __init__(self, client: Client, pools: Informer[GPUPool], failures: Failures) -> None:
        self._client = client
        self._pools = pools
        self._failures = failures
        self._has_come = asyncio.Event()
        pools.add_handler(self._changed)

    async def run(self) -> NoReturn:
        """Without such a pool, it looks at the configuration once."""
        await self._pools.synced.wait()
        while True:
            self._has_come.clear()
            has_pool = any(pool.resource == NVIDIA_RESOURCE for pool in self._pools)
            wait: float | None = CHECK_SECONDS
            try:
                await self._keep(has_pool=has_pool)
                self._failures.succeeded(self)
                wait = wait if has_pool else None
            except Conflict:
                pass  # Another replica, or the issuer, was faster.
            except KubeError as error:
                if isinstance(error, Refused) and not has_pool:
                    wait = None  # With --cert-dir, nothing else needs the right.
                else:
                    self._failures.failed(self, "update", WEBHOOK_CONFIGURATIONS.full_name, error)
                    log.warning(f"cannot keep {POOL_HOOK}; retrying", problem=str(error))
                    wait = max(5 * CHECK_SECONDS, error.retry_after)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_come.wait(), wait)

    def _changed(self, old: GPUPool | None, new: GPUPool | None) -> None:
        if new and new.resource == NVIDIA_RESOURCE and not (old and old.resource == new.resource):
            self._has_come.set()

    async def _keep(self, *, has_pool: bool) -> None:
        configuration = await self._client.find(WEBHOOK_CONFIGURATIONS, MODULE) or {}
        hooks = configuration.get("webhooks") or []
        if (wanted := with_pool_hook(hooks, has_pool=has_pool)) != hooks:
            guard = version_guard(configuration["metadata"]["resourceVersion"])
            await self._client.patch(
                WEBHOOK_CONFIGURATIONS, MODULE, [guard, add("/webhooks", wanted)]
            )
