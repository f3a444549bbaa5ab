"""Whether CUDA really runs: a tiny kernel, on one idle card."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from gpu_control_plane.agent.hardware.child import child, stuck_children
from gpu_control_plane.agent.hardware.readings import CardReading

_NEWEST_TARGET = 75


class CudaCheck:
    """It runs beside the observer, so that a hung kernel delays no fault."""

    def __init__(self, seconds: float, retry: float, on_done: Callable[[], None]) -> None:
        self.result: str | None = None
        self._seconds = seconds
        self._retry = retry
        self._on_done = on_done
        self._task: asyncio.Task[None] | None = None
        self._rest_until = 0.0
        self._runs = 0

    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    def is_due(self) -> bool:
        return (
            not self.is_running() and time.monotonic() >= self._rest_until and not stuck_children()
        )

    def start(self, idle: Sequence[CardReading], libraries: dict[str, Path]) -> None:
        # In turn, so that one bad card does not speak for the node.
        self._task = asyncio.create_task(self._run(idle[self._runs % len(idle)], libraries))
        self._runs += 1

    async def finished(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    async def reset(self) -> None:
        if self._task:
            self._task.cancel()
        await self.finished()
        self.result, self._rest_until = None, 0

    async def _run(self, card: CardReading, libraries: dict[str, Path]) -> None:
        self.result = await _run_kernel(card, libraries, self._seconds) or self.result
        self._rest_until = time.monotonic() + self._retry
        self._on_done()


async def _run_kernel(card: CardReading, libraries: dict[str, Path], seconds: float) -> str | None:
    """Return "ready" or a reason, or None if someone took the card first."""
    major, minor = card.capability or divmod(_NEWEST_TARGET, 10)
    target = str(min(major * 10 + minor, _NEWEST_TARGET))
    env = {"CUDA_VISIBLE_DEVICES": card.uuid or "", "CUDA_CACHE_DISABLE": "1"}
    async with child("cuda", libraries, target, **env) as process:
        try:
            async with asyncio.timeout(seconds):
                output, _ = await process.communicate()
            result = msgspec.json.decode(output.splitlines()[-1], type=str)
        except TimeoutError:
            return "CudaHung"
        except (IndexError, msgspec.DecodeError):
            return "CudaCrashed"
    return None if result == "busy" else result
