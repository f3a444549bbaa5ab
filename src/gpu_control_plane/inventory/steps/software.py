"""The driver and the container toolkit. Only the agent can judge them: labels outlive both."""

from msgspec.structs import replace

from gpu_control_plane.api.conditions import CUDA_SYSTEM_NOT_READY, NOT_NEEDED, NodeCondition
from gpu_control_plane.api.node_state import Source
from gpu_control_plane.api.report import READY, Report
from gpu_control_plane.inventory.draft import Draft
from gpu_control_plane.inventory.facts import filled
from gpu_control_plane.inventory.steps.passthrough import is_passthrough_node, not_needed
from gpu_control_plane.kube.conditions import Cause, Verdict

_DRIVER_REMEDIES = {
    "NouveauLoaded": "Blacklist the nouveau module and reboot.",
    "VersionMismatch": "Its library and its kernel module differ. Reboot to finish the upgrade.",
    "LibraryNotFound": (
        "The module is loaded, but the node's loader does not find libnvidia-ml.so.1. Install the "
        "driver's libraries, or set bootstrap.driverRoot to where they are."
    ),
    "NoPermission": "The agent may not open /dev/nvidia*. It must run privileged.",
    "DriverHung": "It does not answer. See the kernel log, then reboot.",
}
_INSTALL_THE_TOOLKIT = (
    "Install NVIDIA's container toolkit, and configure the container runtime for it."
)
NO_FABRIC_MANAGER = (
    "CUDA's error 802 means that NVIDIA's fabric manager has not set up the node's NVSwitches. "
    "Install nvidia-fabricmanager in exactly the driver's version, and start that service. If the "
    "driver runs in a container, the fabric manager does too: see that pod's log."
)


def judge_software(draft: Draft) -> Draft:
    agent, known, gfd = draft.snapshot.agent, draft.status.driver, draft.snapshot.gfd.driver
    versions = filled(known, gfd) if draft.card_list.source is Source.AGENT else filled(gfd, known)
    if isinstance(agent, Cause):
        driver = toolkit = Verdict("Unknown", *agent)
    else:
        driver, toolkit = driver_missing(agent), toolkit_missing(agent)
        if draft.status.is_under_dra:
            toolkit = _under_dra(agent)
        versions = filled(agent.versions, versions)
    return (
        draft.with_status(driver=versions)
        .with_condition(NodeCondition.DRIVER_MISSING, driver)
        .with_condition(NodeCondition.TOOLKIT_MISSING, toolkit)
    )


def driver_missing(report: Report) -> Verdict:
    if is_passthrough_node(report):
        return not_needed("driver")
    if report.driver is None:
        return _unchecked("driver")
    if report.driver == READY:
        return Verdict("False", "DriverReady", "NVIDIA's driver works.")
    remedy = _DRIVER_REMEDIES.get(report.driver, "Install or reload it on the node.")
    message = f"No working NVIDIA driver ({report.driver}). {remedy}"
    return Verdict("True", report.driver, message)


def toolkit_missing(report: Report) -> Verdict:
    if is_passthrough_node(report):
        return not_needed("container toolkit")
    by_route = f" by {report.route}" if report.route else ""
    if report.toolkit and report.toolkit != READY:
        why = report.toolkit_message or _INSTALL_THE_TOOLKIT
        message = f"Containers cannot get the driver{by_route} ({report.toolkit}). {why}"
        return Verdict("True", report.toolkit, message)
    if report.cuda == CUDA_SYSTEM_NOT_READY:
        return Verdict("True", report.cuda, NO_FABRIC_MANAGER)
    if report.cuda and report.cuda != READY:
        message = f"CUDA does not run ({report.cuda}). Check the driver's libraries on the node."
        return Verdict("True", report.cuda, message)
    if report.toolkit is None:
        return _unchecked("container toolkit", report.toolkit_message)
    message = f"Containers can get the driver{by_route}. {report.toolkit_message}"
    return Verdict("False", "ToolkitReady", message.strip())


def _under_dra(report: Report) -> Verdict:
    """The agent judges the routes of a device plugin. Of those, only CDI concerns a claim."""
    if report.toolkit in (READY, "CDIDisabled"):
        return toolkit_missing(report)
    but_for_the_route = toolkit_missing(replace(report, toolkit=READY))
    if but_for_the_route.status == "True":
        return but_for_the_route
    message = (
        "NVIDIA's DRA driver writes its own CDI specs, so claims need no container toolkit. They "
        "need CDI in the container runtime, which is not checked."
    )
    return Verdict("False", NOT_NEEDED, message)


def _unchecked(what: str, why: str = "") -> Verdict:
    message = f"The agent could not check the {what}. {why or 'See its log.'}"
    return Verdict("Unknown", "NotChecked", message)
