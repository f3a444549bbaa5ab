"""The history controller. A key is a UUID in lower case, and a well card's is never queued."""

import asyncio
from collections import OrderedDict
from datetime import UTC, datetime

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.durations import parse_duration
from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.api.history import HISTORIES, GPUDeviceHistory, history_name
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState, MissingDevice
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers.nodes import NodeController
from gpu_control_plane.repair.history import Sightings, is_notable, plan_history
from gpu_control_plane.runtime.controller import Controller
from gpu_control_plane.runtime.manager import Manager

_MAX_DEPARTURES = 10_000
_BUCKET_DIGITS = 3


def _key(hardware: Hardware) -> str:
    return history_name(hardware.uuid or "")


def _device_key(device: GPUDevice) -> str:
    return _key(device.status.hardware)


def _bucket(device: GPUDevice) -> str:
    """An index by the whole key would take 8 MiB for 40,000 cards."""
    return _device_key(device)[-_BUCKET_DIGITS:]


class HistoryController(Controller):
    name = "histories"
    yields_to = NodeController.name

    def __init__(self, manager: Manager, settings: Settings) -> None:
        super().__init__(manager)
        self._retention = parse_duration(settings.inventory.history_retention)
        self._histories = self.watch(HISTORIES, self._history_changed)
        self._devices = self.watch(DEVICES, self._device_changed)
        self._buckets = self._devices.index(_bucket)
        self._states = self.watch(NODE_STATES, self._state_changed)
        self._missing: dict[str, dict[str, MissingDevice]] = {}
        """By key, then by node."""
        self._left: OrderedDict[str, str] = OrderedDict()
        """The node of each card whose device went. Only this shows that a well card has moved."""

    def start(self, tasks: asyncio.TaskGroup) -> None:
        for state in self._states:
            self._state_changed(None, state)
        for device in filter(is_notable, self._devices):
            self._device_changed(None, device)
        for history in self._histories:
            self.queue.add(history.metadata.name, background=True)

    def _history_changed(self, old: GPUDeviceHistory | None, new: GPUDeviceHistory | None) -> None:
        for history in filter(None, (old, new)):
            self.queue.add(history.metadata.name)

    def _device_changed(self, old: GPUDevice | None, new: GPUDevice | None) -> None:
        if old and new is None and (key := _device_key(old)) and not self._has_older(old):
            self._left.setdefault(key, old.node_name)
            if len(self._left) > _MAX_DEPARTURES:
                self._left.popitem(last=False)
        for device in filter(None, (old, new)):
            key = _device_key(device)
            if key and (is_notable(device) or key in self._left or self._histories.get(key)):
                self.queue.add(key)

    def _devices_of(self, key: str) -> list[GPUDevice]:
        return [d for d in self._buckets.group(key[-_BUCKET_DIGITS:]) if _device_key(d) == key]

    def _has_older(self, device: GPUDevice) -> bool:
        """Then that one is the card, and it has not moved."""
        own = device.metadata.creation_timestamp
        others = (d.metadata.creation_timestamp for d in self._devices_of(_device_key(device)))
        return any(own and other and other < own for other in others)

    def _state_changed(self, old: GPUNodeState | None, new: GPUNodeState | None) -> None:
        for state in filter(None, (old, new)):
            for card in state.status.missing_devices:
                if key := _key(card.hardware):
                    nodes = self._missing.pop(key, {})
                    nodes.pop(state.metadata.name, None)
                    nodes |= {state.metadata.name: card} if state is new else {}
                    self._missing |= {key: nodes} if nodes else {}
                    self.queue.add(key)
        if old and (new is None or old.status.known_devices != new.status.known_devices):
            for key in (_key(card.hardware) for card in old.status.known_devices):
                if key in self._left or self._histories.get(key):
                    self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        old, left = self._histories.get(key), self._left.get(key, "")
        before = [left, *(record.node for record in old.status.last_seen)] if old else [left]
        devices = sorted(self._devices_of(key), key=lambda device: device.metadata.name)
        nodes = {
            **dict.fromkeys(node for node in before if self._has_on_record(node, key)),
            **{device.node_name: device for device in devices},
            **self._missing.get(key, {}),
        }
        now = datetime.now(UTC).replace(microsecond=0)
        writes, expiry = plan_history(key, old, Sightings(nodes, left), self._retention, now)
        await self.manager.writer.apply(writes)
        if left and (self._histories.get(key) or nodes.get(left)):
            self._left.pop(key, None)
        return (expiry - now).total_seconds() if expiry else None

    def _has_on_record(self, node: str, key: str) -> bool:
        state = self._states.get(node)
        return bool(state and key in (_key(card.hardware) for card in state.status.known_devices))
