"""Holds NVIDIA's plugin back until the pools have let go of the node's cards."""

import asyncio
import socket
from pathlib import Path

import structlog

from gpu_control_plane.agent.allocator import LOOK_SECONDS, Site, trusted_ledger
from gpu_control_plane.agent.handover import held_by_pools
from gpu_control_plane.agent.host import Host
from gpu_control_plane.agent.plugin import PLUGIN_FOLDER, SOCKETS
from gpu_control_plane.agent.state import STATE_FOLDER, OffersFile

log = structlog.get_logger()


async def wait_for_pools(host: Host, namespace: str, pod: str | None) -> None:
    site = Site(host, "", namespace, pod, host.path(PLUGIN_FOLDER))
    has_served = OffersFile(host.path(STATE_FOLDER)).exists()
    free_looks, last = 0, None
    while free_looks < 2:  # as for any handover
        await asyncio.sleep(LOOK_SECONDS)
        reason = await _obstacle(site, has_served=has_served)
        free_looks = 0 if reason else free_looks + 1
        if reason and reason != last:
            log.info("waiting", reason=reason)
        last = reason


async def _obstacle(site: Site, *, has_served: bool) -> str | None:
    # Kubelet's ledger does not show an offer of unhealthy cards, nor whose nvidia.com/gpu it is.
    if any(map(_is_served, site.plugin_folder.glob(SOCKETS))):
        return "the agent still serves a pool"
    ledger = await trusted_ledger(site)
    if isinstance(ledger, str):
        # A node that never served a pool must not lose its plugin to a socket that we cannot find.
        return f"kubelet does not say who holds the cards: {ledger}" if has_served else None
    return next(iter(held_by_pools(ledger)), None)


def _is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(LOOK_SECONDS)
        try:
            probe.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except OSError:
            pass  # It may be alive.
    return True
