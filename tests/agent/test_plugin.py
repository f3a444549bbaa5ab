"""The device plugin on the wire, called as kubelet calls it. `make e2e` has the real kubelet."""

import asyncio
import contextlib
import json
from pathlib import Path

import grpc
import pytest
from grpc_tools import protoc

from gpu_control_plane.agent.allocation.offers import Delivery, Offer
from gpu_control_plane.agent.allocation.offers_file import OffersFile
from gpu_control_plane.agent.allocation.plugin import CannotRegister, Plugin
from gpu_control_plane.agent.allocation.wait_for_pools import wait_for_pools
from gpu_control_plane.agent.host import Host
from gpu_control_plane.agent.kubelet import messages
from gpu_control_plane.agent.kubelet.client import KubeletUnreadable, read_pod_resources
from tests.support.cluster import running, until
from tests.support.wire import message, nested, text, texts

POOL = "gpu.deckhouse.io/a"
OFFERS = [Offer("GPU-1", POOL, 2, numa_node=1), Offer("GPU-2", POOL, 2, healthy=False)]


@pytest.fixture
async def folder(node):
    """Kubelet's, with its registration socket."""
    path = node.root / "var/lib/kubelet/device-plugins"
    path.mkdir(parents=True)

    async def register(request, context):
        (path / "registered").write_text(" ".join(text(request, n) for n in (1, 2, 3)))
        return b""

    handler = {"Register": grpc.unary_unary_rpc_method_handler(register)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("v1beta1.Registration", handler)]
    )
    server.add_insecure_port(f"unix:{path}/kubelet.sock")
    await server.start()
    yield path
    await server.stop(None)


@contextlib.asynccontextmanager
async def connected(folder, strategy="envvar", offers=OFFERS):
    plugin = Plugin(POOL, folder, strategy)
    plugin.offer(offers)
    await plugin.keep_registered()
    version, socket, resource = (folder / "registered").read_text().split()
    assert (version, resource) == ("v1beta1", POOL)
    async with grpc.aio.insecure_channel(f"unix:{folder}/{socket}") as channel:
        yield plugin, channel
    await plugin.stop()


async def allocate(channel, *device_ids):
    request = message((1, message(*((1, device_id) for device_id in device_ids))))
    [answer] = nested(await channel.unary_unary("/v1beta1.DevicePlugin/Allocate")(request), 1)
    envs = {text(entry, 1): text(entry, 2) for entry in nested(answer, 1)}
    return envs, [text(device, 1) for device in nested(answer, 5)]


async def test_it_lists_health_and_numa_nodes_and_each_change(folder):
    async with connected(folder) as (plugin, channel):
        stream = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        devices = nested(await stream.read(), 1)
        assert devices[0] == b"\n\x0bGPU-1::1of2\x12\x07Healthy\x1a\x04\n\x02\x08\x01"
        assert devices[3] == b"\n\x0bGPU-2::2of2\x12\x09Unhealthy"
        plugin.offer([])
        assert await stream.read() == b""


@pytest.mark.parametrize(
    ("strategy", "variable", "cdi"),
    [("envvar", "GPU-1", []), ("cdi", "void", ["nvidia.com/gpu=GPU-1"])],
)
async def test_it_hands_a_card_over_as_the_setting_says(folder, strategy, variable, cdi):
    async with connected(folder, strategy) as (_, channel):
        answer = await allocate(channel, "GPU-1::1of2", "GPU-1::2of2")
        assert answer == ({"NVIDIA_VISIBLE_DEVICES": variable}, cdi)


async def test_volume_mounts_and_device_specs(folder):
    control = ("/dev/nvidiactl", "/root/dev/nvidiactl")
    offers = [
        Offer(
            f"GPU-{n}",
            POOL,
            delivery=Delivery("volume-mounts", "", ((f"/dev/nvidia{n}",) * 2, control)),
        )
        for n in (1, 2)
    ]
    request = message((1, message((1, "GPU-2"), (1, "GPU-1"))))
    async with connected(folder, "auto", offers) as (_, channel):
        [answer] = nested(await channel.unary_unary("/v1beta1.DevicePlugin/Allocate")(request), 1)
    mounts = "/var/run/nvidia-container-devices"
    assert text(nested(answer, 1)[0], 2) == mounts
    assert [(text(m, 1), text(m, 2)) for m in nested(answer, 2)] == [
        (f"{mounts}/GPU-{n}", "/dev/null") for n in (1, 2)
    ]
    assert [tuple(text(d, n) for n in (1, 2, 3)) for d in nested(answer, 3)] == [
        ("/dev/nvidia1", "/dev/nvidia1", "rw"),
        ("/dev/nvidia2", "/dev/nvidia2", "rw"),
        (*control, "rw"),
    ]


