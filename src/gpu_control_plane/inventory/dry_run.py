"""Plans applied to a view instead of to a cluster."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from gpu_control_plane.api.settings import Settings
from gpu_control_plane.inventory.plan import plan_node
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.kube.objects import Object
from gpu_control_plane.kube.writes import Create, Delete, Update, UpdateStatus, Write

# A Node that registers again takes two plans; anything else takes one.
_PLANS = 2


def settled(view: NodeView, settings: Settings, now: datetime) -> NodeView:
    """The view once the controller has nothing left to write."""
    for _ in range(_PLANS):
        view = applied(view, plan_node(view, settings, now).writes)
    return view


def applied(view: NodeView, writes: Iterable[Write]) -> NodeView:
    held = (view.node, view.state, *view.devices)
    objects: dict[tuple[type, str], Object] = {
        (type(obj), obj.metadata.name): obj for obj in held if obj
    }
    for write in writes:
        key = (type(write.obj), write.obj.metadata.name)
        match write:
            case Create():
                objects[key] = _with_status_of(write.obj, type(write.obj)(write.obj.metadata))
            case Update():
                objects[key] = _with_status_of(write.obj, objects[key])
            case UpdateStatus():
                objects[key] = _with_status_of(objects[key], write.obj)
            case Delete():
                del objects[key]
    return NodeView.of(view.namespace, (*objects.values(), *view.features, *view.agent_pods))


def _with_status_of(obj: Object, other: Object) -> Object:
    return replace(obj, status=getattr(other, "status"))  # noqa: B009 (every kind here has one)
