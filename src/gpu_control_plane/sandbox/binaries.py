"""Finds the programs of a control plane, or fetches them once from conda-forge."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from gpu_control_plane.errors import Error

KUBERNETES = "1.34"

_COMPLETE = ".complete"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
_PACKAGES = (
    f"kubernetes-server {KUBERNETES}.*",
    f"kubernetes-client {KUBERNETES}.*",
    "etcd",
    "kubernetes-helm",
)


async def find_binaries() -> Path:
    """The folder that holds the programs."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if lacking := [name for name in _PROGRAMS if not shutil.which(name, path=assets)]:
            raise Error(
                f"KUBEBUILDER_ASSETS ({assets}) lacks {', '.join(lacking)}; "
                "add them, or unset it to fetch them from conda-forge"
            )
        return _absolute(assets)

    cache = _absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "gpu-control-plane"
    prefix = cache / f"kubernetes-{KUBERNETES}"
    if not _installed(prefix):
        await _install(cache, prefix)
    return prefix / "bin"


def _absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


def _installed(prefix: Path) -> bool:
    return all((prefix / path).exists() for path in (_COMPLETE, *(f"bin/{p}" for p in _PROGRAMS)))


async def _install(cache: Path, prefix: Path) -> None:
    try:
        with _locked(cache):
            if not _installed(prefix):  # Another sandbox may have been fetching too.
                await _fetch(cache, prefix)
                (prefix / _COMPLETE).touch()
    except Exception as error:  # rattler's errors share no base class
        raise Error(
            f"cannot fetch Kubernetes from conda-forge: {' '.join(str(error).split())}. "
            f"Without a network, set KUBEBUILDER_ASSETS to a folder with {', '.join(_PROGRAMS)}"
        ) from error


@contextlib.contextmanager
def _locked(cache: Path) -> Iterator[None]:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


async def _fetch(cache: Path, prefix: Path) -> None:
    import rattler  # heavy, and needed only once

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    console.print(f"Fetching Kubernetes {KUBERNETES} from conda-forge into {cache}, once.")
    with console.status("Reading the package index"):
        records = await rattler.solve(
            ["conda-forge"],
            _PACKAGES,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    shutil.rmtree(prefix, ignore_errors=True)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
