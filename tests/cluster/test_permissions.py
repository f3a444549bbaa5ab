"""The permissions that the manual lists are enough."""

import re
from pathlib import Path

import yaml

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.sandbox import manifests
from tests.support.admission import BOTH, CLAIMS, claim_spec, claiming
from tests.support.cluster import gained, until
from tests.support.world import eight_h100, rows

MANUAL = Path(__file__).parents[2] / "docs/commands.md"
ROW = re.compile(
    r"^\| `(controller|webhook|agent)` \| ([a-z, ]+) \| `(.+)` \| (\w+) \|$", re.MULTILINE
)


def kubeconfig_for(cluster, command):
    rows = [row[1:] for row in ROW.findall(MANUAL.read_text()) if row[0] == command]
    assert rows
    for number, (verbs, resources, scope) in enumerate(rows):
        kind = "clusterrole" if scope == "Cluster" else "role"
        name = (f"test-{command}-{number}", "--namespace", NAMESPACE)
        rule = (f"--verb={verbs.replace(' ', '')}", f"--resource={resources.replace('`, `', ',')}")
        cluster.kubectl("create", kind, *name, *rule)
        cluster.kubectl(
            "create", f"{kind}binding", *name, f"--{kind}={name[0]}", f"--user={command}"
        )
    config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = command
    return config


async def test_the_controller_and_the_webhook_need_no_more(cluster):
    host = eight_h100()
    controller = await cluster.with_inventory(
        host, kubeconfig=kubeconfig_for(cluster, "controller")
    )
    claim = {"metadata": {"name": "card"}, "spec": claim_spec("gpu.nvidia.com")}
    await cluster.client.create(CLAIMS, claim, "default")
    await cluster.run(claiming("missed", resourceClaimName="card"))
    await until(lambda: cluster.events("missed", "GPUTolerationAdded"))

    webhook = await cluster.webhook(kubeconfig=kubeconfig_for(cluster, "webhook"))
    assert gained(await cluster.run(claiming("seen", resourceClaimName="card"))) == BOTH

    await cluster.fleet.change(host.without(0))
    await cluster.until_slots("n", range(1, 8))
    await cluster.client.delete(NODES, "n")
    await until(lambda: controller.metrics("gpu_inventory"), {})
    await controller.stop()
    assert "forbidden" not in controller.log() + webhook.log()


async def test_the_agent_needs_no_more(cluster, node):
    host = eight_h100()
    await cluster.client.create(NODES, manifests.node(host))
    agent = await cluster.agent(
        node.build(host), kubeconfig=kubeconfig_for(cluster, "agent")
    ).ready()
    node.unplug(host.cards[0].address)

    async def cards():
        return len(
            rows(await cluster.client.get(NODE_FEATURES, "gpu-agent-n", NAMESPACE), "gpu.device")
        )

    await until(cards, 7)
    await until(lambda: agent.log().count('"watching"'), 3)
