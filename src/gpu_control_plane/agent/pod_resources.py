"""What kubelet offers, and which containers hold it, from its PodResources API."""

import grpc
import msgspec

from gpu_control_plane.agent.checkpoint import unlisted_allocations
from gpu_control_plane.agent.host import Host
from gpu_control_plane.agent.ledger import Advert, Allocation, Ledger
from gpu_control_plane.agent.protobuf import nested, text, texts
from gpu_control_plane.api.device import Holder
from gpu_control_plane.errors import Error

CHANNEL_OPTIONS = (("grpc.max_receive_message_length", 16 * 2**20), ("grpc.enable_http_proxy", 0))

_CALL_SECONDS = 5
_SOCKET = "pod-resources/kubelet.sock"
_LISTER = "/v1.PodResourcesLister"
_KUBELET_FOLDERS = (
    "var/lib/kubelet",
    "var/lib/k0s/kubelet",
    "var/snap/microk8s/common/var/lib/kubelet",
)


class KubeletUnreadable(Error):
    pass


class NoKubelet(KubeletUnreadable):
    pass


async def read_ledger(host: Host, *, with_adverts: bool = False) -> Ledger:
    folder = next((f for f in _KUBELET_FOLDERS if host.exists(f"{f}/{_SOCKET}")), None)
    if folder is None:
        raise NoKubelet(f"there is no {_SOCKET} in kubelet's folder")
    path = host.path(f"{folder}/{_SOCKET}").absolute()
    try:
        async with grpc.aio.insecure_channel(f"unix:{path}", CHANNEL_OPTIONS) as channel:
            # In this order: what is withdrawn by the first answer can gain no holder after it.
            offered = (
                await call(channel, f"{_LISTER}/GetAllocatableResources") if with_adverts else b""
            )
            ledger = _parse(offered, await call(channel, f"{_LISTER}/List"))
    except grpc.aio.AioRpcError as error:
        raise KubeletUnreadable(f"{path}: {error.code().name}") from error
    except ValueError as error:
        raise KubeletUnreadable(f"{path}: not an answer of PodResourcesLister") from error
    try:
        unlisted = tuple(unlisted_allocations(host, folder, ledger))
    except (msgspec.DecodeError, RecursionError) as error:
        raise KubeletUnreadable(f"its checkpoint of devices is unreadable: {error}") from error
    return ledger._replace(allocations=ledger.allocations + unlisted)


async def call(channel: grpc.aio.Channel, method: str, request: bytes = b"") -> bytes:
    send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
    return await send(request, timeout=_CALL_SECONDS)


def _parse(offered: bytes, listed: bytes) -> Ledger:
    pods = [(text(pod, 2), text(pod, 1), pod) for pod in nested(listed, 1)]
    allocations = (
        Allocation(device_id, Holder(namespace, name, text(container, 1), text(devices, 1)))
        for namespace, name, pod in pods
        for container in nested(pod, 3)
        for devices in nested(container, 2)
        for device_id in texts(devices, 2)
    )
    adverts = (
        Advert(text(devices, 1), device_id)
        for devices in nested(offered, 1)
        for device_id in texts(devices, 2)
    )
    names = (f"{namespace}/{name}" for namespace, name, _ in pods)
    return Ledger(tuple(allocations), frozenset(adverts), frozenset(names))
