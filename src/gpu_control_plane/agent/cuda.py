"""Whether CUDA really runs: a tiny kernel, on one idle card."""

import asyncio
from pathlib import Path

import msgspec

from gpu_control_plane.agent.child import child
from gpu_control_plane.agent.readings import CardReading

_NEWEST_TARGET = 75


async def run_kernel(card: CardReading, libraries: dict[str, Path], seconds: float) -> str | None:
    """Return "ready" or a reason, or None if someone took the card first."""
    major, minor = card.capability or divmod(_NEWEST_TARGET, 10)
    target = str(min(major * 10 + minor, _NEWEST_TARGET))
    env = {"CUDA_VISIBLE_DEVICES": card.uuid or "", "CUDA_CACHE_DISABLE": "1"}
    async with child("cuda", libraries, target, **env) as process:
        try:
            output, _ = await asyncio.wait_for(process.communicate(), seconds)
            result = msgspec.json.decode(output.splitlines()[-1], type=str)
        except TimeoutError:
            return "CudaHung"
        except (IndexError, msgspec.DecodeError):
            return "CudaCrashed"
    return None if result == "busy" else result
