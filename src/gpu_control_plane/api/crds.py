"""Generates the CustomResourceDefinitions. `make generate` writes them to module/crds/."""

from typing import Any

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import DEVICE_NAME, NodeCondition
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.schema import schema_of
from gpu_control_plane.kube.objects import JSON, Resource

CRDS: Resource[JSON] = Resource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"
)

_TYPE_META = {
    "apiVersion": {"type": "string", "description": "The version of this object's schema."},
    "kind": {"type": "string", "description": "The kind of this object."},
}


def definition(resource: Resource[Any], scope: str, version: JSON, names: JSON) -> JSON:
    """A CRD that serves one version."""
    served = {"name": resource.api_version.rpartition("/")[2], "served": True, "storage": True}
    singular = resource.kind.lower()
    spec = {
        "group": resource.group,
        "scope": scope,
        "names": {"kind": resource.kind, "plural": resource.plural, "singular": singular, **names},
        "versions": [served | version],
    }
    return CRDS.manifest({"metadata": {"name": resource.full_name}, "spec": spec})


def _ours(
    resource: Resource[Any], shape: type, short_name: str, columns: list[JSON], rules: list[JSON]
) -> JSON:
    schema = {
        "description": shape.__doc__,
        "type": "object",
        "properties": _TYPE_META | schema_of(shape)["properties"],
    } | ({"x-kubernetes-validations": rules} if rules else {})
    version = {
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            *columns,
            _column("Age", ".metadata.creationTimestamp", "date"),
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    names = {"shortNames": [short_name], "categories": ["gpu"]}
    return definition(resource, "Cluster", version, names)


def _column(name: str, path: str, type_: str = "string", *, wide: bool = False) -> JSON:
    return {"name": name, "type": type_, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(name: str, type_: NodeCondition, *, wide: bool = False) -> JSON:
    return _column(name, f'.status.conditions[?(@.type=="{type_}")].status', wide=wide)


def _devices() -> JSON:
    columns = [
        _column("Node", ".status.nodeName"),
        _column("Product", ".status.hardware.product"),
        _column("Memory-MiB", ".status.hardware.memoryMiB", "integer"),
        _column("State", ".status.state"),
        _column("Approved", ".status.approved", "boolean"),
        _column("Address", ".status.hardware.pci.address", wide=True),
        _column("UUID", ".status.hardware.uuid", wide=True),
    ]
    rule = {
        "rule": f"self.metadata.name.matches('{DEVICE_NAME}')",
        "message": "a GPUDevice is named <node>-gpu-<slot>",
    }
    return _ours(DEVICES, GPUDevice, "gdev", columns, [rule])


def _node_states() -> JSON:
    columns = [
        _column("GPUs", ".status.devices.total", "integer"),
        _column("Faulted", ".status.devices.faulted", "integer"),
        _condition("Missing", NodeCondition.DEVICES_MISSING),
        _condition("Complete", NodeCondition.INVENTORY_COMPLETE),
        _condition("Poolable", NodeCondition.READY_FOR_POOLING),
        _condition("Isolated", NodeCondition.ISOLATED),
        _column("Driver", ".status.driver.version"),
        _column("CUDA", ".status.driver.cudaVersion", wide=True),
        _column("Source", ".status.source", wide=True),
    ]
    return _ours(NODE_STATES, GPUNodeState, "gns", columns, [])


def definitions() -> list[JSON]:
    return [_devices(), _node_states()]
