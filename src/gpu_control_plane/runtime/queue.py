"""A work queue of keys.

A key waits at most once, is held by at most one worker, and runs again if it was added while it
was held. Background keys (a start, a resync) run only when no changed key is waiting.
"""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import AsyncIterator

from gpu_control_plane.runtime import metrics
from gpu_control_plane.runtime.backoff import Backoff

_BACKOFF = Backoff(first=0.05, longest=60)
_YIELD_SECONDS = 1


class WorkQueue:
    def __init__(self, name: str, backoff: Backoff | None = None) -> None:
        self.name = name
        self._backoff = backoff or _BACKOFF
        self._changed: OrderedDict[str, None] = OrderedDict()
        self._background: OrderedDict[str, None] = OrderedDict()
        self._waiting = asyncio.Semaphore(0)
        self._held: set[str] = set()
        self._again: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}
        self._throttled: set[str] = set()
        self._urgent: set[str] = set()
        self._yielding = asyncio.Lock()
        self._calm = asyncio.Event()
        self._calm.set()
        metrics.QUEUE_DEPTH.labels(name).set_function(self.__len__)

    def __len__(self) -> int:
        return len(self._changed) + len(self._background)

    def add(self, key: str, *, background: bool = False) -> None:
        # A change may mend a failing key, so it cuts a backoff short. A resync changes nothing.
        if key in self._throttled or (background and key in self._failures):
            return
        if not background:
            self._urgent.add(key)
            self._calm.clear()
        if key in self._held:
            self._again.add(key)
        elif key in self._background and not background:
            self._changed[key] = self._background.pop(key)
        elif key not in self._changed and key not in self._background:
            (self._background if background else self._changed)[key] = None
            metrics.QUEUE_ADDS.labels(self.name).inc()
            self._waiting.release()

    async def get(self) -> str:
        """Take the next key. The caller hands it back with `done` or `failed`."""
        await self._waiting.acquire()
        key, _ = (self._changed or self._background).popitem(last=False)
        self._held.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: str, *, again_in: float | None = None) -> None:
        self._failures.pop(key, None)
        self._release(key, again_in)

    def failed(self, key: str, *, retry_after: float = 0) -> None:
        """Retry with backoff. Nothing runs the key before `retry_after` has passed."""
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        if retry_after:
            self._throttled.add(key)
        metrics.QUEUE_RETRIES.labels(self.name).inc()
        # The writes that did succeed have added the key again; they must not skip the backoff.
        self._again.discard(key)
        self._release(key, self._backoff.delay(failures, retry_after))

    @contextlib.asynccontextmanager
    async def going_first(self) -> AsyncIterator[None]:
        """Hold back other work until no changed key waits or is held, and let in one at a time.

        Nothing waits for more than a second, and work that takes longer gives up its turn.
        """
        with contextlib.ExitStack() as turn:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_YIELD_SECONDS):
                    await self._yielding.acquire()
                    turn.callback(self._yielding.release)
                    await self._calm.wait()
            turn.callback(asyncio.get_running_loop().call_later(_YIELD_SECONDS, turn.close).cancel)
            yield

    def _release(self, key: str, again_in: float | None) -> None:
        self._held.remove(key)
        if again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self._due, key)
        if key in self._again:
            self._again.remove(key)
            self.add(key)
        else:
            self._urgent.discard(key)
            if not self._urgent:
                self._calm.set()

    def _due(self, key: str) -> None:
        del self._timers[key]
        self._throttled.discard(key)
        self.add(key)
