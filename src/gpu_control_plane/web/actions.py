"""The buttons of a card and of a node. Each runs the code of its command."""

import hashlib
import shlex
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, NamedTuple

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.layout import Layout, parse_layout
from gpu_control_plane.api.names import NAMESPACE, DeviceLabel, has_paused_label
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.credentials import Connection
from gpu_control_plane.kube.errors import APIError, Conflict, KubeError
from gpu_control_plane.kube.names import MAX_NAME, label_value
from gpu_control_plane.kube.objects import JSON, Query, Resource, T
from gpu_control_plane.operations import decide, partition, pause, repair

_PAUSE_SECONDS = 30
CHANGED = (
    "It has changed since the page showed it, so nothing was done. The page now shows it as it is."
)
_ASKED_AGAIN = "What it would do has changed since you were asked, so nothing was done."


@dataclass
class Transcript:
    """What a command would have printed."""

    lines: list[str] = field(default_factory=list)
    complaints: list[tuple[str, str]] = field(default_factory=list)

    def echo(self, line: str) -> None:
        self.lines.append(line)

    def complain(self, level: str, message: str) -> None:
        self.complaints.append((level, message))

    def confirm(self, question: str) -> bool:
        return True


class Target(NamedTuple):
    """What `gpuctl web` was pointed at."""

    connection: Connection
    namespace: str
    flags: tuple[str, ...] = ()
    """Those that point a command at the same cluster."""


class Call(NamedTuple):
    client: Client
    namespace: str
    name: str
    text: str
    """What was typed into the action's one field."""
    console: Transcript
    dry_run: bool

    @property
    def card(self) -> decide.Selection:
        return decide.Selection([self.name], None)

    @property
    def node(self) -> pause.NodeSelection:
        return pause.NodeSelection(self.name, None)


class Action(NamedTuple):
    verb: str
    resource: Resource[Any]
    help: str
    applies: Callable[[Any], object]
    run: Callable[[Call], Awaitable[object]]
    flag: str = ""
    """That which takes the text of its field."""
    asks: bool = False
    """It may disturb pods, so its dry run comes first."""

    def command(self, target: Target, name: str, text: str = "") -> str:
        words = ["gpuctl", self.verb, name]
        if self.flag == "layout" and text.lower() in ("off", "reset"):
            words.append(f"--{text.lower()}")
        elif self.flag and text:
            words.append(f"--{self.flag}={text}")
        if target.namespace != NAMESPACE and (self.asks or self.verb == "approve"):
            words.append(f"--namespace={target.namespace}")
        return shlex.join((*words, *target.flags))


async def _cordon(call: Call) -> None:
    if len(call.text) > MAX_NAME:
        raise Error(f"the reason has more than {MAX_NAME} characters")
    await decide.cordon(call.client, call.card, call.console, True, call.text or None)


async def _partition(call: Call) -> None:
    words: dict[str, Layout | None] = {"off": (), "reset": None}
    try:
        layout = words[call.text.lower()] if call.text.lower() in words else parse_layout(call.text)
    except ValueError as error:
        raise Error(str(error)) from error
    await partition.partition(
        call.client, call.card, layout, call.namespace, call.console, dry_run=call.dry_run
    )


async def _pause(call: Call) -> None:
    if not call.dry_run:
        await pause.pause(call.client, call.node, call.namespace, _PAUSE_SECONDS, call.console)
        return
    here = Query(labels=f"{DeviceLabel.NODE}={label_value(call.name)}")
    holders = (h for device in await call.client.list(DEVICES, here) for h in device.status.holders)
    pods = sorted({f"{holder.namespace}/{holder.pod}" for holder in holders})
    call.console.echo("The agent lets go of the driver, and NVIDIA's components leave the node.")
    call.console.echo("No new pod gets a card there from a device plugin until it is resumed.")
    keep = f"These pods keep their cards, with fewer checks: {', '.join(pods)}."
    call.console.echo(keep if pods else "No pod is known to hold a card there.")


def _is_paused(node: Node) -> bool:
    return has_paused_label(node.metadata.labels)


def _lacks_approval(device: GPUDevice) -> bool:
    """By the spec first, because the status follows it only while the controller runs."""
    return not (device.status.approved if device.spec.approved is None else device.spec.approved)


