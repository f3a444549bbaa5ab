"""`gpuctl doctor`. It changes nothing. A check that it could not make counts as a finding."""

from datetime import UTC, datetime
from importlib.metadata import version

import msgspec
import typer

from gpu_control_plane.admission.issuer import CONFIGURATIONS
from gpu_control_plane.admission.mutation import mutate_gpu_pod
from gpu_control_plane.admission.pods import STORED_PODS
from gpu_control_plane.api.names import MODULE, NVIDIA_RESOURCE
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.cli.documents import print_document
from gpu_control_plane.cli.findings import lines
from gpu_control_plane.cli.options import Format
from gpu_control_plane.cli.squatters import find_squatters
from gpu_control_plane.cli.survey import Survey
from gpu_control_plane.diagnosis import health, neighbours
from gpu_control_plane.diagnosis.findings import Finding, Result, broken, fine, note, unknown
from gpu_control_plane.diagnosis.neighbours import Workload
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.kube.errors import APIError, Refused
from gpu_control_plane.kube.names import counted
from gpu_control_plane.kube.objects import Resource, decoder

_DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets", decoder(Workload))
_DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments", decoder(Workload))

# It passes the strictest Pod Security level, and is never stored.
_PROBE = {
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


async def doctor(survey: Survey, output: Format) -> None:
    findings = [*await _examine(survey), *survey.denials]
    bad = [finding for finding in findings if finding.result in (Result.BROKEN, Result.UNKNOWN)]
    if output in (Format.JSON, Format.YAML):
        print_document({"healthy": not bad, "checks": findings}, output)
    else:
        typer.echo("\n".join(lines(findings, with_commands=True)))
        typer.echo(f"\n{counted(len(bad), 'finding')}." if bad else "\nNo findings.")
    if bad:
        raise typer.Exit(1)


async def _examine(survey: Survey) -> list[Finding]:
    now, settings = datetime.now(UTC), await survey.settings()
    server = msgspec.json.decode(await survey.client.get_text("/version"))
    views = survey.views(await survey.inputs(), settings, now)
    daemon_sets, deployments = await survey.all(_DAEMON_SETS), await survey.all(_DEPLOYMENTS)

    def could_read(*kinds: str) -> bool:
        return survey.denied.keys().isdisjoint(kinds)

    findings = [health.check_kubernetes(server["gitVersion"])]
    if could_read(FEATURES.kind, "DaemonSet"):
        findings += neighbours.check_nfd(
            served=FEATURES.kind not in survey.unserved,
            has_reported=any(f.pci is not None for view in views for f in view.features),
            daemon_sets=daemon_sets,
            deployments=deployments,
        )
    if could_read("Deployment"):
        own = version("gpu-control-plane")
        findings += health.check_release(deployments, survey.namespace, survey.version, own)
    if configuration := await survey.one(CONFIGURATIONS, MODULE):
        findings += [await _webhook(survey, settings), health.check_certificate(configuration, now)]
    elif survey.version and could_read(CONFIGURATIONS.kind):
        message = f"The {CONFIGURATIONS.kind} {MODULE} is gone. Upgrade the release to restore it."
        findings.append(broken("webhook", "NotConfigured", message))
    if could_read("Node", "DaemonSet", "GPUNodeState", "GPUDevice"):
        findings += neighbours.check_other_stacks(views, daemon_sets, settings)
        findings += neighbours.check_isolation(views, settings)
    if could_read("GPUNodeState", "GPUDevice"):
        findings += [*await _squatters(survey, views, settings), *health.check_cards(views)]
    return findings


async def _webhook(survey: Survey, settings: Settings) -> Finding:
    """Only a call by the API server itself shows that the network and the certificate work."""
    if not (settings.isolation.enabled or settings.runtime_class_name):
        return fine("webhook", "With isolation off, a probe would gain nothing.")
    try:
        pod = await survey.client.create(STORED_PODS, _PROBE, "default", dry_run=True)
    except APIError as error:
        message = f"A dry run of a GPU pod was refused: {error}"
        if "cannot create resource" in str(error):
            return unknown("webhook", "Denied", message)
        # A quota or a policy of that namespace says nothing about us.
        return note("webhook", "NotProbed", message)
    if mutate_gpu_pod(pod.spec, settings):
        message = (
            "A dry run of a GPU pod came back unchanged, so the API server cannot call it. "
            "Check its pods, and that a firewall lets the API server reach their port 8443."
        )
        return broken(
            "webhook", "Unreachable", message, f"kubectl --namespace {survey.namespace} get pods"
        )
    return fine("webhook", "The API server reaches it.")


async def _squatters(survey: Survey, views: list[NodeView], settings: Settings) -> list[Finding]:
    if not settings.isolation.enabled:
        return []
    # Where no taint is wanted, ordinary pods are at home.
    states = [view.state for view in views if view.state and _is_reserved(view)]
    try:
        found = await find_squatters(survey.client, settings.isolation, states)
    except Refused as error:
        survey.deny("squatters", error)
        return []
    pods = [pod for pod, _ in found if pod.metadata.namespace != survey.namespace]
    return [neighbours.check_squatters(pods, settings)]


def _is_reserved(view: NodeView) -> bool:
    conditions = view.state.status.conditions if view.state else ()
    return not any(c.reason in ("ControlPlane", "NoOtherNodes") for c in conditions)