@pytest.mark.parametrize("device_id", ["GPU-2::1of2", "GPU-1", "GPU-3"])
async def test_it_refuses_what_it_no_longer_offers(folder, device_id):
    async with connected(folder) as (_, channel):
        with pytest.raises(grpc.aio.AioRpcError, match="withdrawn"):
            await allocate(channel, device_id)


async def test_it_prefers_the_least_used_card(folder):
    request = message((1, message((1, "a::1of2"), (1, "b::1of2"), (1, "b::2of2"), (3, 1))))
    async with connected(folder) as (_, channel):
        answer = await channel.unary_unary("/v1beta1.DevicePlugin/GetPreferredAllocation")(request)
    assert texts(nested(answer, 1)[0], 1) == ["b::1of2"]


async def test_it_prefers_linked_cards_from_the_offers_that_it_recorded(folder, tmp_path):
    bridges = dict(zip("abcd", "dcba", strict=True))
    offers = tuple(Offer(card, POOL, links=((peer, 1220),)) for card, peer in bridges.items())
    OffersFile(tmp_path).save("boot", offers)
    request = message(
        (1, message(*((1, card) for card in "abcd"), (2, "c"), (3, 2))),
        (1, message(*((1, card) for card in "abd"), (3, 1))),
        (1, message((1, "withdrawn"), (3, 2))),
    )
    async with connected(folder, offers=OffersFile(tmp_path).load("boot")) as (_, channel):
        answer = await channel.unary_unary("/v1beta1.DevicePlugin/GetPreferredAllocation")(request)
    assert [texts(one, 1) for one in nested(answer, 1)] == [["c", "b"], ["b"], ["withdrawn"]]


def test_the_offers_that_the_last_release_recorded_have_no_links():
    offers = OffersFile(Path(__file__).parents[1] / "released/stored").load("simulated-boot")
    assert [offer.links for offer in offers] == [()] * 5


async def test_a_stopped_plugin_ends_kubelets_stream_and_hands_out_nothing(folder):
    async with connected(folder) as (plugin, channel):
        stream = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        await stream.read()
        await plugin.stop()
        for call in (stream.read, lambda: allocate(channel, "GPU-1::1of2")):
            with pytest.raises(grpc.aio.AioRpcError, match="UNAVAILABLE"):
                await call()


async def test_it_registers_again_once_kubelet_has_stopped_watching(folder):
    async def has_registered():
        await plugin.keep_registered()
        return (folder / "registered").exists()

    async with connected(folder) as (plugin, channel):
        stream = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        await stream.read()
        (folder / "registered").unlink()
        assert not await has_registered()
        stream.cancel()
        await until(has_registered)


async def test_without_its_folder_it_says_so(node):
    with pytest.raises(CannotRegister, match="cannot listen on"):
        await Plugin(POOL, node.root, "envvar").keep_registered()


async def test_without_kubelet_it_says_so(node):
    node.root.mkdir()
    plugin = Plugin(POOL, node.root, "envvar")
    with pytest.raises(CannotRegister, match=r"kubelet\.sock: UNAVAILABLE"):
        await plugin.keep_registered()
    await plugin.stop()


async def test_nvidias_plugin_waits_for_the_agent_the_pods_and_the_dra_driver(node, folder, capsys):
    log = []

    def logged(reason):
        log.append(capsys.readouterr().out)
        return reason in "".join(log)

    host = Host(node.root)
    await wait_for_pools(host, "ns", None)  # No pool was ever served, and kubelet is unreadable.
    OffersFile(node.root / "var/lib/gpu-control-plane").save("boot", tuple(OFFERS))
    node.allocations = [("train", POOL, "GPU-1::1of2"), ("theirs", "nvidia.com/gpu", "GPU-2")]
    async with contextlib.AsyncExitStack() as stack:
        async with connected(folder):
            waiting = await stack.enter_async_context(running(wait_for_pools(host, "ns", None)))
            await until(lambda: logged("the agent still serves"))
        await until(lambda: logged("kubelet does not say"))
        with node.kubelet():
            await until(lambda: logged("the pod ml/train holds"))
            driver = node.root / "var/lib/kubelet/plugins/gpu.nvidia.com/dra.sock"
            driver.parent.mkdir(parents=True)
            async with await asyncio.start_unix_server(lambda _, peer: peer.close(), driver):
                del node.allocations[0]
                await until(lambda: logged("DRA driver runs on the node"))
            driver.touch()  # A driver that is killed leaves its socket behind.
            await until(waiting.done)


