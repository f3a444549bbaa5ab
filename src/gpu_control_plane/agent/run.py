"""The agent process. Each of its watches is limited to its own node, or to one object."""

import asyncio
import contextlib
from typing import Any, NoReturn

import structlog
from msgspec.structs import replace

from gpu_control_plane.agent.allocation.allocator import Allocator, PluginConfig
from gpu_control_plane.agent.allocation.handover import runs_nvidias_plugin
from gpu_control_plane.agent.allocation.offers import Offer, still_well, wanted_offers
from gpu_control_plane.agent.allocation.offers_file import OffersFile
from gpu_control_plane.agent.count_file import CountFile
from gpu_control_plane.agent.hardware.sysfs import ScanFailed
from gpu_control_plane.agent.health.state_file import StateFile
from gpu_control_plane.agent.host import PLUGIN_FOLDER, STATE_FOLDER, Host
from gpu_control_plane.agent.mig.attempts import Attempts
from gpu_control_plane.agent.mig.partitioner import Partitioner, Parts, unfinished
from gpu_control_plane.agent.observer import Observer
from gpu_control_plane.agent.options import Options
from gpu_control_plane.agent.pausing import is_paused
from gpu_control_plane.agent.publisher import Publisher
from gpu_control_plane.agent.repair.decisions import wants_reboot
from gpu_control_plane.agent.repair.repairer import Repairer
from gpu_control_plane.agent.repair.resets_file import ResetsFile
from gpu_control_plane.agent.repair.sentinel import Sentinel
from gpu_control_plane.agent.toolkit import own_spec
from gpu_control_plane.agent.toolkit.check import Wanted
from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import AGENT, REPAIR_KEY, DeviceLabel, serves_pools
from gpu_control_plane.api.report import Report, encode_report
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.names import label_value
from gpu_control_plane.kube.objects import JSON, Query
from gpu_control_plane.kube.resources import RUNTIME_CLASSES
from gpu_control_plane.runtime.backoff import Backoff
from gpu_control_plane.runtime.manager import Manager
from gpu_control_plane.runtime.server import metrics_route

log = structlog.get_logger()

_NODE_SECONDS = 5
# Thousands of agents wait out the same outage.
_BACKOFF = Backoff(first=0.5, longest=30)


async def report_once(options: Options) -> JSON:
    """The report as it would be published. Nothing is written on the node."""
    host = Host(options.host_root)
    state = StateFile(options.state_dir or host.path(STATE_FOLDER), read_only=True)
    observer = Observer(host, state, options.timing, driver_root=options.driver_root)
    # With no cluster to ask, a RuntimeClass is taken to be named after its handler.
    report = await observer.once(Wanted(options.strategy, options.runtime_class or ""))
    return encode_report(report, options.node, options.namespace)


