"""The real control plane, and real controller processes against it."""

import asyncio
import contextlib
import functools
import json
import re
import subprocess
import time
import uuid
from http import HTTPStatus
from http.client import HTTPSConnection

import aiohttp
import yaml

from gpu_control_plane.api.backup import BACKUPS
from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.history import HISTORIES
from gpu_control_plane.api.names import NAMESPACE, split_device_name
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.dra import DEVICE_CLASSES, RESOURCE_SLICES
from gpu_control_plane.kube.errors import KubeError
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.kube.objects import Query, Resource
from gpu_control_plane.kube.resources import (
    EVENTS,
    LEASES,
    SECRETS,
    SERVICE_ACCOUNTS,
    WEBHOOK_CONFIGURATIONS,
)
from gpu_control_plane.runtime.manager import Manager
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.accounts import Accounts
from gpu_control_plane.sandbox.fleet import Fleet, publish
from gpu_control_plane.sandbox.kubelets import Kubelets
from gpu_control_plane.sandbox.manifests import NFD_NAMESPACE
from gpu_control_plane.sandbox.processes import LOOPBACK, free_port
from tests.support.admission import CLAIMS, TEMPLATES
from tests.support.chart import Helm, one
from tests.support.commands import environment
from tests.support.forked import Forked
from tests.support.kubernetes import HAS_DRA
from tests.support.programs import FRUGAL_GO

PATIENCE = 90
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
_DRA_SCOPES = (
    (CLAIMS, "default"),
    (TEMPLATES, "default"),
    (RESOURCE_SLICES, ""),
    (DEVICE_CLASSES, ""),
)


async def until(probe, expected=True):
    """Poll until the probe gives what is expected. The deadline only ends a failed test."""
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while True:
        began = time.monotonic()
        try:
            value = probe()
            value = await value if asyncio.iscoroutine(value) else value
        except (KubeError, aiohttp.ClientError) as error:
            value = error
        if not isinstance(value, Exception) and (value if expected is True else value == expected):
            return value
        assert time.monotonic() < deadline, f"got {value!r}, expected {expected!r}"
        pause = min(pause * 1.3, 0.2)
        # A costly probe leaves most of the time to the work that it waits for.
        await asyncio.sleep(max(pause, min(3 * (time.monotonic() - began), 1)))


@contextlib.asynccontextmanager
async def running(work):
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@contextlib.contextmanager
def entered(manager):
    """An asynchronous context for a session's fixture, whose tests each have their own loop."""
    stack = contextlib.AsyncExitStack()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        try:
            yield runner.run(stack.enter_async_context(manager))
        finally:
            runner.run(stack.aclose())


@functools.cache
def _administrator(kubeconfig):
    connection = find_connection(kubeconfig)
    tls = connection.tls_context(b"\n".join(connection.credentials.pair))
    return connection.server.removeprefix("https://"), tls


def gained(pod):
    """The pod's tolerations, less those that Kubernetes gives to every pod."""
    tolerations = pod["spec"].get("tolerations", [])
    return [t for t in tolerations if not t.get("key", "").startswith("node.kubernetes.io/")]


class Service:
    """A gpuctl process that serves /readyz and /metrics."""

    def __init__(self, args, folder, program=None):
        self.address = f"{LOOPBACK}:{free_port()}"
        flag = "--listen" if args[0] == "webhook" else "--metrics-address"
        scheme = "https" if args[0] == "webhook" or "--secure-metrics" in args else "http"
        self.url = f"{scheme}://{self.address}"
        self._log = folder / f"{uuid.uuid4()}.log"
        args = [*map(str, args), flag, self.address]
        with self._log.open("w") as log:
            if program:
                self.process = subprocess.Popen([*program, *args], env=environment(), stderr=log)
            else:
                self.process = Forked(args, environment(), stderr=self._log)

    def log(self):
        return self._log.read_text()

    async def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with (
            aiohttp.ClientSession() as session,
            session.get(self.url + path, ssl=False, headers=headers) as response,
        ):
            return response.status, await response.text()

    async def ready(self):
        await until(lambda: self.get("/readyz"), (200, "ok\n"))
        return self

    async def metrics(self, prefix=""):
        lines = (await self.get("/metrics"))[1].splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples if name.startswith(prefix)}

    async def plans(self):
        return sum((await self.metrics('controller_reconcile_total{name="nodes"')).values())

    async def plan_again(self, times):
        """Wait for this many more plans, which resyncs bring about."""
        target = await self.plans() + times

        async def reached():
            return await self.plans() >= target

        await until(reached)

    async def exit_status(self):
        await until(lambda: self.process.poll() is not None)
        return self.process.poll()

    async def stop(self):
        self.process.terminate()
        assert await self.exit_status() == 0


