"""The links of the chain that a node has only if it has cards: health, approval and pool."""

from gpu_control_plane.api.conditions import (
    FABRIC_MANAGER_NOT_READY,
    PASSTHROUGH,
    DeviceCondition,
)
from gpu_control_plane.api.names import (
    asks_for_pools,
    is_served_by_deckhouse,
)
from gpu_control_plane.diagnosis.case import Case
from gpu_control_plane.diagnosis.findings import (
    Finding,
    broken,
    fine,
    note,
    unknown,
)
from gpu_control_plane.diagnosis.problems import (
    POOL_FULL,
    degraded_cards,
    pool_problem,
)
from gpu_control_plane.diagnosis.repairs import next_command
from gpu_control_plane.diagnosis.software import (
    START_FABRIC_MANAGER,
)
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import names_of
from gpu_control_plane.pools.membership import (
    HOW_TO_LEAVE_DECKHOUSE,
    HOW_TO_LEAVE_DRA,
    Eligibility,
    matches,
)


def check_health(case: Case) -> Finding:
    verdicts = [(d, find(d.status.conditions, DeviceCondition.HEALTHY)) for d in case.devices]
    if faulted := [
        (d, healthy)
        for d, healthy in verdicts
        if healthy and healthy.status == "False" and not d.status.lacks_fabric_manager
    ]:
        device, healthy = faulted[0]
        names = names_of([device for device, _ in faulted])
        others = f" Also faulted: {some(names[1:])}." if names[1:] else ""
        message = f"{names[0]} has the fault {healthy.reason}: {healthy.message}.{others}"
        return broken("health", healthy.reason, message, next_command(device))
    if stalled := names_of([d for d in case.devices if d.status.lacks_fabric_manager]):
        message = f"CUDA cannot use {some(stalled)} until NVIDIA's fabric manager runs."
        if not case.serves_pools:
            message += " Only pools hold such cards back."
        command = case.on_the_node(START_FABRIC_MANAGER)
        return broken("health", FABRIC_MANAGER_NOT_READY, message, command)
    if cordoned := names_of([device for device in case.devices if device.is_cordoned]):
        has_effect = case.serves_pools or case.is_under_dra
        found = broken if has_effect else note
        effect = "" if has_effect else " NVIDIA's plugin cannot honour that."
        command = f"gpuctl uncordon {' '.join(cordoned)}"
        why = {d.metadata.name: d.spec.cordon_reason for d in case.devices}
        cards = some([f"{name} ({why[name]})" if why[name] else name for name in cordoned])
        return found("health", "Cordoned", f"Cordoned: {cards}.{effect}", command)
    for device, verdict in verdicts:
        if verdict and verdict.status == "Unknown" and verdict.reason != PASSTHROUGH:
            return unknown("health", verdict.reason, f"{device.metadata.name}: {verdict.message}")
    if degraded := degraded_cards(case.devices, ()):
        message = " ".join(f"Degraded: {some(p.subjects)}. {p.message}" for p in degraded)
        return note("health", degraded[0].reason, message)
    if passed := names_of([d for d in case.devices if d.status.hardware.is_passthrough]):
        message = f"Only a virtual machine can check the cards on vfio-pci: {some(passed)}."
        return note("health", PASSTHROUGH, message)
    return fine("health", "No card is faulted or cordoned.")


def check_approval(case: Case) -> Finding:
    if not case.poolable:
        return fine("approval", "A card on vfio-pci needs none.")
    refused = [device for device in case.poolable if not device.status.approved]
    if not refused:
        return fine("approval", "Every card is approved.")
    refused.sort(key=lambda device: not device.means_another_card)
    verdict = find(refused[0].status.conditions, DeviceCondition.APPROVED)
    if verdict and refused[0].means_another_card:
        name = refused[0].metadata.name
        message, command = f"{name}: {verdict.message}", f"kubectl get gdev {name} -o yaml"
        return broken("approval", verdict.reason, message, command)
    reason, names = verdict.reason if verdict else "NotApproved", names_of(refused)
    message, command = f"Not approved: {some(names)}.", f"gpuctl approve {' '.join(names)}"
    if case.serves_pools:
        return broken("approval", reason, message, command)
    return note("approval", reason, f"{message} Only pools need that.", command)


def check_pool(case: Case) -> Finding:
    if not case.serves_pools:
        wanting = [p for p in case.pools if any(matches(p, d, case.node) for d in case.poolable)]
        labels = case.node.metadata.labels
        if is_served_by_deckhouse(labels) and (wanting or asks_for_pools(labels)):
            found = broken if asks_for_pools(labels) else note
            message = "Deckhouse hands out this node's cards, so no pool may offer them."
            command = f"kubectl get node {case.name} --show-labels"
            return found(
                "pool", Eligibility.DECKHOUSE.value, f"{message} {HOW_TO_LEAVE_DECKHOUSE}", command
            )
        if case.is_under_dra and (wanting or asks_for_pools(labels)):
            found = broken if asks_for_pools(labels) else note
            message = "The node is left to NVIDIA's DRA driver, so no pool may offer its cards."
            command = case.list_all_pods()
            return found("pool", Eligibility.DRA.value, f"{message} {HOW_TO_LEAVE_DRA}", command)
        if not wanting:
            return fine("pool", "The node does not serve pools.")
        message = f"The pool {wanting[0].metadata.name} matches, but the node does not serve pools."
        command = f"kubectl label --overwrite node {case.name} gpu.deckhouse.io/allocator=pools"
        return note("pool", "NodesNotServingPools", message, command)

    if alone := [d for d in case.poolable if d.status.approved and not d.status.pools]:
        message = f"The node serves pools, but none takes {some(names_of(alone))}."
        return broken("pool", "NoPool", message, "gpuctl pools")
    members = [(device, pool) for device in case.poolable for pool in device.status.pools]
    for device, member in members:
        if member.phase == "Waiting":
            message = f"{device.metadata.name} waits for the pool {member.name}: {member.message}"
            return broken("pool", "Waiting", message, f"gpuctl devices --node {case.name}")
    names = sorted({member.name for _, member in members})
    for pool in case.pools:
        name, problem = pool.metadata.name, pool_problem(pool)
        if name in names and problem and problem.reason == POOL_FULL:
            message = f"The pool {name} is full: {problem.message.lower()}"
            return broken("pool", POOL_FULL, message, problem.command)
    return fine("pool", f"In {some(names)}." if names else "No card can join one yet.")