class Agent:
    def __init__(self, client: Client, options: Options) -> None:
        self._options = options
        self._host = host = Host(options.host_root)
        self._wake = asyncio.Event()
        self._polling: asyncio.Task[Any] | None = None
        self._paused = False
        self._was_paused = False
        """No poll has ended since the last pause, so the driver or the cards may have changed."""
        self._problem: str | None = None
        self._report: Report | None = None
        self._was_wanted = Wanted()

        state = options.state_dir or host.path(STATE_FOLDER)
        self._observer = Observer(
            host, StateFile(state), options.timing, self._wake.set, options.driver_root
        )
        resets = ResetsFile(state)
        self._repairer = Repairer(
            host, self._observer, resets, options.timing, self._wake.set, allowed=options.may_reset
        )
        self._sentinel = Sentinel(options.reboot_sentinel) if options.reboot_sentinel else None
        self._offers_file = OffersFile(state)
        self._offers = self._earlier_offers = self._offers_file.load(host.boot_id())
        self._observer.toolkit.deliveries = {o.unit: o.delivery for o in self._offers if o.delivery}
        self._serves_pools = bool(self._offers)
        plugins = options.plugin_dir or host.path(PLUGIN_FOLDER)
        config = PluginConfig(host, options.node, options.namespace, options.pod, plugins)
        self._allocator = Allocator(config, options.strategy, self._publish, self._wake.set)
        timing, wake = options.timing, self._wake.set
        self._partitioner = Partitioner(
            Parts(host, self._observer, self._allocator, self._offers_file, resets, timing, wake),
            CountFile(state / "layouts.json", Attempts()),
            may_reset=options.may_reset,
            may_reboot=self._sentinel is not None,
        )

        self._manager = manager = Manager(client, AGENT, options.namespace, _BACKOFF)
        own_node = Query(fields=f"metadata.name={options.node}")
        own_devices = Query(labels=f"{DeviceLabel.NODE}={label_value(options.node)}")
        self._nodes = manager.informer(NODES, own_node, required=False)
        self._nodes.add_handler(self._node_changed)
        self._devices = manager.informer(DEVICES, own_devices, required=False)
        self._devices.add_handler(self._device_changed)
        self._runtime_classes = None
        if options.runtime_class:
            named = Query(fields=f"metadata.name={options.runtime_class}")
            self._runtime_classes = manager.informer(RUNTIME_CLASSES, named, required=False)
            self._runtime_classes.add_handler(lambda *_: self._wake.set())
        self._publisher = Publisher(manager, options.node)
        manager.add(self._allocator.run)
        manager.add(self._watch_the_node)
        if options.address:
            routes = [metrics_route(manager.failures.metric_lines)] if options.with_metrics else []
            manager.serve(options.address, *routes, readiness=self._problems)

    async def run(self) -> None:
        self._allocator.want(self._offers)
        try:
            await self._manager.run(node=self._options.node)
        finally:
            if self._sentinel:  # The next agent may have no such flag.
                self._sentinel.set(wanted=False)
            await self._repairer.stop()
            await self._observer.let_go()

    async def _until_we_may_poll(self) -> None:
        """Only the Node says whether we may touch the driver.

        Without it, a healthy offer shows that we were not paused, and its card must be watched.
        """
        is_serving = any(offer.healthy for offer in self._offers)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_NODE_SECONDS if is_serving else None):
                await self._nodes.synced.wait()
            if not list(self._nodes):
                log.warning("there is no such Node yet; check --node", node=self._options.node)
            if self._runtime_classes:
                async with asyncio.timeout(_NODE_SECONDS):
                    await self._runtime_classes.synced.wait()

    def _problems(self) -> list[str | None]:
        """An outage of the API server is none: the last report still holds. A refusal is one."""
        if self._publisher.published.is_set():
            refused = self._manager.failures.lasting(only_refusals=True)
            return [self._problem, *(f"{f.verb} {f.resource}: {f.message}" for f in refused)]
        return [self._problem or "no report is published yet", *self._manager.problems()]

    def _node(self) -> Node | None:
        return self._nodes.get(self._options.node)

    def _node_changed(self, old: Node | None, node: Node | None) -> None:
        if (
            old
            and node
            and old.metadata.labels.get(REPAIR_KEY) != node.metadata.labels.get(REPAIR_KEY)
        ):
            self._wake.set()
        if node and (paused := is_paused(node.metadata.labels)) != self._paused:
            log.info("letting go of the driver" if paused else "resuming")
            self._paused = paused
            self._was_paused |= paused
            self._wake.set()
            if paused and self._polling:
                self._polling.cancel()  # It may be waiting out a hang.
        if node:
            if serves_pools(node.metadata.labels) != self._serves_pools:
                self._serves_pools = not self._serves_pools
                self._wake.set()
            self._ask_for_offers()

    def _device_changed(self, old: GPUDevice | None, new: GPUDevice | None) -> None:
        if new and new.spec.acknowledged_fault != (old.spec.acknowledged_fault if old else ""):
            self._wake.set()
        if (old and old.status.mig_layout) != (new and new.status.mig_layout):
            self._wake.set()
        if (old and old.status.repair) != (new and new.status.repair):
            self._wake.set()
            self._keep_sentinel()
        if self._devices.synced.is_set():
            self._ask_for_offers()

    def _keep_sentinel(self) -> None:
        if self._sentinel and self._devices.synced.is_set():
            for_repair = wants_reboot(self._devices, self._host.boot_id())
            self._sentinel.set(wanted=for_repair or self._partitioner.wants_reboot)

    def _ask_for_offers(self) -> None:
        """Until we know the cards, their route and their devices, the last offers stand."""
        report = self._report and replace(self._report, paused=self._was_paused)
        deliveries = self._observer.toolkit.deliveries
        if not self._serves_pools:
            offers: tuple[Offer, ...] = ()
        elif report is None or not self._was_wanted.spec_folder:
            return
        elif self._devices.synced.is_set() and self._nodes.synced.is_set():
            offers = wanted_offers(self._devices, report, deliveries)
        else:
            offers = still_well(self._earlier_offers, report, deliveries)
        # The CUDA check may find that no card works, as with error 802.
        not_yet = {offer.unit for offer in offers if self._observer.awaits_cuda}
        not_yet |= unfinished(report) if report else set()
        not_yet -= {old.unit for old in self._offers}
        cuts = self._partitioner.in_the_way(self._node(), self._devices, report) if report else []
        self._offers = offers = tuple(o for o in offers if o.unit not in not_yet.union(*cuts))
        self._offers_file.save(self._host.boot_id(), offers)
        self._allocator.want(offers, cuts)

    def _publish(self) -> None:
        report = None if self._problem else self._report
        self._publisher.publish(report and replace(report, offers=self._allocator.offers))

    async def _watch_the_node(self) -> NoReturn:
        await self._until_we_may_poll()
        while True:
            self._wake.clear()
            async with asyncio.TaskGroup() as group:
                self._polling = group.create_task(self._poll())
            # Python 3.11's wait_for loses a cancellation that comes together with the event.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._options.timing.interval):
                    await self._wake.wait()

    def _wanted(self) -> Wanted:
        """The route of whichever plugin serves this node. Another stack's may take any."""
        options, classes = self._options, self._runtime_classes
        wanted = Wanted("auto")
        if self._serves_pools:
            folder = options.cdi_dir or self._host.path(own_spec.FOLDER)
            is_older = self._offers_file.predates_routes
            wanted = Wanted(options.strategy, spec_folder=folder, predates_routes=is_older)
        elif runs_nvidias_plugin(self._observer.pods, options.namespace):
            wanted = Wanted(options.plugin_strategy)
        if classes is None or not options.runtime_class:
            return wanted
        if found := classes.get(options.runtime_class):
            return wanted._replace(handler=found.handler)
        if classes.synced.is_set():
            return wanted._replace(missing_class=options.runtime_class)
        return wanted._replace(is_handler_known=False)

    async def _poll(self) -> None:
        wanted, paused = self._wanted(), self._paused
        self._keep_sentinel()
        try:
            report = await self._repairer.poll(wanted, self._devices, paused=paused)
        except asyncio.CancelledError:
            await self._observer.let_go()  # Its next answer would be to the wrong question.
            raise
        except Exception as error:  # The next poll may go better, and meanwhile we are unready.
            if str(error) != self._problem:
                unexpected = not isinstance(error, ScanFailed)
                log.error("publishing nothing", problem=str(error), exc_info=unexpected)
            self._problem = str(error)
        else:
            report = self._partitioner.answered(self._node(), self._devices, report)
            self._problem, self._report, self._was_wanted = None, report, wanted
            self._was_paused = paused or self._paused
            self._ask_for_offers()
        self._publish()
        if self._report and not self._problem and self._devices.synced.is_set():
            await self._partitioner.act(
                self._node,
                self._devices,
                self._report,
                may_cut=not (self._was_paused or self._repairer.is_at_work),
            )
