"""The rules for settings that no schema can state.

The hooks carry this module, so it imports only the standard library. The chart's _settings.tpl
repeats the rules for plain Helm.
"""

from collections.abc import Iterator

from gpu_control_plane.api.durations import parse_duration
from gpu_control_plane.api.validation import JSON

_RESERVED = "node.kubernetes.io/"


def broken_rules(settings: JSON) -> Iterator[str]:
    """Take settings that fit the schema and have their defaults."""
    approval = settings["deviceApproval"]
    if approval["mode"] == "Selector" and "selector" not in approval:
        yield "deviceApproval.selector: is required in Selector mode; {} selects every card"
    for index, test in enumerate(approval.get("selector", {}).get("matchExpressions", ())):
        needs_values = test["operator"] in ("In", "NotIn")
        if needs_values != bool(test.get("values")):
            problem = f"{test['operator']} {'needs' if needs_values else 'takes no'} values"
            yield f"deviceApproval.selector.matchExpressions[{index}]: {problem}"

    for field, shortest in (("resyncPeriod", "1s"), ("retention", "0s")):
        try:
            parse_duration(settings["inventory"][field], shortest)
        except ValueError as error:
            yield f"inventory.{field}: {error}"

    if settings["isolation"]["taint"]["key"].startswith(_RESERVED):
        yield f"isolation.taint.key: Kubernetes adds and removes the taints under {_RESERVED}"
