"""What kubelet offers, and which containers hold it, from its PodResources API."""

import socket
from pathlib import Path

import msgspec
from google.protobuf.message import DecodeError

from gpu_control_plane.agent.host import Host, Unreadable
from gpu_control_plane.agent.kubelet import messages
from gpu_control_plane.agent.kubelet.checkpoint import unlisted_allocations
from gpu_control_plane.agent.kubelet.pod_resources import Allocation, Device, PodResources
from gpu_control_plane.agent.kubelet.rpc import CallFailed, call
from gpu_control_plane.api.device import Holder
from gpu_control_plane.api.names import DRA_DRIVER
from gpu_control_plane.errors import Error

_SOCKET = "pod-resources/kubelet.sock"
_LISTER = "/v1.PodResourcesLister"
_KUBELET_FOLDERS = (
    "/var/lib/kubelet",
    "/var/lib/k0s/kubelet",
    "/var/snap/microk8s/common/var/lib/kubelet",
)


class KubeletUnreadable(Error):
    pass


class NoKubelet(KubeletUnreadable):
    pass


async def read_pod_resources(host: Host, *, with_allocatable: bool = False) -> PodResources:
    folder = next((f for f in _KUBELET_FOLDERS if host.exists(f"{f}/{_SOCKET}")), None)
    if folder is None:
        raise NoKubelet(f"there is no {_SOCKET} in kubelet's folder")
    path = host.path(f"{folder}/{_SOCKET}").absolute()
    try:
        # In this order: what is withdrawn by the first answer can gain no holder after it.
        offered = (
            await call(path, f"{_LISTER}/GetAllocatableResources") if with_allocatable else b""
        )
        kubelet = _parse(offered, await call(path, f"{_LISTER}/List"))
    except CallFailed as error:
        raise KubeletUnreadable(f"{path}: {error}") from error
    except DecodeError as error:
        raise KubeletUnreadable(f"{path}: not an answer of PodResourcesLister") from error
    try:
        unlisted = tuple(unlisted_allocations(host, folder, kubelet))
    except (Unreadable, msgspec.DecodeError, RecursionError) as error:
        raise KubeletUnreadable(f"its checkpoint of devices is unreadable: {error}") from error
    drivers = host.path(f"{folder}/plugins/{DRA_DRIVER}").glob("dra*.sock")
    return kubelet._replace(
        allocations=kubelet.allocations + unlisted,
        runs_dra_driver=with_allocatable and any(map(is_served, drivers)),
    )


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except OSError:
            pass  # It may be alive.
    return True


def _parse(offered: bytes, listed: bytes) -> PodResources:
    pods = messages.ListPodResourcesResponse.FromString(listed).pod_resources
    allocations = (
        Allocation(id_, Holder(pod.namespace, pod.name, container.name, devices.resource_name))
        for pod in pods
        for container in pod.containers
        for devices in container.devices
        for id_ in devices.device_ids
    )
    allocatable = (
        Device(devices.resource_name, id_)
        for devices in messages.AllocatableResourcesResponse.FromString(offered).devices
        for id_ in devices.device_ids
    )
    names = (f"{pod.namespace}/{pod.name}" for pod in pods)
    containers = frozenset(f"{p.namespace}/{p.name}/{c.name}" for p in pods for c in p.containers)
    return PodResources(
        tuple(allocations), frozenset(allocatable), frozenset(names), containers=containers
    )