class Cluster:
    def __init__(self, plane, client, folder):
        self.plane = plane
        self.client = client
        self.accounts = Accounts(plane, client)
        self.fleet = Fleet(client, self.accounts)
        self.helm = Helm(plane.binaries, folder, plane.kubeconfig)
        self.folder = folder
        self.program = None
        """Set it to start services with another command than gpuctl."""
        self._services = []

    def file(self, content):
        path = self.folder / f"{uuid.uuid4()}.json"
        path.write_text(json.dumps(content))
        return path

    def start(self, *args, settings=None, kubeconfig=None):
        config = self.file({"inventory": {"resyncPeriod": "1s"}} | (settings or {}))
        return self._launch([*args, "--config", config], kubeconfig)

    def token(self, component, node=None):
        spec = (
            {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}} if node else {}
        )
        path = SERVICE_ACCOUNTS.path(NAMESPACE, f"gpu-control-plane-{component}", "token")
        return self._post(path, {"spec": spec})["status"]["token"]

    def _post(self, path, body):
        """As the administrator, for callers that cannot await. `until` retries no refusal of it."""
        server, tls = _administrator(self.plane.kubeconfig)
        with contextlib.closing(HTTPSConnection(server, timeout=PATIENCE, context=tls)) as https:
            https.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            with https.getresponse() as response:
                assert response.status == HTTPStatus.CREATED, response.read()
                return json.load(response)

    def kubeconfig_of(self, component, node=None):
        config = yaml.load(self.plane.kubeconfig.read_text(), yaml.CSafeLoader)
        config["users"][0]["user"] = {"token": self.token(component, node)}
        return config

    def _launch(self, args, kubeconfig):
        """It runs under the chart's account for that command, also through a proxy."""
        config = self.kubeconfig_of(args[0], node="n" if args[0] == "agent" else None)
        if kubeconfig:
            config["clusters"][0]["cluster"] = kubeconfig["clusters"][0]["cluster"]
        args = [*args, "--kubeconfig", self.file(config)]
        self._services.append(Service(args, self.folder, self.program))
        return self._services[-1]

    async def controller(self, *flags, **options):
        return await self.start("controller", *flags, **options).ready()

    def agent(self, node, *flags, kubeconfig=None):
        args = ["agent", "--node=n", f"--host-root={node.root}", "--interval=200ms", *flags]
        return self._launch(args, kubeconfig)

    async def webhook(self, *flags, settings=None, **options):
        """Start one, and have the API server call it."""
        service = self.start("webhook", *flags, settings=settings, **options)
        await self.client.create(
            WEBHOOK_CONFIGURATIONS, self.webhook_configuration(service, settings)
        )
        await service.ready()
        await until(self.admits_with_toleration)
        return service

    def webhook_configuration(self, service, settings=None):
        url = "https://webhook.invalid"  # The same for every service, so that one render serves.
        rendered = one(self.helm.render(settings, webhookURL=url), WEBHOOK_CONFIGURATIONS.kind)
        return json.loads(json.dumps(rendered).replace(url, service.url))

    def kubelets(self):
        """In this context, the fleet's simulated kubelets run pods and hand out cards."""
        manager = Manager(self.client, "simulated-kubelet", NAMESPACE)
        Kubelets(manager, self.fleet)
        return running(manager.run())

    async def publish(self, feature):
        await publish(self.client, feature)

    async def admits_with_toleration(self):
        pod = manifests.pod("probe", {"nvidia.com/gpu": "1"})
        return bool(gained(self._post(PODS.path("default") + "?dryRun=All", pod)))

    async def with_inventory(self, *machines, **options):
        await self.fleet.add_all(machines)
        controller = await self.controller(**options)
        for host in machines:
            if host.cards:
                await self.until_condition(host.name, "InventoryComplete", "SourcesAgree")
        return controller

    async def devices(self, node):
        """By slot."""
        listed = await self.client.list(DEVICES)
        named = ((*split_device_name(device.metadata.name), device) for device in listed)
        return {slot: device for owner, slot, device in named if owner == node}

    async def until_slots(self, node, slots):
        async def finished():
            devices = await self.devices(node)
            return sorted(devices) if all(d.status.state for d in devices.values()) else None

        await until(finished, list(slots))
        return await self.devices(node)

    async def until_device(self, name, holds):
        async def probe():
            device = await self.client.get(DEVICES, name)
            return device if holds(device) else None

        return await until(probe)

    async def until_state(self, name, state):
        return await self.until_device(name, lambda device: device.status.state == state)

    async def status(self, node):
        return (await self.client.get(NODE_STATES, node)).status

    async def until_condition(self, node, type_, reason):
        async def current():
            condition = find((await self.status(node)).conditions, type_)
            return condition and condition.reason

        await until(current, reason)
        return find((await self.status(node)).conditions, type_)

    async def until_pool(self, name, reason, capacity=None):
        async def current():
            status = (await self.client.get(POOLS, name)).status
            ready = find(status.conditions, "Ready")
            return ready and (ready.reason, capacity and status.capacity)

        await until(current, (reason, capacity))
        return (await self.client.get(POOLS, name)).status

    async def taints(self, node):
        return [str(taint) for taint in (await self.client.get(NODES, node)).spec.taints]

    async def run(self, manifest, namespace="default"):
        return await self.client.create(PODS.untyped(), manifest, namespace)

    async def pod(self, name):
        return await self.client.get(PODS.untyped(), name, "default")

    async def until_placed(self, name):
        """Return the node that the real scheduler chose."""

        async def node():
            return (await self.pod(name))["spec"].get("nodeName")

        return await until(node)

    async def until_unschedulable(self, name):
        """Return the real scheduler's reason."""

        async def message():
            conditions = (await self.pod(name))["status"].get("conditions", ())
            return next(
                (c["message"] for c in conditions if c.get("reason") == "Unschedulable"), None
            )

        return await until(message)

    async def decide(self, name, labels=None, **spec):
        await self.client.patch(DEVICES, name, {"metadata": {"labels": labels or {}}, "spec": spec})

    async def events(self, name, reason):
        query = Query(fields=f"involvedObject.name={name},reason={reason}")
        return await self.client.list(EVENTS, query)

    async def writes(self):
        """Every write of the kinds that we write, as the API server counts: no-ops too."""
        kinds = "gpu[a-z]+|events|nodes|pods"
        pattern = rf'^apiserver_request_total.*resource="(?:{kinds})".*verb="(\w+)".* (\d+)$'
        counts = re.findall(pattern, await self.client.get_text("/metrics"), re.MULTILINE)
        return sum(int(n) for verb, n in counts if verb not in ("GET", "LIST", "WATCH"))

    async def writes_once_quiet(self, controller, plans):
        """Wait until that many plans go by without a write."""

        async def quiet():
            before = await self.writes()
            await controller.plan_again(plans)
            # In a list, because a restarted API server may have counted none.
            return [before] if await self.writes() == before else None

        return (await until(quiet))[0]

    def kill_services(self):
        for service in self._services:
            service.process.kill()
            service.process.wait()
            print(service.log())

    async def reset(self):
        scopes = [
            (POOLS, ""),
            (DEVICES, ""),
            (NODE_STATES, ""),
            (BACKUPS, ""),
            (HISTORIES, ""),
            (NODE_FEATURES, NAMESPACE),
            (NODE_FEATURES, NFD_NAMESPACE),
            (NODES, ""),
            (DAEMON_SETS, "default"),
            (manifests.REPLICA_SETS, "default"),
            (DAEMON_SETS, NAMESPACE),
            (DEPLOYMENTS, NAMESPACE),
            (PODS, NAMESPACE),
            (PODS, "default"),
            *(_DRA_SCOPES if HAS_DRA else ()),
            (WEBHOOK_CONFIGURATIONS, ""),
            (SECRETS, NAMESPACE),
            (LEASES, NAMESPACE),
            (EVENTS, "default"),
        ]
        for resource, namespace in scopes:
            if await self.client.list(resource.untyped(), Query(namespace)):
                await self.client.delete(resource, "", namespace, at_once=True)

    async def as_user(self, role):
        """The kubeconfig of a new user: tests share the cluster, and no grant may reach another."""
        user = str(uuid.uuid4())

        def rights():
            return set(self.kubectl("auth", "can-i", "--list", f"--as={user}").splitlines())

        everyones = rights()
        self.kubectl("create", "clusterrolebinding", user, "--clusterrole", role, "--user", user)
        await until(lambda: rights() != everyones)
        config = yaml.safe_load(self.plane.kubeconfig.read_text())
        config["users"][0]["user"]["as"] = user
        return self.file(config)

    def kubectl(self, *args):
        argv = [self.plane.binaries / "kubectl", "--kubeconfig", self.plane.kubeconfig, *args]
        env = {"HOME": str(self.folder), **FRUGAL_GO}
        return subprocess.check_output(argv, env=env, stderr=subprocess.STDOUT, text=True)
