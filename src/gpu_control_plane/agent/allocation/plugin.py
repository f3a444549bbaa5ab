"""Kubelet's device plugin API (v1beta1), for one resource name. It never touches the driver."""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

import structlog
from grpclib import GRPCError, Status

from gpu_control_plane.agent.allocation.offers import Delivery, Offer, unit_of
from gpu_control_plane.agent.allocation.preferred import preferred
from gpu_control_plane.agent.kubelet import messages, rpc
from gpu_control_plane.agent.options import Strategy
from gpu_control_plane.api.names import MODULE, NVIDIA_RESOURCE
from gpu_control_plane.errors import Error

log = structlog.get_logger()

SOCKETS = f"{MODULE}-*.sock"

_OPTIONS = messages.DevicePluginOptions(get_preferred_allocation_available=True)
_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_MOUNTS = "/var/run/nvidia-container-devices"


class CannotRegister(Error):
    pass


class Plugin:
    def __init__(self, resource: str, folder: Path, strategy: Strategy) -> None:
        self._resource = resource
        # For the offers that an earlier release recorded, until the first poll.
        self._usual = Delivery("envvar" if strategy == "auto" else strategy, NVIDIA_RESOURCE)
        # A socket's path has room for 107 bytes.
        digest = hashlib.sha256(resource.encode()).hexdigest()[:10]
        self._socket = folder.absolute() / SOCKETS.replace("*", digest)
        self._offers: Sequence[Offer] = ()
        self._changed = asyncio.Event()
        self._server: rpc.Server | None = None
        self._watchers = 0

    @property
    def is_idle(self) -> bool:
        return not self._offers

    def offer(self, offers: Sequence[Offer]) -> None:
        """From now on, no other device is handed out, whatever kubelet still believes."""
        if offers != self._offers:
            self._offers = offers
            self._changed.set()
            self._changed = asyncio.Event()

    async def keep_registered(self) -> None:
        """A kubelet that starts deletes every socket, and forgets every plugin."""
        if self._watchers and self._socket.exists():
            return
        await self.stop()
        request = messages.RegisterRequest(
            version="v1beta1",
            endpoint=self._socket.name,
            resource_name=self._resource,
            options=_OPTIONS,
        ).SerializeToString()
        kubelet = self._socket.with_name("kubelet.sock")
        try:
            self._server = await self._listen()
            await rpc.call(kubelet, "/v1beta1.Registration/Register", request)
        except OSError as error:
            raise CannotRegister(f"cannot listen on {self._socket}") from error
        except rpc.CallFailed as error:
            raise CannotRegister(f"{kubelet}: {error}") from error
        log.info("registered with kubelet", resource=self._resource)

    async def stop(self) -> None:
        if self._server:
            await self._server.stop()
            self._server = None
        with contextlib.suppress(OSError):
            self._socket.unlink()

    async def _listen(self) -> rpc.Server:
        methods = {
            "GetDevicePluginOptions": rpc.unary(lambda _: _OPTIONS.SerializeToString()),
            "ListAndWatch": rpc.streaming(self._list_and_watch),
            "GetPreferredAllocation": rpc.unary(self._prefer),
            "Allocate": rpc.unary(self._allocate),
        }
        server = rpc.Server("v1beta1.DevicePlugin", methods)
        await server.start(path=str(self._socket))
        return server

    async def _list_and_watch(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._watchers += 1
        try:
            while True:
                changed = self._changed
                await send(
                    messages.ListAndWatchResponse(devices=self._devices()).SerializeToString()
                )
                await changed.wait()
        finally:
            self._watchers -= 1

    def _devices(self) -> Iterator[messages.Device]:
        for offer in self._offers:
            health = "Healthy" if offer.healthy else "Unhealthy"
            node = messages.NUMANode(id=offer.numa_node)
            topology = None if offer.numa_node is None else messages.TopologyInfo(nodes=[node])
            for device in offer.devices():
                yield messages.Device(id=device.device_id, health=health, topology=topology)

    def _prefer(self, body: bytes) -> bytes:
        request = messages.PreferredAllocationRequest.FromString(body)
        response = messages.PreferredAllocationResponse()
        for c in request.container_requests:
            chosen = preferred(
                c.available_device_ids, c.must_include_device_ids, c.allocation_size, self._offers
            )
            response.container_responses.add(device_ids=chosen)
        return bytes(response.SerializeToString())

    def _allocate(self, body: bytes) -> bytes:
        request = messages.AllocateRequest.FromString(body)
        on_offer = {d.device_id for offer in self._offers if offer.healthy for d in offer.devices()}
        containers = [container.device_ids for container in request.container_requests]
        for device_id in (device_id for ids in containers for device_id in ids):
            if device_id not in on_offer:
                problem = f"{device_id} has just been withdrawn from {self._resource}"
                raise GRPCError(Status.FAILED_PRECONDITION, problem)
        response = messages.AllocateResponse(container_responses=map(self._hand_over, containers))
        return bytes(response.SerializeToString())

    def _hand_over(self, device_ids: Sequence[str]) -> messages.ContainerAllocateResponse:
        units = sorted(set(map(unit_of, device_ids)))
        by_unit = {offer.unit: offer.delivery or self._usual for offer in self._offers}
        deliveries = [by_unit[unit] for unit in units]
        first, answer = next(iter(deliveries), self._usual), messages.ContainerAllocateResponse()
        if first.route == "cdi":
            # CUDA's images say "all", which NVIDIA's runtime would act on.
            answer.envs[_VISIBLE_DEVICES] = "void"
            for unit in units:
                answer.cdi_devices.add(name=f"{first.cdi_kind}={unit}")
        elif first.route == "volume-mounts":
            answer.envs[_VISIBLE_DEVICES] = _MOUNTS
            for unit in units:
                answer.mounts.add(container_path=f"{_MOUNTS}/{unit}", host_path="/dev/null")
        else:
            answer.envs[_VISIBLE_DEVICES] = ",".join(units)
        # With systemd's cgroups, a reload takes away every device that is not listed here.
        for path, host_path in sorted({node for d in deliveries for node in d.device_nodes}):
            answer.devices.add(container_path=path, host_path=host_path, permissions="rw")
        return answer
