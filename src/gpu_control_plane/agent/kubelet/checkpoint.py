"""The holders that PodResources leaves out: init containers, from kubelet's own checkpoint.

The checkpoint knows pods only by UID, and keeps those that have ended until its next write. A
pod's folders say whether it is still there, and what its name is.
"""

from collections.abc import Iterable, Iterator

import msgspec

from gpu_control_plane.agent.host import PLUGIN_FOLDER, Host
from gpu_control_plane.agent.kubelet.pod_resources import Allocation, PodResources
from gpu_control_plane.api.device import Holder
from gpu_control_plane.documents.limits import MIB

_CHECKPOINT = f"{PLUGIN_FOLDER}/kubelet_internal_checkpoint"
_POD_LOGS = "/var/log/pods"


class _Entry(msgspec.Struct, rename="pascal"):
    container_name: str
    resource_name: str
    pod_uid: str = msgspec.field(name="PodUID")
    by_numa_node: dict[str, list[str]] = msgspec.field(name="DeviceIDs")


class _Data(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_Entry] | None = None


class _Checkpoint(msgspec.Struct, rename="pascal"):
    data: _Data


def unlisted_allocations(
    host: Host, kubelet_folder: str, kubelet: PodResources
) -> Iterator[Allocation]:
    """Raises msgspec.DecodeError for a checkpoint that we do not understand."""
    text = host.read_bytes(_CHECKPOINT, 16 * MIB)
    entries = msgspec.json.decode(text, type=_Checkpoint).data.pod_device_entries if text else None
    seen = {(holder.resource, device_id) for device_id, holder in kubelet.allocations}
    for entry in entries or ():
        ids = {(entry.resource_name, i) for ids in entry.by_numa_node.values() for i in ids} - seen
        if not ids or not host.exists(f"{kubelet_folder}/pods/{entry.pod_uid}"):
            continue
        # A pod has no logs until its volumes are ready. It holds its cards from before that.
        namespace, name = "unknown", entry.pod_uid
        for folder in host.glob(f"{_POD_LOGS}/*_*_{entry.pod_uid}"):
            namespace, name, *_ = folder.rpartition("/")[2].split("_")
        own = (other for other in entries or () if other.pod_uid == entry.pod_uid)
        if name == entry.pod_uid or not _has_ended(namespace, name, own, kubelet):
            seen |= ids
            holder = Holder(namespace, name, entry.container_name, entry.resource_name)
            yield from (Allocation(device_id, holder) for _, device_id in sorted(ids))


def _has_ended(namespace: str, name: str, entries: Iterable[_Entry], kubelet: PodResources) -> bool:
    """Kubelet 1.30 lists a pod that has ended, even once it has taken its devices back."""
    pod, holders = f"{namespace}/{name}", {holder for _, holder in kubelet.allocations}
    return pod not in kubelet.pods or any(
        f"{pod}/{entry.container_name}" in kubelet.containers
        and Holder(namespace, name, entry.container_name, entry.resource_name) not in holders
        for entry in entries
    )
