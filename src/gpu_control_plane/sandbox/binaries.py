"""Finds the programs of a control plane, or fetches them once from conda-forge."""

import fcntl
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from gpu_control_plane.errors import Error

KUBERNETES = "1.34"

_COMPLETE = ".complete"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


async def find_binaries() -> Path:
    """The folder that holds the programs."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if lacking := [name for name in _PROGRAMS if not shutil.which(name, path=assets)]:
            raise Error(
                f"KUBEBUILDER_ASSETS ({assets}) lacks {', '.join(lacking)}; "
                "add them, or unset it to fetch them from conda-forge"
            )
        return _absolute(assets)

    try:
        return await fetch_kubernetes(KUBERNETES)
    except Error as error:
        remedy = f"set KUBEBUILDER_ASSETS to a folder with {', '.join(_PROGRAMS)}"
        raise Error(f"{error}. Without a network, {remedy}") from error


async def fetch_kubernetes(release: str) -> Path:
    """The folder that holds this minor release, with etcd and Helm."""
    kubernetes = (f"kubernetes-{part} {release}.*" for part in ("server", "client"))
    packages = (*kubernetes, "etcd", "kubernetes-helm")
    return await fetch_once(f"kubernetes-{release}", packages, _PROGRAMS)


async def fetch_once(name: str, packages: Sequence[str], programs: Sequence[str]) -> Path:
    """The folder that holds these packages' programs."""
    cache = cache_folder()
    prefix = cache / name
    files = [prefix / _COMPLETE, *(prefix / "bin" / program for program in programs)]
    try:
        if not all(map(Path.exists, files)):
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not all(map(Path.exists, files)):  # Another sandbox may have been fetching too.
                    await _fetch(cache, prefix, packages)
                    (prefix / _COMPLETE).touch()
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise Error(f"cannot fetch {name} from conda-forge: {cause}") from error
    return prefix / "bin"


def cache_folder() -> Path:
    return _absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "gpu-control-plane"


def _absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


async def _fetch(cache: Path, prefix: Path, packages: Sequence[str]) -> None:
    import rattler  # heavy, and needed only once

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    console.print(f"Fetching {prefix.name} from conda-forge into {cache}, once.")
    with console.status("Reading the package index"):
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    shutil.rmtree(prefix, ignore_errors=True)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
