"""The agent process. It has three watches, each limited to its own node."""

import asyncio
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import structlog
from aiohttp import web
from msgspec.structs import replace

from gpu_control_plane.agent.allocator import Allocator, Site
from gpu_control_plane.agent.host import Host
from gpu_control_plane.agent.observer import Observer, Pace
from gpu_control_plane.agent.offers import Offer, still_well, wanted_offers
from gpu_control_plane.agent.pausing import is_paused
from gpu_control_plane.agent.plugin import PLUGIN_FOLDER, Strategy
from gpu_control_plane.agent.publisher import AGENT_BACKOFF, Publisher
from gpu_control_plane.agent.report import NodeReport, manifest
from gpu_control_plane.agent.state import STATE_FOLDER, OffersFile, StateFile
from gpu_control_plane.agent.sysfs import ScanFailed
from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import DeviceLabel, serves_pools
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.names import label_value
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.serving import metrics_route, probes, serving
from gpu_control_plane.kube.store import Store

log = structlog.get_logger()

_NODE_SECONDS = 5


@dataclass(frozen=True)
class Options:
    node: str
    namespace: str
    host: Host
    state_dir: Path | None
    pace: Pace
    probes: tuple[str, int] | None
    with_metrics: bool
    pod: str | None
    plugin_dir: Path | None
    strategy: Strategy

    @property
    def state_folder(self) -> Path:
        return self.state_dir or self.host.path(STATE_FOLDER)

    @property
    def site(self) -> Site:
        folder = self.plugin_dir or self.host.path(PLUGIN_FOLDER)
        return Site(self.host, self.node, self.namespace, self.pod, folder)


async def look_once(options: Options) -> JSON:
    """The report as it would be published. Nothing is written on the node."""
    observer = Observer(options.host, StateFile(options.state_folder, read_only=True), options.pace)
    try:
        await observer.look()  # Some faults count only when they are seen twice.
        return manifest(await observer.look(), options.node, options.namespace)
    finally:
        await observer.let_go()


class Agent:
    def __init__(self, client: Client, options: Options) -> None:
        self._options = options
        self._wake = asyncio.Event()
        self._looking: asyncio.Task[Any] | None = None
        self._paused = False
        self._problem: str | None = None
        self._observer = Observer(
            options.host, StateFile(options.state_folder), options.pace, self._wake.set
        )
        self._report: NodeReport | None = None
        self._offers_file = OffersFile(options.state_folder)
        self._earlier_offers = self._offers_file.load(options.host.boot_id())
        self._serves_pools = bool(self._earlier_offers)
        self._allocator = Allocator(options.site, options.strategy, self._publish)
        self._publisher = Publisher(client, options.node, options.namespace)
        self._devices: Store[GPUDevice] = Store(lambda _: "", self._device_changed)
        nodes: Store[Node] = Store(lambda _: "", self._node_changed)
        own_node = Query(fields=f"metadata.name={options.node}")
        own_devices = Query(labels=f"{DeviceLabel.NODE}={label_value(options.node)}")
        self._node_informer = Informer(client, NODES, nodes, own_node, backoff=AGENT_BACKOFF)
        self._device_informer = Informer(
            client, DEVICES, self._devices, own_devices, backoff=AGENT_BACKOFF
        )
        self._informers: list[Informer[Any]] = [
            self._node_informer,
            self._device_informer,
            self._publisher.informer,
        ]

    async def run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._observer.let_go)
            if self._options.probes:
                app = web.Application()
                app.add_routes(probes(self._problems))
                app.add_routes([metrics_route()] if self._options.with_metrics else [])
                await stack.enter_async_context(serving(app, *self._options.probes))
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            for informer in self._informers:
                tasks.create_task(informer.run())
            tasks.create_task(self._publisher.run())
            self._allocator.want(self._earlier_offers)
            tasks.create_task(self._allocator.run())
            log.info("started", node=self._options.node)
            await self._until_we_may_look()
            tasks.create_task(self._watch_the_node())

    async def _until_we_may_look(self) -> None:
        """Only the Node says whether we may touch the driver.

        Without it, a healthy offer shows that we were not paused, and its card must be watched.
        """
        is_serving = any(offer.healthy for offer in self._earlier_offers)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(
                self._node_informer.synced.wait(), _NODE_SECONDS if is_serving else None
            )
            if not list(self._node_informer.store):
                log.warning("there is no such Node yet; check --node", node=self._options.node)

    def _problems(self) -> list[str | None]:
        """An outage of the API server is none: the last report still holds."""
        if self._publisher.published.is_set():
            return [self._problem]
        return [
            self._problem or "no report is published yet",
            *(i.problem for i in self._informers),
        ]

    def _node_changed(self, _: Node | None, node: Node | None) -> None:
        if node and (paused := is_paused(node.metadata.labels)) != self._paused:
            log.info("letting go of the driver" if paused else "resuming")
            self._paused = paused
            self._wake.set()
            if paused and self._looking:
                self._looking.cancel()  # It may be waiting out a hang.
        if node:
            self._serves_pools = serves_pools(node.metadata.labels)
            self._ask_for_offers()

    def _device_changed(self, old: GPUDevice | None, new: GPUDevice | None) -> None:
        if new and new.spec.acknowledged_fault != (old.spec.acknowledged_fault if old else ""):
            self._wake.set()
        if self._device_informer.synced.is_set():
            self._ask_for_offers()

    def _ask_for_offers(self) -> None:
        """Until we know the cards and their devices, what the pools last asked for stands."""
        report = self._report and replace(self._report, paused=self._paused)
        if not self._serves_pools:
            offers: tuple[Offer, ...] = ()
        elif report is None:
            return
        elif self._device_informer.synced.is_set():
            offers = wanted_offers(self._devices, report)
        else:
            offers = still_well(self._earlier_offers, report)
        self._offers_file.save(self._options.host.boot_id(), offers)
        self._allocator.want(offers)

    def _publish(self) -> None:
        report = None if self._problem else self._report
        self._publisher.publish(report and replace(report, offers=self._allocator.offers))

    async def _watch_the_node(self) -> NoReturn:
        while True:
            self._wake.clear()
            async with asyncio.TaskGroup() as group:
                self._looking = group.create_task(self._look())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), self._options.pace.interval)

    async def _look(self) -> None:
        acknowledged = {device.spec.acknowledged_fault for device in self._devices}
        try:
            report = await self._observer.look(paused=self._paused, acknowledged=acknowledged)
        except asyncio.CancelledError:
            await self._observer.let_go()  # Its next answer would be to the wrong question.
            raise
        except Exception as error:  # The next look may go better, and meanwhile we are unready.
            if str(error) != self._problem:
                unexpected = not isinstance(error, ScanFailed)
                log.error("publishing nothing", problem=str(error), exc_info=unexpected)
            self._problem = str(error)
        else:
            self._problem, self._report = None, report
            self._ask_for_offers()
        self._publish()
