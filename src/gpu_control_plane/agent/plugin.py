"""Kubelet's device plugin API (v1beta1), for one resource name. It never touches the driver."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import grpc
import structlog

from gpu_control_plane.agent.offers import Offer, preferred, unit_of
from gpu_control_plane.agent.pod_resources import CHANNEL_OPTIONS, call
from gpu_control_plane.agent.protobuf import integer, message, nested, texts
from gpu_control_plane.api.names import MODULE, NVIDIA_RESOURCE
from gpu_control_plane.errors import Error

log = structlog.get_logger()

Strategy = Literal["envvar", "cdi"]
PLUGIN_FOLDER = "var/lib/kubelet/device-plugins"
SOCKETS = f"{MODULE}-*.sock"

_OPTIONS = message((2, True))  # get_preferred_allocation_available
_Context = Any  # grpc.aio.ServicerContext


class CannotRegister(Error):
    pass


class Plugin:
    def __init__(self, resource: str, folder: Path, strategy: Strategy) -> None:
        self._resource = resource
        self._strategy = strategy
        # A socket's path has room for 107 bytes.
        digest = hashlib.sha256(resource.encode()).hexdigest()[:10]
        self._socket = folder.absolute() / SOCKETS.replace("*", digest)
        self._offers: Sequence[Offer] = ()
        self._changed = asyncio.Event()
        self._server: grpc.aio.Server | None = None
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
        self._server = grpc.aio.server(handlers=[self._handler()])
        request = message(
            (1, "v1beta1"), (2, self._socket.name), (3, self._resource), (4, _OPTIONS)
        )
        kubelet = self._socket.with_name("kubelet.sock")
        try:
            self._server.add_insecure_port(f"unix:{self._socket}")
            await self._server.start()
            async with grpc.aio.insecure_channel(f"unix:{kubelet}", CHANNEL_OPTIONS) as channel:
                await call(channel, "/v1beta1.Registration/Register", request)
        except RuntimeError as error:
            raise CannotRegister(f"cannot listen on {self._socket}") from error
        except grpc.aio.AioRpcError as error:
            cause = (
                error.details() if error.code() is grpc.StatusCode.UNKNOWN else error.code().name
            )
            raise CannotRegister(f"{kubelet}: {cause}") from error
        log.info("registered with kubelet", resource=self._resource)

    async def stop(self) -> None:
        if self._server:
            await self._server.stop(grace=None)
            self._server = None
        with contextlib.suppress(OSError):
            self._socket.unlink()

    def _handler(self) -> grpc.GenericRpcHandler:
        unary = grpc.unary_unary_rpc_method_handler
        methods: dict[str, Any] = {
            "GetDevicePluginOptions": unary(self._options),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "GetPreferredAllocation": unary(self._prefer),
            "Allocate": unary(self._allocate),
        }
        return grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)

    async def _options(self, _: bytes, context: _Context) -> bytes:
        return _OPTIONS

    async def _list_and_watch(self, _: bytes, context: _Context) -> AsyncIterator[bytes]:
        self._watchers += 1
        try:
            while True:
                changed = self._changed
                yield message(*((1, device) for device in self._devices()))
                await changed.wait()
        finally:
            self._watchers -= 1

    def _devices(self) -> Iterator[bytes]:
        for offer in self._offers:
            health = (2, "Healthy" if offer.healthy else "Unhealthy")
            numa = offer.numa_node
            topology = [] if numa is None else [(3, message((1, message((1, numa)))))]
            yield from (message((1, a.device_id), health, *topology) for a in offer.adverts())

    async def _prefer(self, request: bytes, context: _Context) -> bytes:
        choices = (preferred(texts(r, 1), texts(r, 2), integer(r, 3)) for r in nested(request, 1))
        return message(*((1, message(*((1, device) for device in ids))) for ids in choices))

    async def _allocate(self, request: bytes, context: _Context) -> bytes:
        on_offer = {a.device_id for offer in self._offers if offer.healthy for a in offer.adverts()}
        containers = [texts(container, 1) for container in nested(request, 1)]
        for device_id in (device_id for ids in containers for device_id in ids):
            if device_id not in on_offer:
                problem = f"{device_id} has just been withdrawn from {self._resource}"
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        return message(*((1, self._hand_over(ids)) for ids in containers))

    def _hand_over(self, device_ids: list[str]) -> bytes:
        units = sorted(set(map(unit_of, device_ids)))
        if self._strategy == "envvar":
            return message((1, message((1, "NVIDIA_VISIBLE_DEVICES"), (2, ",".join(units)))))
        # CUDA's images say "all", which NVIDIA's runtime would act on.
        nothing = (1, message((1, "NVIDIA_VISIBLE_DEVICES"), (2, "void")))
        return message(nothing, *((5, message((1, f"{NVIDIA_RESOURCE}={unit}"))) for unit in units))
