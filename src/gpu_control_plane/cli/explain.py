"""`gpuctl explain`. It exits 1 if a link is broken."""

import difflib
from datetime import UTC, datetime

import typer

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import Hold, NodeCondition, split_device_name
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.pool import POOLS, GPUPool
from gpu_control_plane.cli.documents import print_document
from gpu_control_plane.cli.findings import lines
from gpu_control_plane.cli.options import Format
from gpu_control_plane.cli.survey import Survey
from gpu_control_plane.cli.terminal import paragraph, printable, styled
from gpu_control_plane.diagnosis.chain import explain_node
from gpu_control_plane.diagnosis.counts import Counts
from gpu_control_plane.diagnosis.findings import Finding, Result, first_broken, note, unknown
from gpu_control_plane.diagnosis.pods import ExplainedPod, explain_pod
from gpu_control_plane.errors import Error
from gpu_control_plane.inventory.dry_run import views_of
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.kube.objects import Resource, decoder

_PODS = Resource("v1", "Pod", "pods", decoder(ExplainedPod))


async def node(survey: Survey, name: str, output: Format, only: str = "") -> None:
    settings, now = await survey.settings(), datetime.now(UTC)
    objects = await survey.inputs(name)
    # That is a fact about all other nodes, so the controller's word for it is taken.
    states = (obj for obj in objects if isinstance(obj, GPUNodeState))
    isolated = next((find(s.status.conditions, NodeCondition.ISOLATED) for s in states), None)
    alone = isolated is not None and isolated.reason == Hold.NO_OTHER_NODES
    view = next(
        (v for v in survey.views(objects, settings, now, has_ordinary_node=not alone) if v.node),
        None,
    )
    if view is None:
        if denial := survey.denied.get(NODES.kind):
            raise Error(denial)
        guess = _guess(name, [state.metadata.name for state in await survey.all(NODE_STATES)])
        raise Error(f"there is no Node {name}{guess or '; `gpuctl nodes` lists the GPU nodes'}")
    needed = (DEVICES, NODE_STATES) if view.state else (DEVICES, NODE_STATES, FEATURES)
    if denial := next((survey.denied[r.kind] for r in needed if r.kind in survey.denied), None):
        raise Error(f"cannot read the record of {name}: {denial}")

    missing = view.state.status.missing_devices if view.state else ()
    known = [*(device.metadata.name for device in view.devices), *(entry.name for entry in missing)]
    if only and only not in known:
        raise Error(f"there is no GPUDevice {only}{_guess(only, known)}")

    pools = [obj for obj in objects if isinstance(obj, GPUPool)]
    findings, counts = explain_node(view, pools, settings, now, only)
    [stored] = (v for v in views_of(objects, survey.namespace) if v.node)
    if _gist(stored) != _gist(view):
        message = "Its record lags behind this, which is what it would write. Is it running?"
        findings.append(note("controller", "Behind", message, "gpuctl doctor"))
    if POOLS.kind in survey.denied:
        hidden = unknown("pool", "Denied", "The pools cannot be read.")
        findings = [hidden if finding.check == "pool" else finding for finding in findings]
    is_counted = FEATURES.kind not in survey.denied
    _report(only or name, [*findings, *survey.denials], counts if is_counted else None, output)


def _guess(name: str, known: list[str]) -> str:
    return "".join(
        f"; did you mean {match}?" for match in difflib.get_close_matches(name, known, 1)
    )


def _gist(view: NodeView) -> object:
    return [
        (d.metadata.name, d.status.state, [p.name for p in d.status.pools]) for d in view.devices
    ]


async def device(survey: Survey, name: str, output: Format) -> None:
    found = await survey.one(DEVICES, name)
    owner = (found and found.status.node_name) or split_device_name(name)[0]
    if not owner:
        raise Error(f"there is no GPUDevice {name}; `gpuctl devices` lists them")
    await node(survey, owner, output, only=name)


async def pod(survey: Survey, name: str, namespace: str | None, output: Format) -> None:
    namespace = namespace or survey.client.default_namespace
    try:
        found = await survey.client.get(_PODS, name, namespace)
    except NotFound as error:
        raise Error(f"there is no pod {name} in the namespace {namespace}") from error
    settings = await survey.settings()
    objects = await survey.inputs(found.spec.node_name, skip=FEATURES)
    pools = [obj for obj in objects if isinstance(obj, GPUPool)]
    findings = explain_pod(found, views_of(objects, survey.namespace), pools, settings)
    if survey.denied.keys() & {NODES.kind, DEVICES.kind, POOLS.kind}:
        # What looks absent may only be hidden.
        findings = [f for f in findings if f.check in ("scheduler", "kubelet", "toleration")]
    _report(f"{namespace}/{name}", [*findings, *survey.denials], None, output)


def _report(subject: str, findings: list[Finding], counts: Counts | None, output: Format) -> None:
    first = first_broken(findings)
    if output in (Format.JSON, Format.YAML):
        print_document(
            {"subject": subject, "firstBroken": first, "links": findings, "counts": counts}, output
        )
    else:
        unsure = any(finding.result is Result.UNKNOWN for finding in findings)
        verdict = "no link is known to be broken" if unsure else "no link is broken"
        if first:
            verdict = f"the first broken link is {first.check} ({first.reason})"
        typer.echo(styled(paragraph(f"{subject}: {verdict}."), bold=True) + "\n")
        typer.echo("\n".join(lines(findings, with_commands=False)))
        if counts:
            typer.echo("\n" + paragraph(_counted(counts)))
        if first and first.command:
            typer.echo(f"\nNext:\n  {printable(first.command)}")
    if first:
        raise typer.Exit(1)


def _counted(counts: Counts) -> str:
    def shown(number: int | None) -> str:
        return "unknown" if number is None else str(number)

    why = "; ".join(counts.why_allocatable_differs)
    return (
        f"The node's cards: remembered {counts.remembered}, PCI {shown(counts.pci)}, driver "
        f"{shown(counts.driver)}, allocatable {sum(counts.allocatable.values())}"
        + (f" ({why})." if why else ".")
    )
