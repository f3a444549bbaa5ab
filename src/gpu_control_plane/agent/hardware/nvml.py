"""Asks the NVML child, one fact at a time and each with a deadline.

A call that hangs or crashes costs a child. The next one is not asked that again for a while, so
it goes on with the other cards and keeps listening for Xids.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from gpu_control_plane.agent.hardware.child import MOST_STUCK, child, stuck_children
from gpu_control_plane.agent.hardware.readings import CardReading, DriverReading, Failure
from gpu_control_plane.api.node_state import Driver
from gpu_control_plane.kube.objects import JSON

log = structlog.get_logger()

# The UUID is asked every time, because that is how a card shows that it is still there. A change
# of MIG mode can change the minor number.
_FIXED = ("index", "memory", "capability", "watch", "virtualization", "c2c")
_SAMPLED = ("nvlinks", "nvlink_errors", "pcie_replays", "clock_events", "sram_exceeded")
_CHANGING = ("ecc_errors", "remapped_rows", "pages_pending", "recovery_action", "minor", "mig_mode")
_WITH_MIG = ("profiles", "placements")
_IN_MIG_MODE = ("instances", "instance_ids", "gpu_instances")
_OF_A_CARD = (*_FIXED, *_CHANGING, *_SAMPLED, "nvlink_peers", *_WITH_MIG, *_IN_MIG_MODE)
_NEVER_CACHED = frozenset({"uuid", *_CHANGING, *_IN_MIG_MODE, "processes"})
_LASTING = (None, Failure.NOT_SUPPORTED, Failure.FUNCTION_NOT_FOUND)
_HANG_OR_CRASH = (Failure.HUNG, Failure.CRASHED)
# Starting NVML wakes every card, which takes far longer than any later call.
_INIT_DEADLINES = 4


class _DriverDown(Exception):
    """No child can be started, so nothing can be concluded about any card."""

    def __init__(self, error: int) -> None:
        self.error = error


def _is_worth_asking(fact: str, known: JSON) -> bool:
    if fact in _IN_MIG_MODE:
        return "mig_mode" in known and bool(known["mig_mode"][0])
    if fact in _WITH_MIG:
        return "mig_mode" in known
    return fact != "nvlink_peers" or bool(known.get("nvlinks"))


class NVML:
    def __init__(self, deadline: float, retry: float, on_xid: Callable[[str, int], None]) -> None:
        self._deadline = deadline
        self._retry = retry
        self._on_xid = on_xid
        self._libraries: dict[str, Path] = {}
        self._running = contextlib.AsyncExitStack()
        self._process: asyncio.subprocess.Process | None = None
        self._answers: asyncio.Queue[JSON] = asyncio.Queue()
        self._hardware_facts: list[str] = []
        self._cache: dict[tuple[str, str], JSON] = {}
        self._avoided: dict[tuple[str, str], tuple[float, JSON]] = {}

    async def reset(self, libraries: dict[str, Path]) -> None:
        """Let go of the driver and forget all about it. The next question starts afresh."""
        self._libraries = libraries
        self._avoided.clear()
        await self._stop()

    def forget_samples(self) -> None:
        """Some facts cost many calls and change slowly. Only after this are they asked again."""
        self._cache = {key: answer for key, answer in self._cache.items() if key[0] not in _SAMPLED}

    async def read(self, addresses: list[str]) -> DriverReading:
        try:
            await self._start()
            cards = {address: await self._read_card(address) for address in addresses}
            cards = await self._with_ancestors(cards)
            version = (await self._ask("driver_version")).get("value")
            cuda = (await self._ask("cuda_version")).get("value")
            # If a child died on a later card, its successor does not listen to the earlier ones.
            for address in (address for address, card in cards.items() if card.uuid):
                await self._ask("watch", address)
        except _DriverDown as down:
            return DriverReading(down.error)
        versions = Driver(version, f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None)
        failures = [card.hang_or_crash for card in cards.values()]
        if failures and all(failures):
            return DriverReading(failures[0], versions)  # It is the driver, not every card at once.
        return DriverReading(None, versions, cards)

    async def is_idle(self, address: str) -> bool:
        try:
            return (await self._ask("processes", address)).get("value") == 0
        except _DriverDown:
            return False

    async def _read_card(self, address: str) -> CardReading:
        facts: JSON = {}
        errors: dict[str, int] = {}
        for fact in ("uuid", *self._hardware_facts, *_OF_A_CARD):
            if not _is_worth_asking(fact, facts):
                continue
            answer = await self._ask(fact, address)
            if "error" not in answer:
                facts[fact] = answer["value"]
                continue
            errors[fact] = answer["error"]
            if fact == "uuid" or answer["error"] == Failure.HUNG:
                break
        hardware = {name: facts.pop(name) for name in self._hardware_facts if name in facts}
        facts["mig_mode"], facts["mig_pending"] = facts.get("mig_mode", (None, None))
        facts["placements"] = dict(facts.get("placements", ()))
        return msgspec.convert(facts | {"hardware": hardware, "errors": errors}, CardReading)

    async def _with_ancestors(self, cards: dict[str, CardReading]) -> dict[str, CardReading]:
        """A failure here may be either card's doing, so it counts against none."""
        well = [address for address, card in cards.items() if card.uuid and not card.hang_or_crash]
        answer = await self._ask("ancestors", " ".join(well)) if len(well) > 1 else {}
        found = answer.get("value", {})
        return {at: replace(card, ancestors=found.get(at, {})) for at, card in cards.items()}

    async def _ask(self, fact: str, address: str = "") -> JSON:
        key = (fact, address)
        if answer := self._cache.get(key) or self._remembered_failure(key):
            return answer
        await self._start()
        answer = await self._exchange(fact, address, self._deadline)
        if answer.get("error") in _HANG_OR_CRASH:
            # Each try costs a deadline and a gap in the watch for Xids, so tries are rare.
            self._avoided[key] = (time.monotonic() + 10 * self._retry, answer)
        elif fact not in _NEVER_CACHED and answer.get("error") in _LASTING:
            self._cache[key] = answer
        return answer

    def _remembered_failure(self, key: tuple[str, str]) -> JSON | None:
        until, answer = self._avoided.get(key, (0, {}))
        return answer if time.monotonic() < until else None

    async def _start(self) -> None:
        if self._process and self._process.returncode is None:
            return
        await self._stop()
        if failure := self._remembered_failure(("init", "")):
            raise _DriverDown(failure["error"])
        if stuck_children() >= MOST_STUCK:
            raise _DriverDown(Failure.HUNG)
        self._process = await self._running.enter_async_context(child("nvml", self._libraries))
        self._answers = asyncio.Queue()
        listener = asyncio.create_task(self._listen(self._process, self._answers))
        self._running.callback(listener.cancel)
        answer = await self._exchange("init", "", _INIT_DEADLINES * self._deadline)
        if "error" in answer:
            self._avoided["init", ""] = (time.monotonic() + self._retry, answer)
            await self._stop()
            raise _DriverDown(answer["error"])
        self._hardware_facts = answer["value"]

    async def _stop(self) -> None:
        self._process = None
        self._cache.clear()
        await self._running.aclose()

    async def _exchange(self, fact: str, address: str, seconds: float) -> JSON:
        assert self._process
        assert self._process.stdin
        try:
            with contextlib.suppress(RuntimeError):  # It has just died, as the listener will say.
                self._process.stdin.write(msgspec.json.encode([fact, address]) + b"\n")
            async with asyncio.timeout(seconds):
                answer = await self._answers.get()
        except TimeoutError:
            answer = {"error": Failure.HUNG}
        if (error := answer.get("error")) in _HANG_OR_CRASH:
            log.error(f"the driver {Failure(error).name.lower()}", asking=fact, card=address)
            await self._stop()
        return answer

    async def _listen(
        self, process: asyncio.subprocess.Process, answers: asyncio.Queue[Any]
    ) -> None:
        assert process.stdout
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            async for line in process.stdout:
                message = msgspec.json.decode(line)
                if "xid" in message:
                    self._on_xid(message["address"], message["xid"])
                else:
                    answers.put_nowait(message)
        answers.put_nowait({"error": Failure.CRASHED})
