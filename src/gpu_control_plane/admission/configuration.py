"""The MutatingWebhookConfiguration. It fails open, and ordinary pods never reach the webhook."""

import json

from gpu_control_plane.admission.pods import GPU_RESOURCE_PREFIXES, gpu_resources
from gpu_control_plane.api.names import GROUP, MODULE, WEBHOOK
from gpu_control_plane.api.settings import Isolation
from gpu_control_plane.kube.objects import JSON, Resource

PATH = "/mutate-pods"

CONFIGURATIONS: Resource[JSON] = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
)


def configuration(isolation: Isolation, namespace: str, url: str | None = None) -> JSON:
    """Without a URL, it calls our Service. The webhook fills in the caBundle."""
    service = {"namespace": namespace, "name": WEBHOOK, "path": PATH}
    # The controller's repair still reaches GPU pods in these.
    exempt = {
        "key": "kubernetes.io/metadata.name",
        "operator": "NotIn",
        "values": sorted({"kube-system", namespace}),
    }
    webhook = {
        "name": f"pods.{GROUP}",
        "clientConfig": {"url": url.rstrip("/").removesuffix(PATH) + PATH}
        if url
        else {"service": service},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
                "operations": ["CREATE"],
            }
        ],
        "namespaceSelector": {"matchExpressions": [exempt]},
        "matchConditions": [
            {
                "name": "not-a-mirror-pod",
                "expression": "!('kubernetes.io/config.mirror' in "
                "object.metadata.?annotations.orValue({}))",
            },
            {"name": "may-need-a-gpu", "expression": _may_need_a_gpu(isolation)},
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 3,
        # A later webhook may add a container with a GPU, or replace the tolerations.
        "reinvocationPolicy": "IfNeeded",
    }
    return CONFIGURATIONS.manifest({"metadata": {"name": MODULE}, "webhooks": [webhook]})


def _may_need_a_gpu(isolation: Isolation) -> str:
    is_gpu = " || ".join(
        (
            f"name in {json.dumps(gpu_resources(isolation))}",
            *(f"name.startsWith('{prefix}')" for prefix in GPU_RESOURCE_PREFIXES),
        )
    )
    # By now the API server has written every spelling of zero as "0".
    by_resource = (
        "(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, "
        "[c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts, "
        f"amounts.exists(name, ({is_gpu}) && amounts[name] != '0')))"
    )
    by_claim = "size(object.spec.?resourceClaims.orValue([])) > 0"
    return f"{by_resource} || {by_claim}" if isolation.device_classes else by_resource
