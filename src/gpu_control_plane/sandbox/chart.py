"""Installs our chart with real Helm."""

import os
import shutil
from importlib.resources import files
from pathlib import Path

import msgspec

from gpu_control_plane.api.names import MODULE, VALUES_KEY
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.api.validation import without_nulls
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.objects import as_json
from gpu_control_plane.sandbox.control_plane import ControlPlane

_POLICY_ALPHA, _POLICY_BETA, _POLICY_STABLE = 32, 34, 36


def module_folder() -> Path:
    """A wheel carries module/ inside the package; a checkout has it at the top."""
    package = Path(str(files("gpu_control_plane")))
    return package / "module" if (package / "module").is_dir() else package.parents[1] / "module"


def mutating_policy_flags(version: str) -> tuple[str, ...] | None:
    """What turns MutatingAdmissionPolicy on, by an API server's /version. None: nothing does."""
    minor = int(msgspec.json.decode(version)["gitVersion"].split(".")[1])
    if minor < _POLICY_ALPHA:
        return None
    if minor >= _POLICY_STABLE:
        return ()
    api = "v1alpha1" if minor < _POLICY_BETA else "v1beta1"
    return (
        "--feature-gates=MutatingAdmissionPolicy=true",
        f"--runtime-config=admissionregistration.k8s.io/{api}=true",
    )


async def install_chart(plane: ControlPlane, settings: Settings, webhook_url: str) -> None:
    helm = shutil.which("helm", path=plane.binaries) or shutil.which("helm")
    if helm is None:
        raise Error(f"there is no helm in {plane.binaries} or on the PATH")
    values = plane.kubeconfig.with_name("values.json")
    chosen = without_nulls(as_json(settings))
    values.write_bytes(
        msgspec.json.encode(
            {"image": {"repository": "simulated"}, "webhookURL": webhook_url, VALUES_KEY: chosen}
        )
    )
    argv = [helm, "upgrade", "--install", MODULE, str(module_folder()), f"--values={values}"]
    env = {"HOME": str(values.parent), "KUBECONFIG": os.fspath(plane.kubeconfig)}
    await plane.processes.run("helm", argv, env)
