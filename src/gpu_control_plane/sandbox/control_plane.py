"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback."""

import functools
import os
import platform
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import yaml

from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import KubeError
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.kube.objects import as_json
from gpu_control_plane.kube.pki import KeyPair
from gpu_control_plane.kube.resources import NAMESPACES
from gpu_control_plane.sandbox.processes import LOOPBACK, Processes, free_port

LIFETIME = timedelta(days=365)

_NAME = "gpu-sandbox"
_SERVICE_ADDRESS = "10.96.0.1"


class ControlPlane:
    def __init__(self, binaries: Path, folder: Path, processes: Processes) -> None:
        self.binaries = binaries
        self.processes = processes
        self.kubeconfig = folder / "kubeconfig"
        self._folder = folder
        self._port = free_port()
        self._etcd = f"https://{LOOPBACK}:{free_port()}"
        self._peer = peer = f"https://{LOOPBACK}:{free_port()}"
        self._member = (
            "--data-dir=etcd",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )

    async def start(self, *flags: str) -> None:
        """Start etcd and the API server, and return when it is ready."""
        self._write_credentials()
        self._start_etcd()
        await self.start_api_server(*flags)

    async def start_api_server(self, *flags: str) -> None:
        self._start(
            "kube-apiserver",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self._port}",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            f"--etcd-servers={self._etcd}",
            "--etcd-cafile=ca.crt",
            "--etcd-certfile=server.crt",
            "--etcd-keyfile=server.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=tokens.key",
            "--service-account-signing-key-file=tokens.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",  # An endpoint may not be on loopback.
            # Simulated nodes have no kubelet. Nothing may mark them as not ready for that.
            "--disable-admission-plugins=TaintNodesByCondition",
            *_gates(self.binaries),
            *flags,
        )
        async with self.client() as client:
            await self.processes.wait_for(
                "the API server", lambda: _is_ready(client), despite=(KubeError,)
            )

    def start_controllers(self, *flags: str) -> None:
        """Call this after installing CRDs: the garbage collector seldom looks for new ones."""
        common = (
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            *flags,
        )
        self._start(
            "kube-controller-manager",
            *common,
            "--controllers=*,-node-lifecycle-controller",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=tokens.key",
            "--flex-volume-plugin-dir=volume-plugins",
        )
        self._start("kube-scheduler", *common)

    async def save_snapshot(self, file: Path) -> None:
        tls = ("--cacert=ca.crt", "--cert=server.crt", "--key=server.key")
        await self._etcdctl(f"--endpoints={self._etcd}", *tls, "snapshot", "save", file)

    async def restore_snapshot(self, file: Path) -> None:
        """Restart the whole control plane on it. The revision goes back to the snapshot's."""
        for program in ("kube-scheduler", "kube-controller-manager", "kube-apiserver", "etcd"):
            self.processes.stop(program)
        shutil.rmtree(self._folder / "etcd")
        await self._etcdctl("snapshot", "restore", file, *self._member)
        self._start_etcd()
        await self.start_api_server()
        self.start_controllers()

    def client(self) -> Client:
        return Client(find_connection(self.kubeconfig))

    async def _etcdctl(self, *args: str | Path) -> None:
        await self.processes.run("etcdctl", [self.binaries / "etcdctl", *args], {})

    def _start_etcd(self) -> None:
        # Other users of this machine can reach loopback, so etcd asks for a certificate too.
        tls = ("cert-file=server.crt", "key-file=server.key", "trusted-ca-file=ca.crt")
        self._start(
            "etcd",
            *self._member,
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={self._peer}",
            f"--quota-backend-bytes={8 * 2**30}",
            "--snapshot-count=10000",  # As kubeadm sets it. etcd holds that many writes in memory.
            "--unsafe-no-fsync",
            *(f"--{side}{flag}" for side in ("", "peer-") for flag in (*tls, "client-cert-auth")),
        )

    def _start(self, program: str, *flags: str) -> None:
        # No kubeconfig, proxy or ETCD_* of the user's environment may reach these.
        env = {"HOME": str(self._folder), "GOGC": os.environ.get("GOGC", "100")}
        if program == "kube-apiserver":
            # Go lets a heap double before it collects, which a large fleet leaves no room for.
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            env["GOMEMLIMIT"] = str(memory * 2 // 3)
        if program == "etcd" and platform.machine() == "aarch64":
            env["ETCD_UNSUPPORTED_ARCH"] = "arm64"
        self.processes.start(program, [self.binaries / program, *flags], env)

    def _write_credentials(self) -> None:
        authority = KeyPair.authority(_NAME, LIFETIME)
        server = authority.issue(
            "server", LIFETIME, hosts=(LOOPBACK, "localhost", _SERVICE_ADDRESS)
        )
        admin = authority.issue("admin", LIFETIME, group="system:masters")
        cluster = {
            "server": f"https://{LOOPBACK}:{self._port}",
            "certificate-authority-data": authority.certificate_pem,
        }
        user = {"client-certificate-data": admin.certificate_pem, "client-key-data": admin.key_pem}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": _NAME, "cluster": cluster}],
            "users": [{"name": _NAME, "user": user}],
            "contexts": [{"name": _NAME, "context": {"cluster": _NAME, "user": _NAME}}],
            "current-context": _NAME,
        }
        files = {
            "ca.crt": authority.certificate_pem,
            "server.crt": server.certificate_pem,
            "server.key": server.key_pem,
            "tokens.key": authority.issue("tokens", LIFETIME).key_pem,
            self.kubeconfig.name: yaml.safe_dump(as_json(kubeconfig)).encode(),  # bytes as base64
        }
        for name, content in files.items():
            (self._folder / name).touch(mode=0o600)
            (self._folder / name).write_bytes(content)


@functools.cache
def _gates(binaries: Path) -> tuple[str, ...]:
    """A simulated agent has no pod, so its token is bound to its Node. That is alpha in 1.30."""
    argv = [str(binaries / "kube-apiserver"), "--version"]
    is_alpha = b" v1.30." in subprocess.run(argv, env={}, capture_output=True).stdout
    return ("--feature-gates=ServiceAccountTokenNodeBinding=true",) if is_alpha else ()


async def _is_ready(client: Client) -> object:
    await client.get_text("/readyz")
    return await client.get(NAMESPACES, "default")
