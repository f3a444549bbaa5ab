"""`make test-gpu`: the agent against nvidia-smi. It changes nothing on the machine."""

import json
import re
import shutil
import subprocess

from tests.support.commands import gpuctl
from tests.support.world import rows

QUERY = {
    "uuid": "uuid",
    "name": "product",
    "serial": "serial",
    "memory.total": "memoryMiB",
    "compute_cap": "computeCapability",
    "mig.mode.current": "migMode",
}


def nvidia_smi(*args):
    assert shutil.which("nvidia-smi"), "this test needs a machine with an NVIDIA card and driver"
    return subprocess.check_output(["nvidia-smi", *args], text=True)


def test_the_agent_agrees_with_nvidia_smi():
    fields = ",".join(("pci.bus_id", "driver_version", *QUERY))
    lines = nvidia_smi(f"--query-gpu={fields}", "--format=csv,noheader,nounits").splitlines()
    report = json.loads(gpuctl("agent", "--node=local", "--once").stdout)
    print(json.dumps(report, indent=2))
    node = report["spec"]["features"]["attributes"]["gpu.node"]["elements"]
    cards = {card["address"]: card for card in rows(report, "gpu.device")}

    assert lines
    for line in lines:
        bus_id, version, *values = line.split(", ")
        domain, rest = bus_id.lower().split(":", 1)
        card = cards[f"{int(domain, 16):04x}:{rest}"]
        assert (node["driver"], node["driverVersion"]) == ("ready", version)
        for key, value in zip(QUERY.values(), values, strict=True):
            known = None if re.fullmatch(r"\[.*\]|N/A", value) else value
            expected = (known or "unsupported").lower() if key == "migMode" else known
            assert card.get(key) == expected, key

    instances = set(re.findall(r"MIG-[-0-9a-f]{36}", nvidia_smi("-L")))
    assert {instance["uuid"] for instance in rows(report, "gpu.mig")} == instances
    assert node.get("cuda", "ready") == "ready", "absent if every card is in use"
