"""Takes one look at the node after another: the bus, the driver, the toolkit and kubelet."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import structlog
from msgspec.structs import replace

from gpu_control_plane.agent.child import find_libraries, stuck_children
from gpu_control_plane.agent.cuda import CudaCheck
from gpu_control_plane.agent.driver import NVML
from gpu_control_plane.agent.faults import xid_cause
from gpu_control_plane.agent.holders import gpu_allocations
from gpu_control_plane.agent.host import Host
from gpu_control_plane.agent.ledger import Allocation
from gpu_control_plane.agent.pod_resources import KubeletUnreadable, NoKubelet, read_ledger
from gpu_control_plane.agent.readings import CardReading, DriverReading, driver_verdict
from gpu_control_plane.agent.report import CardReport, NodeReport
from gpu_control_plane.agent.state import StateFile
from gpu_control_plane.agent.sysfs import Bus, Function
from gpu_control_plane.agent.toolkit import check_toolkit
from gpu_control_plane.agent.watchdog import Look, judge, skipped

log = structlog.get_logger()

_MODULE_VERSION = "sys/module/nvidia/version"
# A first context and the compilation of a kernel take far longer than an NVML call.
_CUDA_DEADLINES = 6


@dataclass(frozen=True)
class Pace:
    interval: float
    deadline: float

    @property
    def retry(self) -> float:
        """How long a failed driver or CUDA check rests, unless something is seen to change."""
        return 6 * self.interval


class Observer:
    """With `wake` it is resident: it runs beside a kubelet, and calls that when it has news."""

    def __init__(
        self, host: Host, file: StateFile, pace: Pace, wake: Callable[[], None] | None = None
    ) -> None:
        self._host = host
        self._file = file
        self._resident = wake is not None
        self._wake = wake or (lambda: None)
        self._bus = Bus(host)
        self._nvml = NVML(pace.deadline, pace.retry, self._xid)
        self._state = file.load()
        self._xids: dict[str, list[int]] = {}
        self._skipped: set[str] = set()
        self._setting: object = None
        self._libraries: dict[str, Path] = {}
        self._driver: tuple[DriverReading, str | None] = (DriverReading(), None)
        self._holders: tuple[Allocation, ...] | None = None
        self._kubelet_problem: str | None = None
        self._cuda = CudaCheck(_CUDA_DEADLINES * pace.deadline, pace.retry, self._wake)
        self._cuda_occasion = ""

    async def let_go(self) -> None:
        self._setting = None
        await self._cuda.reset()
        await self._nvml.reset({})

    async def look(self, *, paused: bool = False, acknowledged: Collection[str] = ()) -> NodeReport:
        boot_id = self._host.boot_id()
        functions = self._bus.scan(known=self._state.cards)
        if paused:
            await self.let_go()
        else:
            self._driver = await self._ask_driver(functions)
        reading, verdict = self._driver

        xids, self._xids = self._xids, {}
        look = Look(boot_id, functions, reading, not paused, xids, datetime.now(UTC))
        self._state, cards = judge(self._state, look, acknowledged, self._skipped)
        self._skipped = skipped(look)
        self._file.save(self._state)

        await self._ask_kubelet(reading)
        cuda = await self._check_cuda(look, cards) if verdict == "ready" else None
        toolkit = check_toolkit(self._host)
        return NodeReport(
            boot_id,
            cards,
            verdict,
            toolkit,
            cuda,
            reading.versions,
            self._holders,
            paused and not stuck_children(),
        )

    def _xid(self, address: str, xid: int) -> None:
        is_fault = xid_cause([xid]) is not None
        log.warning("Xid", xid=xid, card=address, hardware_fault=is_fault)
        if is_fault and xid not in self._xids.setdefault(address, []):
            self._xids[address].append(xid)
            self._wake()

    async def _ask_driver(self, functions: list[Function]) -> tuple[DriverReading, str]:
        self._libraries = find_libraries(self._host)
        module = self._host.read(_MODULE_VERSION)
        # NVML counts the cards once, at its start.
        if (setting := (functions, module, self._libraries)) != self._setting:
            await self._nvml.reset(self._libraries)
            await self._cuda.reset()
            self._setting = setting
        reading = await self._nvml.read([function.address for function in functions])
        bound = {function.pci.driver for function in functions}
        return reading, driver_verdict(reading.error, bound, module_loaded=module is not None)

    async def _ask_kubelet(self, reading: DriverReading) -> None:
        """While it does not answer, the last holders stand: their pods keep running."""
        problem = None
        try:
            ledger = await read_ledger(self._host)
        except KubeletUnreadable as error:
            if self._resident or self._holders is not None or not isinstance(error, NoKubelet):
                problem = str(error)
        else:
            self._holders = gpu_allocations(ledger.allocations, reading.cards.values())
        if problem and problem != self._kubelet_problem:
            log.warning("cannot tell who holds the cards", problem=problem)
        self._kubelet_problem = problem

    async def _check_cuda(self, look: Look, cards: tuple[CardReport, ...]) -> str | None:
        occasion = f"{look.boot_id} {look.driver.versions.version}"
        if self._state.cuda_passed == occasion:
            return "ready"
        if occasion != self._cuda_occasion:
            await self._cuda.reset()
            self._cuda_occasion = occasion
        may_run = look.fresh and not self._kubelet_problem and self._cuda.result != "ready"
        if may_run and self._cuda.is_due() and (idle := await self._idle_cards(look, cards)):
            self._cuda.start(idle, self._libraries)
            if not self._resident:
                await self._cuda.finished()
        if self._cuda.result == "ready":
            self._state = replace(self._state, cuda_passed=occasion)
            self._file.save(self._state)
        return self._cuda.result

    async def _idle_cards(self, look: Look, cards: tuple[CardReport, ...]) -> list[CardReading]:
        held = {uuid for uuid, _ in self._holders or ()}
        faulted = {card.hardware.pci.address for card in cards if card.fault}
        return [
            card
            for address, card in look.driver.cards.items()
            # CUDA cannot use a card in MIG mode as a whole.
            if card.uuid and card.uuid not in held and address not in faulted and not card.mig_mode
            if await self._nvml.is_idle(address)
        ]
