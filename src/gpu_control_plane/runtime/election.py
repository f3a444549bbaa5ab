"""Leader election on a Lease, compatible with client-go's.

Clocks differ between machines, so a lease counts as expired only after we ourselves have watched
it stay unchanged for its whole duration. The leader gives up sooner than that. Nothing fences a
leader that was frozen, so it must call `check` before each write.
"""

import asyncio
import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn

import structlog

from gpu_control_plane.errors import Error
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import Conflict, KubeError
from gpu_control_plane.kube.failures import FAILURES_ANNOTATION, encode_failures
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.resources import LEASES, Lease
from gpu_control_plane.runtime import metrics
from gpu_control_plane.runtime.failures import Failures

log = structlog.get_logger()


class LeaseLost(Error):
    pass


@dataclass(frozen=True)
class Timing:
    duration: float = 15
    renew_deadline: float = 10
    retry: float = 2


_DEFAULT_TIMING = Timing()


class Elector:
    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str,
        timing: Timing = _DEFAULT_TIMING,
        failures: Failures | None = None,
    ) -> None:
        self.problem: str | None = None
        """Why we cannot take part in the election."""
        self._client = client
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._timing = timing
        self._failures = failures or Failures()
        self._seen_version = ""
        self._seen_at = 0.0
        self._held_until = 0.0
        metrics.LEADER.labels(name).set_function(self._holds)

    async def acquire(self) -> None:
        """Return once we lead."""
        while not self._holds():
            await self._attempt(self._timing.renew_deadline)
            if not self._holds():
                await asyncio.sleep(self._timing.retry)
        log.info("leading", lease=self._name, identity=self._identity)

    async def keep(self) -> NoReturn:
        """Renew the lease until it is lost."""
        while True:
            await asyncio.sleep(min(self._timing.retry, self._remaining()))
            self.check()
            await self._attempt(min(self._timing.renew_deadline / 2, self._remaining()))
            self.check()

    def check(self) -> None:
        if not self._holds():
            cause = self.problem or "it was taken over, or not renewed in time"
            raise LeaseLost(f"lost the lease {self._namespace}/{self._name}: {cause}")

    async def release(self) -> None:
        """Let a standby take over at once. Call this after the last write."""
        if not self._holds():
            return
        self._held_until = 0
        try:
            async with asyncio.timeout(self._timing.retry):
                while not await self._vacate():
                    pass
        except (KubeError, TimeoutError) as error:
            log.warning("cannot release the lease; it will expire", error=str(error))

    async def _vacate(self) -> bool:
        lease = await self._client.get(LEASES, self._name, self._namespace)
        try:
            if lease.spec.holder_identity == self._identity:
                await self._update(lease, {"holderIdentity": "", "leaseDurationSeconds": 1})
        except Conflict:  # a renewal was still on its way
            return False
        return True

    def _remaining(self) -> float:
        return self._held_until - time.monotonic()

    def _holds(self) -> bool:
        return self._remaining() > 0

    async def _attempt(self, seconds: float) -> None:
        started, problem = time.monotonic(), None
        try:
            async with asyncio.timeout(seconds):
                ours = await self._claim()
            self._held_until = started + self._timing.renew_deadline if ours else 0
            self._failures.succeeded(self)
        except Conflict:
            pass  # The next attempt sees who was faster.
        except (KubeError, TimeoutError) as error:
            problem = f"lease {self._name}: {str(error) or 'no answer in time'}"
            self._failures.failed(self, "update", LEASES.full_name, error)
            if problem != self.problem:
                log.warning("cannot claim the lease; retrying", problem=problem)
        self.problem = problem

    async def _claim(self) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._timing.duration),
            "renewTime": now,
        }
        lease = await self._client.find(LEASES, self._name, self._namespace)
        if lease is None:
            noted = {FAILURES_ANNOTATION: note} if (note := self._note()) else {}
            metadata = {"name": self._name, "annotations": noted}
            manifest = {"metadata": metadata, "spec": spec | {"acquireTime": now}}
            await self._client.create(LEASES, manifest, self._namespace)
            return True
        if lease.spec.holder_identity != self._identity:
            if lease.spec.holder_identity and not self._expired(lease):
                return False
            spec |= {"acquireTime": now, "leaseTransitions": lease.spec.lease_transitions + 1}
        await self._update(lease, spec)
        return True

    def _expired(self, lease: Lease) -> bool:
        if lease.metadata.resource_version != self._seen_version:
            self._seen_version, self._seen_at = lease.metadata.resource_version, time.monotonic()
        return time.monotonic() - self._seen_at >= lease.spec.lease_duration_seconds

    def _note(self) -> str | None:
        # If this write arrives, the Lease's own failures have ended.
        failures = [f for f in self._failures.lasting() if f.resource != LEASES.full_name]
        return encode_failures(self._identity, [*failures, *self._failures.listing])

    async def _update(self, lease: Lease, spec: JSON) -> None:
        metadata = {
            "resourceVersion": lease.metadata.resource_version,
            "annotations": {FAILURES_ANNOTATION: self._note()},
        }
        patch = {"metadata": metadata, "spec": spec}
        await self._client.patch(LEASES, self._name, patch, self._namespace)
