"""Finds and runs the node's nvidia-smi. NVML has no call that resets a card."""

import asyncio
from typing import NamedTuple

from gpu_control_plane.agent.hardware.child import child
from gpu_control_plane.agent.hardware.libraries import CONTAINER_ROOT, Libraries
from gpu_control_plane.agent.host import Host
from gpu_control_plane.errors import Error

_NIXOS = "/run/current-system/sw/bin"
_FOLDERS = ("/usr/bin", "/bin", "/usr/sbin", "/sbin", "/usr/local/sbin", "/usr/local/bin", _NIXOS)


class Hung(Error):
    pass


class Smi(NamedTuple):
    root: str
    """Where we find the root that it runs in."""
    program: str
    library_folder: str = ""

    async def run(self, uuid: str, seconds: float, *arguments: str) -> tuple[int, str]:
        """Its exit status and output. With no UUID, it is about every card."""
        search = [f"LD_LIBRARY_PATH={self.library_folder}"] if self.library_folder else []
        argv = (*search, self.program, *arguments, *(("-i", uuid) if uuid else ()))
        async with child("chroot", {}, self.root, *argv) as process:
            try:
                async with asyncio.timeout(seconds):
                    output, _ = await process.communicate()
            except TimeoutError:
                command = " ".join(("nvidia-smi", *arguments[:1]))
                raise Hung(f"{command} did not end in {seconds:.0f} s.") from None
            return await process.wait(), output.decode(errors="replace")


def find_smi(host: Host, driver: Libraries) -> Smi | None:
    """That of the driver's root comes first, because it must be of the driver's version."""
    root = driver.root or "/"
    names = [f"{folder}/nvidia-smi" for folder in _FOLDERS]
    if root == CONTAINER_ROOT or (root != "/" and host.resolve("/dev/nvidiactl", root)):
        for name in names:
            if host.resolve(name, root):
                return Smi(str(host.path(root).absolute()), name)
    # A mere folder, as on GKE, cannot be a root, and the node's loader does not know it.
    for name in (*(root.rstrip("/") + name for name in names), *names):
        if host.exists(name):
            return Smi(str(host.root.absolute()), name, driver.folder * (root != "/"))
    return None
