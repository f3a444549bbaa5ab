"""What the agent keeps on the node, so that a restart ends no fault and repeats no check."""

import os
from pathlib import Path
from typing import Literal

import msgspec
import structlog

from gpu_control_plane.agent.faults import Occurrence
from gpu_control_plane.agent.offers import Offer
from gpu_control_plane.kube.objects import Value

log = structlog.get_logger()

STATE_FOLDER = "var/lib/gpu-control-plane"


class Seen(Value, frozen=True):
    """The card that was last at an address."""

    device: str | None = None
    uuid: str | None = None


class State(Value, frozen=True, omit_defaults=False):
    version: Literal[1] = 1
    cards: dict[str, Seen] = msgspec.field(default_factory=dict)
    faults: dict[str, Occurrence] = msgspec.field(default_factory=dict)
    """By UUID, or by address for a card that has never shown one."""
    cuda_passed: str | None = None
    """The boot and driver version for which the kernel gave the right result."""


class StateFile:
    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.problem: str | None = None
        self._path = folder / "agent-state.json"
        self._read_only = read_only
        self._saved = State()

    def load(self) -> State:
        try:
            self._saved = msgspec.json.decode(self._path.read_bytes(), type=State)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            log.error(
                "cannot read the state; starting anew", file=str(self._path), error=str(error)
            )
            self._set_aside()
        return self._saved

    def save(self, state: State) -> None:
        """A full or read-only disk must not stop the reports."""
        if self._read_only or state == self._saved:
            return
        try:
            _replace(self._path, state)
        except OSError as error:
            if self.problem is None:
                log.error("cannot save the state; a restart would forget faults", error=str(error))
            self.problem = str(error)
        else:
            self._saved, self.problem = state, None

    def _set_aside(self) -> None:
        try:
            if not self._read_only:
                self._path.replace(self._path.with_suffix(".unreadable"))
        except OSError:
            self._read_only = True  # What we cannot read, we must not overwrite.


class _Wanted(Value, frozen=True, omit_defaults=False):
    version: Literal[1] = 1
    boot_id: str = ""
    offers: tuple[Offer, ...] = ()


class OffersFile:
    """What the pools last asked for, so that a restart without the API server goes on serving.

    That it exists also tells NVIDIA's plugin that pools may hold cards here.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "offers.json"
        self._saved: _Wanted | None = None

    def exists(self) -> bool:
        return self._path.exists()

    def load(self, boot_id: str) -> tuple[Offer, ...]:
        try:
            wanted = msgspec.json.decode(self._path.read_bytes(), type=_Wanted)
        except FileNotFoundError:
            return ()
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            log.warning("cannot read the offers", file=str(self._path), error=str(error))
            return ()  # The API server has it all.
        return wanted.offers if wanted.boot_id == boot_id else ()

    def save(self, boot_id: str, offers: tuple[Offer, ...]) -> None:
        wanted = _Wanted(boot_id=boot_id, offers=offers)
        if wanted != self._saved and (offers or self.exists()):
            try:
                _replace(self._path, wanted)
            except OSError as error:
                log.error("cannot record the offers", file=str(self._path), error=str(error))
            else:
                self._saved = wanted


def _replace(path: Path, content: Value) -> None:
    draft = path.with_suffix(".new")
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("wb") as file:
        file.write(msgspec.json.encode(content))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
