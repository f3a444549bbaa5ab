"""containerd's settings: from the running server if it answers, and else from its files."""

import contextlib
import posixpath
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from gpu_control_plane.agent.host import Host, Paths, Unreadable
from gpu_control_plane.agent.kubelet import messages
from gpu_control_plane.agent.kubelet.rpc import CallFailed, call
from gpu_control_plane.agent.toolkit.facts import CDI_FOLDERS, ContainerRuntime
from gpu_control_plane.agent.toolkit.processes import Flags
from gpu_control_plane.kube.objects import JSON, Value

CONFIG, SOCKET = "/etc/containerd/config.toml", "/run/containerd/containerd.sock"

_DECKHOUSES = "/etc/containerd/deckhouse.toml"
_MICROK8S = "/var/snap/microk8s"
# For when the process does not show its flags. These bring their own containerd, so where one of
# them is, /etc/containerd is someone else's.
_DISTRIBUTIONS = {
    "/var/lib/rancher/k3s/agent/etc/containerd/config.toml": "/run/k3s/containerd/containerd.sock",
    "/var/lib/rancher/rke2/agent/etc/containerd/config.toml": "/run/k3s/containerd/containerd.sock",
    "/etc/k0s/containerd.toml": "/run/k0s/containerd.sock",
    f"{_MICROK8S}/current/args/containerd.toml": f"{_MICROK8S}/common/run/containerd.sock",
    "/etc/cri/containerd.toml": SOCKET,
}
# The name of CRI's section in versions 1, 2 and 3 of the file's format.
_SECTIONS = ("cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")
_MOST_FILES = 256


class _Options(Value):
    binary: str = msgspec.field(default="", name="BinaryName")


class _Handler(Value):
    options: _Options | None = None


class _Handlers(Value, rename=None):
    default_runtime_name: str | None = None
    runtimes: dict[str, _Handler] | None = None


class _Section(Value, rename=None):
    containerd: _Handlers = _Handlers()
    enable_cdi: bool | None = None
    cdi_spec_dirs: Paths | None = None


class _Plugins(Value, rename=dict(zip(("v1", "v2", "v3"), _SECTIONS, strict=True))):
    v1: _Section | None = None
    v2: _Section | None = None
    v3: _Section | None = None


class _Address(Value):
    address: str = ""


class _File(Value, rename=None):
    version: int = 0
    imports: Paths = ()
    disabled_plugins: tuple[str, ...] = ()
    grpc: _Address = _Address()
    plugins: _Plugins = _Plugins()


class _RunningHandlers(Value):
    default_runtime_name: str
    runtimes: dict[str, _Handler]


class _Running(Value):
    """The same settings, as CRI's Status gives them."""

    containerd: _RunningHandlers
    enable_cdi: bool | None = msgspec.field(default=None, name="enableCDI")
    cdi_spec_dirs: tuple[str, ...] | None = None


class Server(NamedTuple):
    config: str
    socket: str


def find_server(host: Host, processes: list[Flags], socket: str) -> Server | None:
    """The one on that socket. Without a socket, the first that serves CRI."""
    with_a_file = (f for f in processes if "config" in f and host.exists(f["config"]))
    candidates = [
        *((f["config"], f.get("address"), SOCKET) for f in with_a_file),
        *((file, None, own) for file, own in _DISTRIBUTIONS.items() if host.exists(file)),
    ]
    if socket or processes or host.exists(CONFIG) or host.link(CONFIG):
        candidates += [(CONFIG, f.get("address"), SOCKET) for f in (*processes, {})]
    for config, flag, default in candidates:
        try:
            main = host.document(config, _File, toml=True) or _File()
        except Unreadable:
            main = _File()  # The server may still answer.
        address = flag or main.grpc.address or default
        if not {*main.disabled_plugins} & {*_SECTIONS} and _is_same(
            host, socket or address, address
        ):
            return Server(config, address)
    return Server("", socket) if "containerd" in socket else None


def _is_same(host: Host, *sockets: str) -> bool:
    return len({host.resolve(s) or s.replace("/var/run/", "/run/") for s in sockets}) == 1


