"""What the policy of restricted pools adds to the creation of a pod."""

import statistics
import time
from collections import defaultdict

from benchmarks.bench import Bench
from gpu_control_plane.api.conditions import POOL_ACCESS_ENFORCED
from gpu_control_plane.api.names import POOL_ACCESS
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.conditions import is_true
from gpu_control_plane.kube.core import PODS
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.resources import NAMESPACES, POLICY_BINDINGS, SERVICE_ACCOUNTS
from gpu_control_plane.runtime.workers import for_each
from gpu_control_plane.sandbox import manifests

_NAMESPACES = 1000


async def restrict_pools(bench: Bench) -> None:
    """Every pool is kept for its own few namespaces. The controller must be running."""
    client = bench.client
    names = [pool.metadata.name for pool in await client.list(POOLS)]

    async def add_namespace(number: int) -> None:
        name, labels = f"project-{number}", {"team": f"team-{number % len(names)}"}
        await client.create(NAMESPACES, {"metadata": {"name": name, "labels": labels}})
        await client.create(SERVICE_ACCOUNTS, {"metadata": {"name": "default"}}, name)

    async def restrict(name: str) -> None:
        selector = {"matchLabels": {"team": name}}
        await client.patch(POOLS, name, {"spec": {"namespaceSelector": selector}})

    async def enforced() -> bool:
        pools = await client.list(POOLS)
        return all(is_true(pool.status.conditions, POOL_ACCESS_ENFORCED) for pool in pools)

    await for_each(range(_NAMESPACES), add_namespace)
    before = await bench.until_quiet()
    await for_each(names, restrict)
    await bench.until("the restrictions", enforced)
    writes = await bench.until_quiet() - before
    bench.record(f"{len(names)} pools restricted: cards written", str(writes["gpudevices"]))


async def admission(bench: Bench) -> None:
    """Dry runs, in turn of a pod that the policy's binding selects and of one that it does not."""
    client, teams = bench.client, len(await bench.client.list(POOLS))
    selected = {"objectSelector": {"matchLabels": {"checked": "True"}}}
    await client.patch(POLICY_BINDINGS, POOL_ACCESS, {"spec": {"matchResources": selected}})
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)

    async def is_admitted(limits: JSON, namespace: int, *, checked: bool) -> bool:
        pod = manifests.pod("probe", limits)
        pod["metadata"]["labels"] = {"checked": str(checked)}
        try:
            await client.create(PODS.untyped(), pod, f"project-{namespace}", dry_run=True)
        except Refused:
            return False
        return True

    another_teams = {"gpu.deckhouse.io/team-1": "1"}
    await bench.until("the binding", lambda: is_admitted(another_teams, 0, checked=False))
    assert not await is_admitted(another_teams, 0, checked=True)
    for namespace in range(_NAMESPACES):
        gpu = {f"gpu.deckhouse.io/team-{namespace % teams}": "1"}
        for kind, limits in (("GPU", gpu), ("ordinary", {"cpu": "1"})):
            for checked in (namespace % 2 == 0, namespace % 2 == 1):
                started = time.monotonic()
                assert await is_admitted(limits, namespace, checked=checked)
                times[kind, checked].append(time.monotonic() - started)

    for kind in ("GPU", "ordinary"):
        added = statistics.median(times[kind, True]) - statistics.median(times[kind, False])
        bench.sample(f"The policy of restricted pools adds to {kind} pods", 1000 * added, " ms", 1)
