"""`gpuctl partition`."""

from typing import NamedTuple

from msgspec.structs import replace

from gpu_control_plane.api.conditions import DeviceCondition
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.layout import Layout, layout_text
from gpu_control_plane.api.names import report_name
from gpu_control_plane.api.nfd import NODE_FEATURES, NodeFeature
from gpu_control_plane.api.pool import POOLS, GPUPool, ranked
from gpu_control_plane.api.report import ReportedHolder, decode_report
from gpu_control_plane.diagnosis.effects import layout_caveats
from gpu_control_plane.diagnosis.layouts import drawing, pods_in_the_way
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.conditions import Cause, find
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import Query, as_json, decoder, grouped
from gpu_control_plane.operations.console import Console
from gpu_control_plane.operations.decide import (
    Selection,
    of_their_nodes,
    set_spec,
    warn_of_the_controller,
)
from gpu_control_plane.operations.live import read_lease
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.pools.layouts import Wish, wished_layout
from gpu_control_plane.pools.placements import Cut, plan_cut, why_impossible

_REPORTS = NODE_FEATURES.read_as(decoder(NodeFeature))
_MODE_CHANGE = (
    "The MIG mode changes. That waits for the repair budget, and NVIDIA's components leave the "
    "node meanwhile."
)


class _Preview(NamedTuple):
    device: GPUDevice
    wish: Wish | None
    cut: Cut | None = None
    pods: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()


async def partition(
    client: Client,
    chosen: Selection,
    layout: Layout | None,
    namespace: str,
    console: Console,
    *,
    dry_run: bool,
) -> bool:
    """Return whether a dry run could see everything. With no layout, a pool decides."""
    devices, reader = await chosen.find(client), ClusterReader(client, namespace)
    _refuse_the_impossible(layout or (), devices)
    nodes = {node.metadata.name: node for node in await reader.all(NODES, of_their_nodes(devices))}
    pools = ranked(await reader.all(POOLS))
    asked = {device.node_name for device in devices if dry_run or device.status.holders}
    holders = {node: await _holders(reader, node) for node in asked}
    previews = [
        _preview(d, layout, nodes.get(d.node_name), pools, holders.get(d.node_name, ()))
        for d in devices
    ]
    for preview in previews:
        if dry_run:
            _show(preview, console)
        else:
            await _decide(client, preview, layout, console)

    found = ((caveat, p.device.metadata.name) for p in previews for caveat in p.caveats)
    for caveat, cards in grouped(found).items():
        console.complain("warning", f"{some(cards)}: {caveat}")
    warn_of_the_controller(await read_lease(reader), console)
    for denial in reader.denied.values():
        console.complain("warning", f"cannot tell all that this will do: {denial}")
    is_unsure = reader.denied or any(p.wish and p.cut is None for p in previews)
    return not (dry_run and is_unsure)


def _refuse_the_impossible(layout: Layout, devices: list[GPUDevice]) -> None:
    refusals = grouped(
        (cause.message, device.metadata.name)
        for device in devices
        if (cause := why_impossible(layout, device.status.hardware.mig))
    )
    if refusals:
        lines = (f"{some(cards)}: {message}" for message, cards in refusals.items())
        raise Error("\n".join((*lines, "No card was changed.")))


async def _holders(reader: ClusterReader, node: str) -> tuple[ReportedHolder, ...] | None:
    """Only the agent's report says which instance a pod holds."""
    named = Query(reader.namespace, fields=f"metadata.name={report_name(node)}")
    for feature in await reader.all(_REPORTS, named):  # Our roles may list them, but not get one.
        report = decode_report(feature.spec.features, problems=[])
        return report.holders if report and not report.holders_are_stale else None
    return None


def _preview(
    device: GPUDevice,
    layout: Layout | None,
    node: Node | None,
    pools: tuple[GPUPool, ...],
    holders: tuple[ReportedHolder, ...] | None,
) -> _Preview:
    decided = replace(device, spec=replace(device.spec, mig_layout=layout))
    wish = None if layout is None else Wish(layout)
    wish = wished_layout(decided, node, pools) if node else wish
    caveats = tuple(layout_caveats(device, node, wish, pools)) if node else ()
    if wish is None:
        return _Preview(device, wish, caveats=caveats)
    cut = plan_cut(wish.layout, device.status.hardware.mig, {h.unit for h in holders or ()})
    health = find(device.status.conditions, DeviceCondition.HEALTHY)
    if isinstance(cut, Cut) and (holders is None or (health and health.status == "Unknown")):
        cut = Cause(
            "", "The agent does not say how the card is partitioned now, or which pods hold it."
        )
    if isinstance(cut, Cause):
        return _Preview(device, wish, caveats=(*caveats, cut.message))
    return _Preview(device, wish, cut, tuple(pods_in_the_way(cut, device, holders or ())), caveats)


async def _decide(
    client: Client, preview: _Preview, layout: Layout | None, console: Console
) -> None:
    device, spec = preview.device, {"migLayout": layout and [as_json(entry) for entry in layout]}
    done = f"given the layout {layout_text(layout)}" if layout else "set to MIG off"
    done = "left without a layout of its own" if layout is None else done
    await set_spec(client, device, spec, console, done, device.spec.mig_layout == layout)
    if preview.pods:
        waits = f"partitioning waits for these pods to end: {some(preview.pods)}"
        console.complain("note", f"{device.metadata.name}: {waits}")


def _show(preview: _Preview, console: Console) -> None:
    device, wish, cut, pods, _ = preview
    if wish is None:
        console.echo(f"{device.metadata.name} would be left as it is.")
        return
    has = f"the layout {layout_text(wish.layout)}" if wish.layout else "MIG off"
    source = f", from the pool {wish.pool}" if wish.pool else ""
    console.echo(f"{device.metadata.name} would have {has}{source}.")
    if cut is None:
        return
    lines = drawing(device.status.hardware.mig, cut)
    lines += [_MODE_CHANGE] * cut.switches_mode
    if pods:
        lines.append(f"Partitioning waits for these pods to end: {', '.join(pods)}.")
    else:
        lines.append("No pod is in the way." if cut.changes else "Nothing has to change.")
    for line in lines:
        console.echo(line)