async def read_runtime(host: Host, server: Server) -> list[ContainerRuntime]:
    is_deckhouses = host.exists(_DECKHOUSES)
    return [replace(r, is_deckhouses=is_deckhouses) for r in await _readings(host, server)]


async def _readings(host: Host, server: Server) -> list[ContainerRuntime]:
    running = await host.ask_async("containerd", _Running, lambda: _status(host, server.socket))
    if running:
        files = {}
        with contextlib.suppress(Unreadable):  # They matter only for the remedy now.
            files = _with_imports(host, server.config) if server.config else {}
        handlers = _Handlers(running.containerd.default_runtime_name, running.containerd.runtimes)
        section = _Section(handlers, running.enable_cdi, running.cdi_spec_dirs)
        return [_runtime(server.config, files, section, cdi_by_default=None)]
    if not server.config:
        raise Unreadable(f"{server.socket}: no answer, and no configuration names it")

    # The two major versions read the same files differently. Only the second reads version 3.
    files = _with_imports(host, server.config)
    readings = [
        _runtime(server.config, files, _as_containerd_2(files.values()), cdi_by_default=True)
    ]
    if all(file.version < 3 for file in files.values()):
        section = _as_containerd_1(list(files.values()))
        readings.append(_runtime(server.config, files, section, cdi_by_default=False))
    return readings


async def _status(host: Host, socket: str) -> _Running | None:
    request = messages.StatusRequest(verbose=True).SerializeToString()
    try:
        answer = await call(
            host.path(socket).absolute(), "/runtime.v1.RuntimeService/Status", request
        )
        info = messages.StatusResponse.FromString(answer).info
        return msgspec.json.decode(info.get("config", ""), type=_Running)
    except (CallFailed, DecodeError, msgspec.DecodeError):
        return None


def _with_imports(host: Host, main: str) -> dict[str, _File]:
    """In containerd's order: breadth first, and each file once."""
    names, files = [main], {}
    for name in names:
        file = host.document(name, _File, toml=True)
        if file is None and name != main:
            raise Unreadable(f"{main}: it imports {name}, which is absent")
        files[name] = file or _File()
        for pattern in file.imports if file else ():
            path = posixpath.normpath(posixpath.join(posixpath.dirname(name), pattern))
            names += (n for n in (host.glob(path) if "*" in path else [path]) if n not in names)
            if len(names) > _MOST_FILES:
                raise Unreadable(f"{main}: it imports more than {_MOST_FILES} files")
    return files


def _as_containerd_1(files: list[_File]) -> _Section:
    """A later file replaces the whole section. In version 1, only its short name counts."""
    version = next((file.version for file in reversed(files) if file.version), 1)
    sections = (file.plugins.v1 if version == 1 else file.plugins.v2 for file in reversed(files))
    return next((section for section in sections if section is not None), _Section())


def _as_containerd_2(files: Iterable[_File]) -> _Section:
    """Each file is migrated to version 3 and merged, key by key."""
    sections = (
        msgspec.to_builtins(section)
        for file in files
        for section in (*(file.plugins.v1, file.plugins.v2) * (file.version < 3), file.plugins.v3)
        if section is not None
    )
    return msgspec.convert(reduce(_merged, sections, JSON()), _Section)


def _merged(old: JSON, new: JSON) -> JSON:
    both = (key for key in old.keys() & new.keys() if isinstance(old[key], dict))
    return old | new | {key: _merged(old[key], new[key]) for key in both}


def _runtime(
    config: str, files: dict[str, _File], section: _Section, cdi_by_default: bool | None
) -> ContainerRuntime:
    handlers = {"runc": _Handler()} | (section.containerd.runtimes or {})
    imports = [name for name, f in files.items() if name != config and f.plugins != _Plugins()]
    return ContainerRuntime(
        "containerd",
        config,
        section.containerd.default_runtime_name or "runc",
        {name: (h.options and h.options.binary) or "runc" for name, h in handlers.items()},
        cdi_by_default if section.enable_cdi is None else section.enable_cdi,
        section.cdi_spec_dirs or CDI_FOLDERS,
        last_import=imports[-1] if imports else "",
    )
