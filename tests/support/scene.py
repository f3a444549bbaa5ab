"""A small fleet, its administrator's decisions, and the proof that a run ended as a clean one."""

import json
import re
from datetime import UTC, datetime

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import CONTROLLER, NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.objects import Query
from gpu_control_plane.kube.resources import LEASES
from gpu_control_plane.sandbox import manifests
from tests.support.cluster import until

ALONE = "--no-leader-elect"
FOREIGN_TAINT = "example.com/theirs:PreferNoSchedule"

_TIMES_AND_IDS = {"lastTransitionTime", "since", "observedGeneration", "nodeUID"}


async def keep_the_lease(cluster):
    """For a controller that runs ALONE through an outage, which would end a leader after 10 s.

    Commands then see a leader, and any other controller stands by.
    """
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    held = {"holderIdentity": "another", "leaseDurationSeconds": 3600, "renewTime": now}
    await cluster.client.create(LEASES, {"metadata": {"name": CONTROLLER}, "spec": held}, NAMESPACE)


async def state_of(cluster):
    """All that the controller decides, less times, ids and the slots that history gave out."""
    state = {}
    for resource in (NODES, DEVICES, NODE_STATES, POOLS):
        for obj in await cluster.client.list(resource.untyped()):
            metadata = obj["metadata"]
            state[f"{resource.kind} {metadata['name']}"] = {
                **{key: metadata.get(key) for key in ("labels", "annotations", "finalizers")},
                "spec": obj.get("spec"),
                "status": None if resource is NODES else obj.get("status"),
            }
    uuids = {
        entry["name"]: entry["hardware"].get("uuid", entry["name"])
        for obj in state.values()
        for kind in ("knownDevices", "missingDevices")
        for entry in (obj["status"] or {}).get(kind, ())
    }
    text = re.sub(r"\w+-gpu-\d+", lambda name: uuids.get(name[0], name[0]), json.dumps(state))
    return _canonical(json.loads(text))


def _canonical(value):
    if isinstance(value, list):
        return sorted(map(_canonical, value), key=lambda item: json.dumps(item, sort_keys=True))
    if isinstance(value, dict):
        kept = {k: v for k, v in value.items() if k not in _TIMES_AND_IDS}
        if "message" in kept:  # It names the first few cards, by slot.
            kept["message"] = re.sub("GPU-[-0-9a-f]+", "card", kept["message"])
        return {k: _canonical(v) for k, v in kept.items() if (k, v) != ("cordoned", False)}
    return value


class Scene:
    """Its controllers reach the API server through the proxy. Everyone else goes directly."""

    def __init__(self, cluster, proxy):
        self.cluster = cluster
        self.proxy = proxy
        self.controller = None
        self._most_pools = 0
        proxy.read = self._count_pools

    def _count_pools(self, request, body):
        if request.method == "PUT" and "/gpudevices/" in request.path:
            pools = json.loads(body)["status"].get("pools", ())
            self._most_pools = max(self._most_pools, len(pools))

    def start(self, *flags, settings=None):
        kubeconfig = self.proxy.kubeconfig()
        self.controller = self.cluster.start(
            "controller", *flags, settings=settings, kubeconfig=kubeconfig
        )
        return self.controller

    def kill(self):
        self.controller.process.kill()
        self.controller.process.wait()

    async def add_pools(self):
        """Both select every approved card."""
        await self.cluster.client.create(POOLS, manifests.pool("first", priority=1))
        await self.cluster.client.create(POOLS, manifests.pool("second"))

    async def retire(self, name):
        """Delete a Node, and what Kubernetes and NFD would delete with it."""
        del self.cluster.fleet.machines[name]
        await self.cluster.client.delete(NODES, name)
        await self.cluster.client.delete(NODE_FEATURES, name, manifests.NFD_NAMESPACE)
        await self.cluster.client.delete(NODE_FEATURES, f"gpu-agent-{name}", NAMESPACE)

    async def decide(self, card, labels=None, **spec):
        """About one card, whatever its name. Returns once the decision is held twice."""

        async def recorded():
            query = Query(labels=f"gpu.deckhouse.io/uuid={card.uuid}")
            for device in await self.cluster.client.list(DEVICES, query):
                guard = {"uid": device.metadata.uid, "labels": labels or {}}
                patch = {"metadata": guard, "spec": spec}
                device = await self.cluster.client.patch(DEVICES, device.metadata.name, patch)
                copies = (await self.cluster.status(device.status.node_name or "-")).decisions
                return any(
                    (copy.uuid, copy.spec) == (card.uuid, device.spec)
                    and (labels or {}).items() <= copy.labels.items()
                    for copy in copies
                )
            return False

        await until(recorded)

    async def settled(self):
        await self.controller.ready()
        await self.cluster.writes_once_quiet(self.controller, 2 * len(self.cluster.fleet.machines))
        return await state_of(self.cluster)

    async def ends_as(self, clean):
        """It reaches the clean run's state, and stays there without a write."""
        await until(lambda: self.differences(clean), {})
        assert await self.settled() == clean
        assert self._most_pools <= 1, "a whole card was in two pools"

    async def differences(self, clean):
        state = await state_of(self.cluster)
        names = state.keys() | clean.keys()
        return {n: (state.get(n), clean.get(n)) for n in names if state.get(n) != clean.get(n)}
