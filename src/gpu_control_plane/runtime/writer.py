"""Makes writes of any kind: each under the lease, guarded, and cached at once."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from http import HTTPStatus
from typing import Any

import structlog

from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import KubeError, NotFound, Refused
from gpu_control_plane.kube.objects import (
    Object,
    ObjectMeta,
    Resource,
    decoder,
    key_of,
    with_metadata,
    without_status,
)
from gpu_control_plane.kube.writes import (
    Apply,
    Create,
    Delete,
    Evict,
    Patch,
    Update,
    UpdateStatus,
    Write,
    version_guard,
)
from gpu_control_plane.runtime.events import Recorder
from gpu_control_plane.runtime.informer import Informer

log = structlog.get_logger()

_VERBS: dict[type, str] = {Create: "create", Delete: "delete", Evict: "evict"}
_decode_metadata = decoder(Object)


class _Unread(Object):
    """An answer of which only the metadata has been decoded."""

    text: bytes


@cache
def _as_unread(resource: Resource[Any]) -> Resource[_Unread]:
    return resource.read_as(lambda text: _Unread(_decode_metadata(text).metadata, text))


class Writer:
    def __init__(
        self,
        client: Client,
        informers: Iterable[Informer[Any]],
        recorder: Recorder,
        check_lease: Callable[[], None],
    ) -> None:
        self._client = client
        self._informers = informers
        self._recorder = recorder
        self._check_lease = check_lease

    async def apply(self, writes: Iterable[Write]) -> None:
        """In order, and no further than the first that fails.

        A status of which the server drops a part fails too, but only after the other writes.
        """
        dropped: KubeError | None = None
        # A second write to an object is guarded by the answer to the first.
        latest: dict[tuple[str, str], ObjectMeta] = {}
        waiting = deque(writes)
        while waiting:
            key = _target(write := waiting.popleft())
            if isinstance(write, Create) and waiting and _target(waiting[0]) == key:
                create, write = write, waiting.popleft()
                answer = await self._create_and_change(create, write)
            else:
                answer = await self._make(write, latest.get(key, write.obj.metadata))
                if not isinstance(write, Evict):  # The pod has only begun to end.
                    self._cache(write, answer)
            if answer:
                latest[key] = answer.metadata
                dropped = dropped or _dropped_status(write, answer)
        if dropped:
            raise dropped

    async def _create_and_change(self, create: Create, change: Write) -> Object | None:
        """Unless the change fails, the object in between is never decoded or cached."""
        resource, key = create.resource, key_of(create.obj)
        informers, answer, in_between = self._informers_of(resource), None, None
        for informer in informers:
            informer.keep_back(key)
        try:
            unread = Create(_as_unread(resource), create.obj, create.events)
            created = await self._make(unread, create.obj.metadata)
            assert isinstance(created, _Unread)
            try:
                answer = await self._make(change, created.metadata)
            except KubeError:
                in_between = resource.decode(created.text)
                raise
            return answer
        finally:
            for informer in informers:
                informer.catch_up(key, answer, in_between)

    def _cache(self, write: Write, answer: Object | None) -> None:
        for informer in self._informers_of(write.resource):
            if answer is None:
                informer.deleted(write.obj)
            elif informer.selects(answer):
                informer.wrote(answer)

    def _informers_of(self, resource: Resource[Any]) -> list[Informer[Any]]:
        kind = resource.kind  # Much quicker to compare.
        return [i for i in self._informers if i.resource.kind == kind and i.resource == resource]

    async def _make(self, write: Write, planned_on: ObjectMeta) -> Object | None:
        self._check_lease()
        try:
            answer = await self._send(write, planned_on)
        except KubeError as error:
            error.request = _request(write)
            raise
        name = key_of(write.obj)
        log.debug("wrote", verb=type(write).__name__, kind=write.resource.kind, name=name)
        for event in write.events:
            log.info(event.message, reason=event.reason, subject=event.subject.name)
            self._recorder.record(event)
        return answer

    async def _send(self, write: Write, planned_on: ObjectMeta) -> Object | None:
        client, resource = self._client, write.resource
        name, namespace = planned_on.name, planned_on.namespace
        guard = {"uid": planned_on.uid, "resourceVersion": planned_on.resource_version}
        answer: Object | None = None
        match write:
            case Create():
                answer = await client.create(resource, without_status(write.obj), namespace)
            case Update():
                patch = write.patch()
                patch["metadata"] = patch.get("metadata", {}) | guard
                answer = await client.patch(resource, name, patch, namespace)
            case Apply():
                metadata = write.fields["metadata"] | guard | {"name": name}
                fields = write.fields | {"metadata": metadata}
                answer = await client.apply(resource, name, fields, write.manager, namespace)
            case Patch():
                operations = [version_guard(planned_on.resource_version), *write.operations]
                answer = await client.patch(
                    resource, name, operations, namespace, write.subresource
                )
            case UpdateStatus():
                guarded = with_metadata(
                    write.obj, uid=planned_on.uid, resource_version=planned_on.resource_version
                )
                answer = await client.replace(resource, name, guarded, namespace, "status")
            case Evict():
                eviction = {
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": name},
                    "deleteOptions": {"preconditions": {"uid": planned_on.uid}},
                }
                await client.create(resource.untyped(), eviction, namespace, name, "eviction")
            case Delete():
                with contextlib.suppress(NotFound):
                    await client.delete(resource, name, namespace, guard)
        return answer


def _target(write: Write) -> tuple[str, str]:
    return write.resource.full_name, key_of(write.obj)


def _request(write: Write) -> tuple[str, str]:
    subresource = "/status" if isinstance(write, UpdateStatus) else ""
    if isinstance(write, Patch) and write.subresource:
        subresource = f"/{write.subresource}"
    return _VERBS.get(type(write), "update"), write.resource.full_name + subresource


def _dropped_status(write: Write, answer: Object) -> KubeError | None:
    """The server answers 200 to fields that a CRD lacks, and does not store them."""
    if not isinstance(write, UpdateStatus) or (
        getattr(write.obj, "status", None) == getattr(answer, "status", None)
    ):
        return None
    sent, kept = (write.resource.manifest(obj).get("status", {}) for obj in (write.obj, answer))
    if not (fields := [f"status.{name}" for name in sent if sent[name] != kept.get(name)]):
        return None
    error = Refused(
        HTTPStatus.OK,
        f"the API server did not keep {', '.join(fields)} of {key_of(answer)} as it was sent; "
        "apply the CRDs of this release",
    )
    error.request = _request(write)
    return error
