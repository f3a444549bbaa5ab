"""Real Helm, on our chart."""

import json
import os
import subprocess
import sys
import uuid

import yaml

from gpu_control_plane.sandbox.chart import module_folder
from tests.support.kubernetes import RELEASE
from tests.support.programs import FRUGAL_GO

MODULE = module_folder()
HELM_3 = ("helm-3", ["kubernetes-helm 3.*"], ["helm"])
DIGEST = "sha256:" + "ab" * 32
OPERATOR = tuple(
    f"--api-versions=monitoring.coreos.com/{kind}"
    for kind in ("v1/PodMonitor", "v1/PrometheusRule", "v1alpha1/ScrapeConfig")
)
PLAIN = {"image": {"repository": "example.com/gpu-control-plane"}}

_renders = {}


def deckhouse(settings=None, **more_global):
    """The values that the platform gives to a module."""
    registry = {"base": "example.com/modules", "dockercfg": "eyJhdXRocyI6e319", "scheme": "HTTPS"}
    return {
        "global": {
            "deckhouseVersion": "v1.71.0",
            "enabledModules": ["node-feature-discovery", "operator-prometheus", "prometheus"],
            "modulesImages": {"digests": {"gpuControlPlane": {"gpuctl": DIGEST}}},
            **more_global,
        },
        "gpuControlPlane": {"registry": registry, **(settings or {})},
    }


def one(objects, kind, component=None):
    name = component and f"gpu-control-plane-{component}"
    [found] = (o for o in objects if o["kind"] == kind and name in (None, o["metadata"]["name"]))
    return found


def pod_of(objects, kind, component):
    return one(objects, kind, component)["spec"]["template"]["spec"]


def containers(objects):
    pods = (o["spec"]["template"]["spec"] for o in objects if "template" in o.get("spec", {}))
    return [c for pod in pods for c in (*pod.get("initContainers", ()), *pod["containers"])]


def bundle(folder, *arguments):
    argv = [sys.executable, "-m", "tools", "bundle", MODULE, folder]
    return subprocess.run([*argv, *arguments], cwd=MODULE.parent, capture_output=True, text=True)


class Refusal(Exception):
    pass


class Helm:
    def __init__(self, binaries, folder, kubeconfig="/nonexistent/kubeconfig"):
        self._program = binaries / "helm"
        self._folder = folder
        path = f"{binaries}:{os.defpath}"
        self.env = {"HOME": str(folder), "KUBECONFIG": str(kubeconfig), "PATH": path, **FRUGAL_GO}

    def against(self, kubeconfig):
        return Helm(self._program.parent, self._folder, kubeconfig)

    def __call__(self, *args, values=None):
        if values is not None:
            file = self._folder / f"{uuid.uuid4()}.json"
            file.write_text(json.dumps(values))
            args = (*args, "--values", file)
        result = subprocess.run(
            [self._program, *args], env=self.env, capture_output=True, text=True
        )
        if result.returncode:
            raise Refusal(result.stderr or result.stdout)
        return result.stdout

    def template(self, values, *flags, chart=MODULE):
        """Our own chart is rendered once for the same inputs, unless a flag may name a file."""
        apis = "--api-versions=nfd.k8s-sigs.io/v1alpha1"
        args = ("template", "gpu-control-plane", chart, apis, f"--kube-version={RELEASE}.0", *flags)
        key = (self._program, json.dumps(values), *args)
        is_fixed = all(str(f).startswith(("--api-versions=", "--kube-version=")) for f in flags)
        if not (chart == MODULE and is_fixed and key in _renders):
            _renders[key] = self(*args, values=values)
        return _renders[key]

    def objects(self, values, *flags, **options):
        text = self.template(values, *flags, **options)
        objects = filter(None, yaml.load_all(text, yaml.CSafeLoader))
        return sorted(objects, key=lambda obj: (obj["kind"], obj["metadata"]["name"]))

    def render(self, settings=None, **values):
        return self.objects(PLAIN | {"gpuControlPlane": settings or {}} | values)

    def install(self, settings=None, *flags, **values):
        values = PLAIN | {"gpuControlPlane": settings or {}} | values
        return self("upgrade", "--install", "gpu-control-plane", MODULE, *flags, values=values)
