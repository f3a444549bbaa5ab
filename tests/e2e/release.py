"""The chart with the image that was just built, as a user installs it."""

from gpu_control_plane.api.names import MODULE as RELEASE
from gpu_control_plane.api.names import NAMESPACE
from tests.e2e.images import APPLICATION, BASE
from tests.support.chart import MODULE
from tests.support.cluster import until


def install(helm, settings=None, *flags):
    """NVIDIA's images are not here, so their DaemonSets are off."""
    repository, tag = APPLICATION.split(":")
    beside = f"--values={MODULE}/examples/beside-another-stack.yaml"
    return helm.install(settings, beside, *flags, image={"repository": repository, "tag": tag})


async def uninstall(cluster, helm):
    helm("uninstall", RELEASE)
    await until(lambda: NAMESPACE not in cluster.kubectl("get", "namespaces"))


def workload(name, limits):
    container = {"name": "main", "image": BASE, "resources": {"limits": limits}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    return {"metadata": {"name": name}, "spec": spec}


async def until_running(cluster, name):
    async def phase():
        return (await cluster.pod(name))["status"]["phase"]

    await until(phase, "Running")
    return await cluster.pod(name)
