"""The links of the chain that are about the node, whichever cards it has."""

import msgspec
from msgspec.structs import replace

from gpu_control_plane.api.conditions import (
    HOLDS,
    NodeCondition,
)
from gpu_control_plane.api.names import (
    KNOWN_LABEL,
    MODULE,
    PRESENT_LABEL,
    has_paused_label,
)
from gpu_control_plane.diagnosis.case import Case
from gpu_control_plane.diagnosis.findings import (
    Finding,
    Result,
    broken,
    fine,
    note,
    unknown,
)
from gpu_control_plane.diagnosis.problems import (
    node_problems,
)
from gpu_control_plane.diagnosis.software import (
    KERNEL_LOG,
    driver_finding,
    toolkit_finding,
)
from gpu_control_plane.diagnosis.supply import foreign_taints
from gpu_control_plane.diagnosis.uuids import DUPLICATE_UUID
from gpu_control_plane.inventory.catalog import title
from gpu_control_plane.kube.core import NODE_CORDONED, NODE_NOT_READY, why_unschedulable
from gpu_control_plane.kube.names import counted, some
from gpu_control_plane.kube.resources import RUNTIME_CLASSES

_ABOUT_LABELS = ("LabelDrift", "MalformedLabel")
_ABOUT_OTHERS = (*_ABOUT_LABELS, "MalformedReport", "DriverSeesFewer")


def check_pci(case: Case) -> Finding:
    if case.missing:
        cards = "; ".join(f"{entry.name} ({title(entry.hardware)})" for entry in case.missing)
        forget = " ".join(("gpuctl forget", *(entry.name for entry in case.missing)))
        message = f"Gone from the bus: {cards}. Reseat or replace it, or else: {forget}"
        command = case.on_the_node("lspci -d 10de:")
        if moves := list(case.uuids.moves(case.missing)):
            message = " ".join((f"Gone from the bus: {cards}.", *moves))
            command = forget if len(moves) == len(case.missing) else command
        return broken("PCI", "CardsMissing", message, command)
    if duplicate := next(filter(None, map(case.uuids.duplicate, case.devices)), None):
        return broken("PCI", DUPLICATE_UUID, duplicate, "gpuctl devices --output wide")
    if len(case.devices) == 1:
        return fine("PCI", f"{title(case.devices[0].status.hardware)}.")
    if case.devices:
        return fine("PCI", f"{counted(len(case.devices), 'card')}, and none is missing.")
    if case.counts.pci is None:
        return unknown("PCI", "NotReported", "Neither NFD nor the agent has listed the bus.")
    message = "The node has no NVIDIA card."
    return broken("PCI", "NoCards", message, case.on_the_node("lspci -d 10de:"))


def check_nfd(case: Case) -> Finding:
    complete = case.condition(NodeCondition.INVENTORY_COMPLETE)
    command = case.list_all_pods()
    if case.view.state is None and case.counts.pci is None:
        message = "NFD has published nothing for this node. Check that its worker runs here."
        return broken("NFD", "NodeFeatureMissing", message, command)
    if case.view.state is None or complete.status == "True" or complete.reason in _ABOUT_OTHERS:
        if case.worker:
            return replace(case.worker, command=command)
        return fine("NFD", "Its worker has listed the node's PCI devices.")
    return broken("NFD", complete.reason, complete.message, command)


def check_labels(case: Case) -> Finding:
    labels, complete = case.node.metadata.labels, case.condition(NodeCondition.INVENTORY_COMPLETE)
    rule = f"kubectl describe nodefeaturerule {MODULE}"
    if (disabled := case.condition(NodeCondition.MANAGED_DISABLED)).status == "True":
        key = case.settings.managed_nodes.label_key
        command = f"kubectl label --overwrite node {case.name} {key}=true"
        return broken("labels", disabled.reason, disabled.message, command)
    if has_paused_label(labels):
        return broken("labels", "Paused", "The node is paused.", f"gpuctl resume {case.name}")
    if (invalid := case.condition(NodeCondition.LABEL_INVALID)).status == "True":
        return broken("labels", invalid.reason, invalid.message, f"kubectl edit node {case.name}")
    if complete.reason in _ABOUT_LABELS:
        return broken("labels", complete.reason, complete.message, rule)
    if PRESENT_LABEL in labels:
        return fine("labels", "The node is managed, and our rule's labels match the bus.")
    message = f"The node lacks our rule's label {PRESENT_LABEL}."
    if KNOWN_LABEL in labels:
        message += " The controller's own label keeps the DaemonSets here."
    return note("labels", "RuleLabelsMissing", message, rule)


def check_driver(case: Case) -> Finding:
    found = driver_finding(case.condition(NodeCondition.DRIVER_MISSING), case.view.status.driver)
    complete = case.condition(NodeCondition.INVENTORY_COMPLETE)
    if complete.reason == "DriverSeesFewer" and found.result is not Result.BROKEN:
        found = broken("driver", complete.reason, complete.message, KERNEL_LOG)
    return replace(found, command=found.command and case.on_the_node(found.command))


def check_toolkit(case: Case) -> Finding:
    found = toolkit_finding(case.condition(NodeCondition.TOOLKIT_MISSING), case.report)
    if found.reason == "RuntimeClassNotFound" and (name := case.settings.runtime_class_name):
        manifest = RUNTIME_CLASSES.manifest({"metadata": {"name": name}, "handler": "nvidia"})
        text = msgspec.json.encode(manifest).decode()
        return replace(found, command=f"echo '{text}' | kubectl create -f -")
    return replace(found, command=found.command and case.on_the_node(found.command))


def check_agent(case: Case) -> Finding:
    driver = case.condition(NodeCondition.DRIVER_MISSING)
    if case.report and case.condition(NodeCondition.UNSCHEDULABLE).reason == NODE_NOT_READY:
        return unknown("agent", NODE_NOT_READY, "The Node is not Ready, so its report may be old.")
    if driver.status != "Unknown" or driver.reason == "NotChecked":
        return fine("agent", "Its report is current.")
    if case.view.state is None:
        return unknown("agent", driver.reason, "It runs only on nodes with cards.")
    return broken("agent", driver.reason, driver.message, case.list_pods("agent"))


def check_taint(case: Case) -> Finding:
    node, isolated = case.node, case.condition(NodeCondition.ISOLATED)
    closed, describe = why_unschedulable(node), f"kubectl describe node {case.name}"
    if closed and closed.reason == NODE_NOT_READY:
        return broken("taint", *closed, describe)
    if closed and closed.reason == NODE_CORDONED:
        return broken("taint", *closed, f"kubectl uncordon {case.name}")
    if not closed and isolated.reason in HOLDS and isolated in node_problems(case.view.state):
        return broken("taint", isolated.reason, isolated.message, "gpuctl doctor")
    if others := foreign_taints(node, case.settings.isolation.taint.key):
        message = f"A GPU pod must itself tolerate {some(list(map(str, others)))}."
        return (broken if closed else note)("taint", "OtherTaints", message, describe)
    if isolated.reason in HOLDS:
        return note("taint", isolated.reason, isolated.message)
    return fine("taint", isolated.message if case.view.state else "None of ours.")
