"""The inventory as lines of Prometheus' text format. That takes a tenth of a Collector's time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import asdict

from gpu_control_plane.api.conditions import DeviceCondition, NodeCondition
from gpu_control_plane.api.device import GPUDevice, Holder
from gpu_control_plane.api.names import POOL_RESOURCE_PREFIX, has_paused_label
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.api.settings import ManagedNodes
from gpu_control_plane.diagnosis.layouts import layout_problem
from gpu_control_plane.diagnosis.problems import UNUSABLE, device_obstacle, node_obstacle
from gpu_control_plane.inventory.shares import as_number
from gpu_control_plane.inventory.steps.managed import is_managed
from gpu_control_plane.kube.conditions import is_true
from gpu_control_plane.kube.core import Node
from gpu_control_plane.usage.queries import CARDS, REPORTING, SHARE

_STEP_BEGAN = "gpu_device_repair_step_timestamp_seconds"
_OUR_CONDITIONS = frozenset(NodeCondition)

NODE_METRICS = {
    "gpu_inventory_devices_total": "The cards that a node has.",
    "gpu_inventory_devices_state": "A node's cards in each state.",
    "gpu_inventory_condition": "1 while a node's condition is True, else 0.",
    "gpu_inventory_devices_unusable": (
        "A node's cards that cannot be used, though not Faulted or Cordoned."
    ),
    "gpu_inventory_node_muted": "1 for each node that is paused or unmanaged.",
    "gpu_device_info": "1 for each card that has a UUID.",
    "gpu_device_degraded": "1 for each card that works worse than it should.",
    "gpu_device_layout_blocked": "1 for each card whose MIG layout needs a person.",
    "gpu_device_holder": "1 for each container that holds a card or a part of it.",
    "gpu_device_fault": "1 for each faulted card, with its remedy.",
    _STEP_BEGAN: "When the present step of a card's repair began.",
    SHARE: "A namespace's part of a card, unless one container holds all of it.",
}
"""The help of each metric whose every series belongs to one node."""

Usage = tuple[tuple[str, float], ...]
"""Cards that are held, by the labels of their series."""


def header(name: str, description: str) -> str:
    return f"# HELP {name} {description}\n# TYPE {name} gauge"


def node_lines(
    node: Node, state: GPUNodeState, devices: Sequence[GPUDevice], policy: ManagedNodes
) -> Iterator[str]:
    """The caller fills in the node's name. Like our constants, it needs no escaping."""
    name, status = 'node=""', state.status
    if status.devices and not status.node_gone_since:
        yield f"gpu_inventory_devices_total{{{name}}} {status.devices.total}"
        for each, number in status.devices.by_state().items():
            yield f'gpu_inventory_devices_state{{{name},state="{each}"}} {number}'
        for c in status.conditions:
            if c.type in _OUR_CONDITIONS:
                value = int(c.status == "True")
                yield f'gpu_inventory_condition{{{name},condition="{c.type}"}} {value}'
    of_node = node_obstacle(state)
    found = (device_obstacle(device, of_node) for device in devices if device.has_card)
    yield f"gpu_inventory_devices_unusable{{{name}}} {sum(o.state == UNUSABLE for o in found if o)}"
    if has_paused_label(node.metadata.labels) or not is_managed(node, policy):
        yield f"gpu_inventory_node_muted{{{name}}} 1"


def device_lines(devices: Iterable[GPUDevice]) -> Iterator[str]:
    for device in devices:
        status, card = device.status, _card(device)
        if status.hardware.uuid:
            yield f'gpu_device_info{{{card},product="{_escaped(status.hardware.product or "")}"}} 1'
        if is_true(status.conditions, DeviceCondition.DEGRADED):
            yield f"gpu_device_degraded{{{card}}} 1"
        if stuck := layout_problem(device):
            yield f'gpu_device_layout_blocked{{{card},reason="{stuck.reason}"}} 1'
        # A pod may hold two instances of a card, each through a claim of its own.
        yield from dict.fromkeys(
            f'gpu_device_holder{{{card},pool="{_escaped(_pool_of(holder, device))}",'
            f'namespace="{_escaped(holder.namespace)}",pod="{_escaped(holder.pod)}",'
            f'container="{_escaped(holder.container)}",'
            f'resource="{_escaped(holder.resource)}"}} 1'
            for holder in status.holders
        )


def repair_lines(devices: Iterable[GPUDevice]) -> Iterator[str]:
    for device in devices:
        if fault := device.status.fault:
            labels = f'reason="{_escaped(fault.reason)}",remedy="{_escaped(fault.remedy)}"'
            yield f"gpu_device_fault{{{_card(device)},{labels}}} 1"
        if repair := device.status.repair:
            labels = f'{_card(device)},step="{repair.step}"'
            yield f"{_STEP_BEGAN}{{{labels}}} {repair.since.timestamp():.0f}"


def share_lines(devices: Iterable[GPUDevice]) -> Iterator[str]:
    for device in devices:
        shares = (
            (_user(holder, device), as_number(holder.share))
            for holder in device.status.holders
            if holder.share
        )
        for user, part in _summed(shares):
            uuid = _escaped(device.status.hardware.uuid or "")
            yield f'{SHARE}{{uuid="{uuid}",{user}}} {part:.6g}'


def usage_of(devices: Iterable[GPUDevice]) -> Usage:
    return _summed(
        (
            f'{_user(holder, device)},product="{_escaped(device.status.hardware.product or "")}"',
            as_number(holder.share),
        )
        for device in devices
        for holder in device.status.holders
    )


def usage_lines(of_nodes: Iterable[Usage]) -> Iterator[str]:
    yield header(CARDS, "The cards that a namespace holds, with parts of cards as fractions.")
    for labels, cards in _summed(part for usage in of_nodes for part in usage):
        yield f"{CARDS}{{{labels}}} {cards:.9g}"
    yield header(REPORTING, "1 on the replica that reports usage, also while no card is held.")
    yield f"{REPORTING} 1"


def pool_lines(pools: Iterable[GPUPool]) -> Iterator[str]:
    yield header("gpu_pool_capacity", "A pool's total, used and available units.")
    for pool in pools:
        for kind, number in asdict(pool.status.capacity).items() if pool.status.capacity else ():
            yield f'gpu_pool_capacity{{pool="{pool.metadata.name}",kind="{kind}"}} {number}'


def _summed(parts: Iterable[tuple[str, float]]) -> Usage:
    totals: defaultdict[str, float] = defaultdict(float)
    for labels, part in parts:
        totals[labels] += part
    return tuple(totals.items())


def _user(holder: Holder, device: GPUDevice) -> str:
    return f'namespace="{_escaped(holder.namespace)}",pool="{_escaped(_pool_of(holder, device))}"'


def _pool_of(holder: Holder, device: GPUDevice) -> str:
    """The card may have moved on to another pool while the pod still holds it."""
    if holder.resource.startswith(POOL_RESOURCE_PREFIX):
        return holder.resource.removeprefix(POOL_RESOURCE_PREFIX)
    return next((p.name for p in device.status.pools if p.resource_name == holder.resource), "")


def _card(device: GPUDevice) -> str:
    node, uuid = _escaped(device.status.node_name), _escaped(device.status.hardware.uuid or "")
    return f'node="{node}",device="{device.metadata.name}",uuid="{uuid}"'


def _escaped(value: str) -> str:
    if '"' not in value and "\\" not in value and "\n" not in value:
        return value
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