@pytest.mark.parametrize("content", ["", "{", '{"version": 2}', '{"offers": [{"unit": 1}]}'])
def test_recorded_offers_last_for_one_boot_and_a_bad_record_is_none(tmp_path, content):
    OffersFile(tmp_path).save("boot", tuple(OFFERS))
    assert OffersFile(tmp_path).load("boot") == tuple(OFFERS)
    assert OffersFile(tmp_path).load("next") == ()
    (tmp_path / "offers.json").write_text(content)
    assert OffersFile(tmp_path).load("boot") == ()


async def test_init_containers_hold_cards_for_as_long_as_their_pod_is_there(node):
    def entry(uid, device_id):
        names = {"PodUID": uid, "ContainerName": "init", "ResourceName": POOL}
        return names | {"DeviceIDs": {"0": [device_id]}, "AllocResp": ""}

    uids = {
        "u1": "GPU-1",
        "u1 ": "GPU-0",
        "starting": "GPU-2",
        "completed": "GPU-3",
        "deleted": "GPU-4",
    }
    entries = [entry(uid.strip(), device_id) for uid, device_id in uids.items()]
    checkpoint = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    node.write(checkpoint, json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1}))
    for uid in ("u1", "starting", "completed"):
        node.write(f"var/lib/kubelet/pods/{uid}/etc-hosts", "")
    for folder in ("ml_train_u1", "ml_job_completed"):
        node.write(f"var/log/pods/{folder}/0.log", "")
    node.allocations = [("train", POOL, "GPU-0")]
    with node.kubelet():
        kubelet = await read_pod_resources(Host(node.root))
        assert [(a.device_id, a.holder.pod, a.holder.container) for a in kubelet.allocations] == [
            ("GPU-0", "train", "main"),
            ("GPU-1", "train", "init"),
            ("GPU-2", "starting", "init"),
        ]
        node.write(checkpoint, "{")
        with pytest.raises(KubeletUnreadable, match="checkpoint"):
            await read_pod_resources(Host(node.root))


@pytest.mark.parametrize("containers", [["main"], ["init", "main"]])
async def test_a_pod_that_has_ended_holds_nothing_though_an_older_kubelet_lists_it(
    node, containers
):
    entry = {"PodUID": "u", "ResourceName": POOL, "DeviceIDs": {"0": ["GPU-1"]}}
    entries = [entry | {"ContainerName": name} for name in containers]
    checkpoint = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    node.write(checkpoint, json.dumps({"Data": {"PodDeviceEntries": entries}}))
    node.write("var/lib/kubelet/pods/u/etc-hosts", "")
    node.write("var/log/pods/ml_job_u/0.log", "")
    with node.kubelet(message((1, message((1, "job"), (2, "ml"), (3, message((1, "main"))))))):
        assert (await read_pod_resources(Host(node.root))).allocations == ()


@pytest.mark.parametrize("answer", [b"\xff", b"\n\x05ab", b"\n\x04\n\x02\xff\xfe", b"<html>"])
async def test_an_answer_that_is_not_kubelets_is_an_error(node, answer):
    with node.kubelet(answer), pytest.raises(KubeletUnreadable, match="not an answer"):
        await read_pod_resources(Host(node.root))


def test_the_compiled_messages_are_current(tmp_path):
    folder, compiled = Path(messages.__file__).parent, tmp_path / "messages.binpb"
    assert protoc.main(["protoc", f"-I{folder}", f"-o{compiled}", "messages.proto"]) == 0
    assert compiled.read_bytes() == (folder / compiled.name).read_bytes(), "run `make generate`"


def test_a_node_that_first_serves_pools_now_has_its_route_judged(tmp_path):
    OffersFile(tmp_path).save("boot", tuple(OFFERS))
    restarted = OffersFile(tmp_path)
    assert (restarted.load("boot"), restarted.predates_routes) == (tuple(OFFERS), False)
