"""`gpuctl doctor`. It changes nothing. A check that it could not make counts as a finding."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import msgspec

from gpu_control_plane.api.names import GROUP, MODULE, NVIDIA_RESOURCE
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.diagnosis import autoscaler, deckhouse, health, neighbours, nfd
from gpu_control_plane.diagnosis.findings import Finding, broken, fine, note, unknown
from gpu_control_plane.diagnosis.neighbours import Workload
from gpu_control_plane.diagnosis.offers import unoffered
from gpu_control_plane.diagnosis.slices import check_blocked, check_missing
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.inventory.view import NodeView, of_kind
from gpu_control_plane.kube.dra import TAINT_RULES
from gpu_control_plane.kube.errors import APIError, Refused
from gpu_control_plane.kube.objects import JSON, decoder
from gpu_control_plane.kube.resources import CONFIG_MAPS, DEPLOYMENTS, WEBHOOK_CONFIGURATIONS
from gpu_control_plane.operations.controller import check_controller
from gpu_control_plane.operations.deckhouse import read_platform
from gpu_control_plane.operations.live import DAEMON_SET_WORKLOADS, judged, read_workers
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.operations.squatters import find_squatters
from gpu_control_plane.pods.mutation import mutate_gpu_pod
from gpu_control_plane.pods.requests import STORED_PODS

_DEPLOYMENTS = DEPLOYMENTS.read_as(decoder(Workload))

# It passes the strictest Pod Security level, and is never stored.
_PROBE: JSON = {
    "metadata": {"generateName": "gpuctl-doctor-"},
    "spec": {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "probe",
                "image": "probe",
                "resources": {
                    "limits": {f"{NVIDIA_RESOURCE}.shared": "1", "cpu": "250m", "memory": "256Mi"}
                },
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
            }
        ],
    },
}
# The chart's mutating policy leaves a pod with this label alone.
_WEBHOOK_ONLY = {"metadata": _PROBE["metadata"] | {"labels": {f"{GROUP}/webhook-only": "true"}}}


async def doctor(reader: ClusterReader) -> list[Finding]:
    now, settings = datetime.now(UTC), await reader.settings()
    server = msgspec.json.decode(await reader.client.get_text("/version"))
    platform = await read_platform(reader.client)
    foreign = deckhouse.foreign_crds(platform.crds)
    reader.foreign.update(foreign)
    objects = await reader.inputs()
    views = reader.views(objects, settings, now)
    daemon_sets, deployments = (
        await reader.all(DAEMON_SET_WORKLOADS),
        await reader.all(_DEPLOYMENTS),
    )

    def could_read(*kinds: str) -> bool:
        return reader.denied.keys().isdisjoint(kinds)

    findings = [*foreign.values(), health.check_kubernetes(server["gitVersion"])]
    findings += [
        *deckhouse.check_gpu_module(platform.gpu_module),
        *deckhouse.check_served_nodes(views),
    ]
    if could_read(FEATURES.kind, "DaemonSet"):
        findings += nfd.check_nfd(
            views,
            daemon_sets,
            deployments,
            served=FEATURES.kind not in reader.unserved,
            on_deckhouse=platform.is_deckhouse,
            verdicts=await read_workers(reader, judged(views), daemon_sets),
        )
    if could_read("Deployment"):
        own = version("gpu-control-plane")
        findings += health.check_release(deployments, reader.namespace, reader.version, own)
    has_record = bool(of_kind(GPUNodeState, objects))
    findings += await check_controller(reader, has_record=has_record)
    if configuration := await reader.one(WEBHOOK_CONFIGURATIONS, MODULE):
        findings += [await _webhook(reader, settings), health.check_certificate(configuration, now)]
    elif reader.version and could_read(WEBHOOK_CONFIGURATIONS.kind):
        remedy = (
            f"Deckhouse restores it, unless `kubectl describe module {MODULE}` shows a problem."
            if platform.is_deckhouse
            else "Upgrade the release to restore it."
        )
        message = f"The {WEBHOOK_CONFIGURATIONS.kind} {MODULE} is gone. {remedy}"
        findings.append(broken("webhook", "NotConfigured", message))
    if could_read("Node", "DaemonSet", "GPUNodeState", "GPUDevice"):
        findings += neighbours.check_other_stacks(views, daemon_sets, settings)
        findings += neighbours.check_isolation(views, settings)
    if unready := autoscaler.counted_as_unready(view.node for view in views if view.node):
        status = await reader.one(CONFIG_MAPS, autoscaler.STATUS_MAP, "kube-system")
        findings.append(
            autoscaler.check_autoscaler(unready, deployments, has_status_map=bool(status))
        )
    if could_read("GPUNodeState", "GPUDevice"):
        findings += await _squatters(reader, views, settings)
        findings += health.check_cards(views, has_record=has_record)
    if has_record:
        pools = of_kind(GPUPool, objects)
        findings += await _in_service(reader, views, pools, settings, platform.gpu_module)
    return [*findings, *reader.denials, *platform.denials]


async def _in_service(
    reader: ClusterReader,
    views: list[NodeView],
    pools: Sequence[GPUPool],
    settings: Settings,
    gpu_module: JSON,
) -> list[Finding]:
    findings: list[Finding] = []
    if not reader.denied:
        findings += health.check_plugins(*unoffered(views, settings, gpu_module))
    rules = await reader.all(TAINT_RULES) if any(view.slices for view in views) else []
    findings += (f for v in views for f in check_missing(v, v.status.missing_devices, rules))
    devices = (device for view in views for device in view.devices)
    return [*findings, *check_blocked(devices), *health.check_pools(pools)]


async def _webhook(reader: ClusterReader, settings: Settings) -> Finding:
    """Only a call by the API server itself shows that the network and the certificate work."""
    if not (settings.isolation.enabled or settings.runtime_class_name):
        return fine("webhook", "With isolation off, a probe would gain nothing.")

    async def gains_all(probe: JSON) -> bool:
        pod = await reader.client.create(STORED_PODS, probe, "default", dry_run=True)
        return not mutate_gpu_pod(pod.spec, settings)

    try:
        if await gains_all(_PROBE | _WEBHOOK_ONLY):
            return fine("webhook", "The API server reaches it.")
        has_policy = await gains_all(_PROBE)
    except APIError as error:
        message = f"A dry run of a GPU pod was refused: {error}"
        if "cannot create resource" in str(error):
            return unknown("webhook", "Denied", message)
        # A quota or a policy of that namespace says nothing about us.
        return note("webhook", "NotProbed", message)
    message = (
        "The API server cannot call it. The mutating policy still serves GPU pods, but not those "
        f"with a DRA claim, and pods of a pool of {NVIDIA_RESOURCE} get no label or hint. "
        if has_policy
        else "A dry run of a GPU pod came back unchanged, so the API server cannot call it. "
    )
    remedy = "Check its pods, and that a firewall lets the API server reach their port 8443."
    command = f"kubectl --namespace {reader.namespace} get pods"
    return broken("webhook", "Unreachable", message + remedy, command)


async def _squatters(
    reader: ClusterReader, views: list[NodeView], settings: Settings
) -> list[Finding]:
    if not settings.isolation.enabled:
        return []
    # Where no taint is wanted, ordinary pods are at home.
    states = [view.state for view in views if view.state and _is_reserved(view)]
    try:
        found = await find_squatters(reader, settings.isolation, states)
    except Refused as error:
        reader.deny("squatters", error)
        return []
    return [neighbours.check_squatters(found.objects, settings)]


def _is_reserved(view: NodeView) -> bool:
    return not any(c.reason in ("ControlPlane", "NoOtherNodes") for c in view.status.conditions)
