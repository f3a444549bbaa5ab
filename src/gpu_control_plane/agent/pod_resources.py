"""Which containers hold which devices, from kubelet's PodResources API."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from gpu_control_plane.agent.host import Host
from gpu_control_plane.api.device import Holder
from gpu_control_plane.errors import Error

_KUBELET_FOLDERS = (
    "var/lib/kubelet",
    "var/lib/k0s/kubelet",
    "var/snap/microk8s/common/var/lib/kubelet",
)
_LIST = "/v1.PodResourcesLister/List"
_SECONDS = 5
_OPTIONS = (("grpc.max_receive_message_length", 16 * 2**20), ("grpc.enable_http_proxy", 0))
_VARINT, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

# Our children exec at once. gRPC's handlers for a fork would only delay them, and complain.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


class KubeletUnreadable(Error):
    pass


class Allocation(NamedTuple):
    device_id: str
    holder: Holder


async def list_allocations(host: Host) -> list[Allocation] | None:
    """None if the node has no such socket."""
    sockets = (f"{folder}/pod-resources/kubelet.sock" for folder in _KUBELET_FOLDERS)
    socket = next(filter(host.exists, sockets), None)
    if socket is None:
        return None

    import grpc  # after the variable above

    path = host.path(socket).absolute()
    try:
        async with grpc.aio.insecure_channel(f"unix:{path}", _OPTIONS) as channel:
            call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_LIST)
            return parse_allocations(await call(b"", timeout=_SECONDS))
    except grpc.aio.AioRpcError as error:
        raise KubeletUnreadable(f"{path}: {error.code().name}") from error
    except (ValueError, IndexError, KeyError) as error:
        raise KubeletUnreadable(f"{path}: not a ListPodResourcesResponse") from error


def parse_allocations(response: bytes) -> list[Allocation]:
    """Four nested messages with strings in them are not worth protobuf's runtime."""
    return [
        Allocation(
            device_id.decode(),
            Holder(_text(pod, 2), _text(pod, 1), _text(container, 1), _text(devices, 1)),
        )
        for pod in _field(response, 1)
        for container in _field(pod, 3)
        for devices in _field(container, 2)
        for device_id in _field(devices, 2)
    ]


def _text(message: bytes, number: int) -> str:
    return next(_field(message, number), b"").decode()


def _field(message: bytes, number: int) -> Iterator[bytes]:
    """Each value of a field that holds strings or messages."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        if tag & 7 == _VARINT:
            _, position = _varint(message, position)
        elif tag & 7 == _BYTES:
            size, start = _varint(message, position)
            if (position := start + size) > len(message):
                raise ValueError("cut short")
            if tag >> 3 == number:
                yield message[start:position]
        else:
            position += _FIXED_SIZES[tag & 7]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if data[position - 1] < 0x80:
            return value, position