def _has_fault(device: GPUDevice) -> bool:
    return device.status.fault is not None


_ALL = (
    Action(
        "approve",
        DEVICES,
        "Let pools use the card.",
        _lacks_approval,
        lambda c: decide.approve(c.client, c.card, c.namespace, c.console, True),
    ),
    Action(
        "cordon",
        DEVICES,
        "Take the card out of service. Its pods stay.",
        lambda device: not device.spec.cordoned,
        _cordon,
        flag="reason",
    ),
    Action(
        "uncordon",
        DEVICES,
        "Put the card back into service.",
        lambda device: device.spec.cordoned,
        lambda c: decide.cordon(c.client, c.card, c.console, False, ""),
    ),
    Action(
        "repair",
        DEVICES,
        "Evict its pods, reset it, verify it and put it back.",
        _has_fault,
        lambda c: repair.repair(c.client, c.card, c.namespace, c.console, dry_run=c.dry_run),
        asks=True,
    ),
    Action(
        "acknowledge",
        DEVICES,
        "Record that the fault has been dealt with.",
        _has_fault,
        lambda c: decide.acknowledge(c.client, c.card, c.console),
    ),
    Action(
        "partition",
        DEVICES,
        "Partition it by a MIG layout. Type off to switch MIG off, or reset to let a pool decide.",
        lambda device: device.status.hardware.mig.capable,
        _partition,
        flag="layout",
        asks=True,
    ),
    Action(
        "pause",
        NODES,
        "Release the driver, for an upgrade or a reset.",
        lambda node: not _is_paused(node),
        _pause,
        asks=True,
    ),
    Action(
        "resume",
        NODES,
        "End the pause.",
        _is_paused,
        lambda c: pause.resume(c.client, c.node, c.console),
    ),
)
ACTIONS = {action.verb: action for action in _ALL}


class Outcome(NamedTuple):
    action: Action
    command: str
    transcript: Transcript
    status: int = HTTPStatus.OK
    error: str = ""
    question: Mapping[str, str] | None = None
    """The form that goes ahead with it."""


class _Guarded(Client):
    """Its patches go only to the version of an object that the user has seen."""

    def __init__(self, connection: Connection, version: str) -> None:
        super().__init__(connection)
        self._version = version

    async def patch(
        self,
        resource: Resource[T],
        name: str,
        patch: JSON | list[JSON],
        namespace: str = "",
        sub: str = "",
        *,
        dry_run: bool = False,
    ) -> T:
        assert isinstance(patch, dict)
        metadata = patch.get("metadata", {}) | {"resourceVersion": self._version}
        guarded = patch | {"metadata": metadata}
        return await super().patch(resource, name, guarded, namespace, sub, dry_run=dry_run)


async def act(target: Target, action: Action, name: str, form: Mapping[str, str]) -> Outcome:
    text, seen = form.get("text", "").strip(), form.get("seen", "")
    outcome = Outcome(action, action.command(target, name, text), Transcript())
    try:
        async with _Guarded(target.connection, seen) as client:
            if (await client.get(action.resource, name)).metadata.resource_version != seen:
                raise Conflict(HTTPStatus.CONFLICT, CHANGED)
            call = Call(client, target.namespace, name, text, outcome.transcript, dry_run=False)
            if action.asks:
                await action.run(call._replace(console=(preview := Transcript()), dry_run=True))
                # An answer counts only for the very pods that the question has named.
                digest = hashlib.sha256(repr(preview.lines).encode()).hexdigest()
                if form.get("confirmed") != digest:
                    if "confirmed" in form:
                        preview.complain("warning", _ASKED_AGAIN)
                    question = {"text": text, "seen": seen, "confirmed": digest}
                    return outcome._replace(transcript=preview, question=question)
            await action.run(call)
    except Conflict:
        return outcome._replace(status=HTTPStatus.CONFLICT, error=CHANGED)
    except APIError as error:
        return outcome._replace(status=error.code, error=str(error))
    except Error as error:
        status = HTTPStatus.BAD_GATEWAY if isinstance(error, KubeError) else HTTPStatus.BAD_REQUEST
        return outcome._replace(status=status, error=str(error))
    return outcome
