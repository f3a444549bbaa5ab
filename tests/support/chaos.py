"""Random changes to a fleet, while random faults strike its controller."""

import asyncio
import contextlib
import random
from dataclasses import replace
from itertools import count

from aiohttp import web

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.history import HISTORIES, history_name
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import H100, machine
from tests.support.cluster import until
from tests.support.etcd import undone_by_a_restore
from tests.support.gitops import Git, back_up, lose_our_objects, restore
from tests.support.proxy import is_watch
from tests.support.scene import ALONE, FOREIGN_TAINT, Scene

_WATCHED = [resource.plural for resource in (NODES, NODE_FEATURES, DEVICES, NODE_STATES, POOLS)]


class Chaos(Scene):
    """A seed fixes the changes and the faults, but not how they interleave with the controller."""

    def __init__(self, cluster, proxy, seed, *, kills):
        super().__init__(cluster, proxy)
        self._random, self._dice = random.Random(seed), random.Random(seed)
        self._faults = [self._refuse, self._lose_answers, self._lag, self._expire, self._truncate]
        self._faults += [self._restart] * kills
        self._names = (f"n{number}" for number in count())
        self._whole = {}
        self._decisions = {}
        self._git = Git(cluster)

    def start(self):
        return super().start(ALONE)

    async def begin(self, nodes):
        await self.cluster.fleet.add(machine("cpu"))
        await self.add_pools()
        for _ in range(nodes):
            await self._join()
        await self.start().ready()

    async def step(self):
        """Decide about a card, then make a few changes under one fault."""
        self.proxy.mend()
        host = self._any_host()
        card = self._random.choice(host.cards)
        labels = {"team": self._random.choice("xyz")}
        spec = {"approved": self._random.random() < 0.7, "cordoned": self._random.random() < 0.3}
        await self.decide(card, labels, **spec)
        self._decisions[card.uuid] = (labels, spec)

        changes = [self._change_cards] * 4 + [self._register_again, self._replace_node]
        fault = self._random.choice(self._faults)
        chosen = self._random.choices([*changes, self._delete_device, self._replace_pool], k=4)
        print(fault.__name__, [change.__name__ for change in chosen])
        fault()
        for change in chosen:
            await change(self._any_host())
            self._git.sync()
            await asyncio.sleep(self._random.random() / 5)

    async def restore_etcd(self):
        """A decision that the snapshot lacks must leave no trace."""
        self.proxy.mend()
        card = self._random.choice(self._any_host().cards)
        await self.settled()
        async with undone_by_a_restore(self.cluster):
            await self.decide(card, {"undone": "yes"})

    async def restore_a_backup(self):
        """Our objects are lost. Git is back first, then the controller or the backup."""
        self.proxy.mend()
        client = self.cluster.client
        await self.settled()
        backup = await back_up(client)
        self.kill()
        await lose_our_objects(client)
        self._git.sync()
        if is_first := self._random.random() < 0.5:
            self.start()
            await self.settled()
        await restore(client, backup, self._random)
        if not is_first:
            self.start()
        await self.settled()

    async def come_and_go(self, nodes, cards):
        """New nodes join with every card broken, and leave for good."""
        hosts = [machine(next(self._names), *[H100] * cards) for _ in range(nodes)]
        hosts = [replace(h, cards=tuple(replace(c, fault="Xid79") for c in h.cards)) for h in hosts]
        await self.cluster.fleet.add_all(hosts)
        for host in hosts:
            await self.cluster.until_condition(host.name, "ReadyForPooling", "NoHealthyDevice")
            await self.retire(host.name)
        for host in hosts:
            await self.cluster.until_slots(host.name, [])
        await self.forget_the_retired()

    async def forget_the_retired(self):
        """Delete what waits for the nodes and cards that left for good, as retention would."""
        client = self.cluster.client
        for state in await client.list(NODE_STATES):
            if state.status.node_gone_since and state.metadata.name not in self._whole:
                await client.delete(NODE_STATES, state.metadata.name)
        kept = {history_name(card.uuid) for host in self._whole.values() for card in host.cards}
        for history in await client.list(HISTORIES):
            if history.metadata.name not in kept:
                await client.delete(HISTORIES, history.metadata.name)

    async def end(self):
        """With every card back, it must be as a new install that is told the same decisions."""
        self.proxy.mend()
        cluster, fleet = self.cluster, self.cluster.fleet
        for host in self._whole.values():
            await fleet.change(host)
        await self._until_whole()
        await self.forget_the_retired()
        actual = await self.settled()

        self.kill()
        await cluster.reset()
        await fleet.add(machine("cpu"))
        await self.add_pools()
        for host in self._whole.values():
            await self._register(host)
        self._git.sync()
        self.start()
        for card in (card for host in self._whole.values() for card in host.cards):
            if card.uuid in self._decisions:
                labels, spec = self._decisions[card.uuid]
                await self.decide(card, labels, **spec)
        await self._until_whole()
        await self.ends_as(actual)

    async def _until_whole(self):
        async def counts():
            states = await self.cluster.client.list(NODE_STATES)
            return {
                state.metadata.name: len(state.status.known_devices)
                for state in states
                if not state.status.node_gone_since
            }

        await until(counts, {name: len(host.cards) for name, host in self._whole.items()})

    def _any_host(self):
        return self.cluster.fleet.machines[self._random.choice(sorted(self._whole))]

    async def _join(self):
        host = replace(
            machine(next(self._names), *[H100] * 4), serves_pools=True, runs_nvidias_plugin=False
        )
        self._whole[host.name] = host
        self._git.commit(f"{host.name}-gpu-1", {"from": "git"}, uuid=host.cards[1].uuid).sync()
        await self._register(host)

    async def _register(self, host):
        await self.cluster.fleet.add(host)

        async def taint():
            node = await self.cluster.client.get(NODES.untyped(), host.name)
            key, effect = FOREIGN_TAINT.split(":")
            taints = [*node["spec"].get("taints", ()), {"key": key, "effect": effect}]
            guard = {"resourceVersion": node["metadata"]["resourceVersion"]}
            patch = {"metadata": guard, "spec": {"taints": taints}}
            return await self.cluster.client.patch(NODES, host.name, patch)

        await until(taint)

    async def _change_cards(self, host):
        whole = self._whole[host.name]
        cards = self._random.sample(whole.cards, self._random.randint(2, 4))
        cards = [replace(card, fault=self._random.choice(["", "", "Xid79"])) for card in cards]
        cards.sort(key=lambda card: card.address)
        await self.cluster.fleet.change(replace(whole, cards=tuple(cards)))

    async def _register_again(self, host):
        await self.cluster.client.delete(NODES, host.name)
        await self._register(host)

    async def _replace_node(self, host):
        del self._whole[host.name]
        await self.retire(host.name)
        del self._git.manifests[name := f"{host.name}-gpu-1"]
        with contextlib.suppress(NotFound):
            await self.cluster.client.delete(DEVICES, name)
        await self._join()

    async def _delete_device(self, host):
        with contextlib.suppress(NotFound):
            await self.cluster.client.delete(
                DEVICES, f"{host.name}-gpu-{self._random.randrange(4)}"
            )

    async def _replace_pool(self, _):
        client = self.cluster.client
        await client.patch(POOLS, "first", {"spec": {"priority": -1}})
        await asyncio.sleep(self._random.random() / 2)
        await client.delete(POOLS, "first")
        await client.create(POOLS, manifests.pool("first", priority=1))

    def _refuse(self):
        def refuse(_):
            status = self._dice.choice([403, 409, 429, 500, 503, *[None] * 5])
            return status and web.Response(status=status, headers={"Retry-After": "1"})

        self.proxy.refuse = refuse

    def _lose_answers(self):
        async def hang_up(request):
            if self._dice.random() < 0.5:
                request.transport.abort()

        self.proxy.after = hang_up

    def _lag(self):
        plural = self._random.choice(_WATCHED)
        self.proxy.pace = lambda request: asyncio.sleep(0.5 * is_watch(request, plural))

    def _expire(self):
        self.proxy.refuse = lambda r: web.Response(status=410) if is_watch(r) else None
        self.proxy.cut()

    def _truncate(self):
        self.proxy.cut(b'{"type":"DELE')

    def _restart(self):
        self.kill()
        self.start()
