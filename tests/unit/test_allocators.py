"""Cards that KubeVirt, HAMi or Volcano hand out."""

import msgspec
import pytest

from gpu_control_plane.api.device import Fault
from gpu_control_plane.api.settings import Isolation, Settings
from gpu_control_plane.diagnosis.chain import explain_node
from gpu_control_plane.diagnosis.findings import failed, first_broken
from gpu_control_plane.diagnosis.pod_chain import explain_pod
from gpu_control_plane.diagnosis.pods import ExplainedPod
from gpu_control_plane.inventory.draft import with_status
from gpu_control_plane.pods.mutation import mutate_gpu_pod
from gpu_control_plane.pods.requests import PodRequests, asks_for_gpu
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.admission import BOTH, pod_with
from tests.support.resource_names import FOR_CONTAINERS, FOR_NO_GPU, FOR_VIRTUAL_MACHINES
from tests.support.world import World, rows

HOST = machine("n", T4, T4)
GPU, MODEL = "nvidia.com/gpu", "nvidia.com/TU104GL_TESLA_T4"
HAMI = {"hami.io/node-nvidia-register": "x" * 1000}


def spec_of(*names):
    return msgspec.convert(pod_with("p", dict.fromkeys(names, "1"))["spec"], PodRequests)


@pytest.mark.parametrize("name", [*FOR_CONTAINERS, *FOR_VIRTUAL_MACHINES, *FOR_NO_GPU])
def test_which_names_make_a_gpu_pod(name):
    assert asks_for_gpu(spec_of(name), Isolation()) == (name not in FOR_NO_GPU)


@pytest.mark.parametrize(
    ("names", "extra", "gains"),
    [
        ([MODEL, "devices.kubevirt.io/kvm"], (), False),
        ([MODEL], (MODEL,), True),
        ([MODEL, GPU], (), True),
        (["volcano.sh/vgpu-number"], (), True),
    ],
)
def test_a_virtual_machine_gets_no_runtime_class(names, extra, gains):
    settings = Settings(runtime_class_name="nvidia", isolation=Isolation(extra_resources=extra))
    paths = [operation["path"] for operation in mutate_gpu_pod(spec_of(*names), settings)]
    assert paths == ["/spec/tolerations", *["/spec/runtimeClassName"] * gains]


def offering(amounts, *, on_vfio=0, annotations=None, **options):
    world = World(HOST, **options)
    world.annotations = dict(annotations or {})
    amounts = {name: str(amount) for name, amount in amounts.items()}
    world.node["status"] |= {"capacity": amounts, "allocatable": amounts}
    for card in rows(world.report, "gpu.device")[:on_vfio] if on_vfio else ():
        card["boundDriver"] = "vfio-pci"
    return world.settle()


def plugin(world):
    links, _ = explain_node(world.view(), [], world.settings, world.now)
    [link] = (link for link in links if link.check == "plugin")
    assert first_broken(links) in (None, link)
    return link


@pytest.mark.parametrize(
    ("amounts", "options", "reason", "words"),
    [
        ({GPU: 2}, {}, "", "NVIDIA's plugin offers nvidia.com/gpu=2."),
        ({GPU: 20}, {"annotations": HAMI}, "", "HAMi offers nvidia.com/gpu=20."),
        ({GPU: 0, "nvidia.com/vgpu": 20}, {}, "", "HAMi offers nvidia.com/vgpu=20."),
        ({"volcano.sh/vgpu-number": 20, "volcano.sh/vgpu-memory": "30k"}, {}, "", "Volcano offers"),
        ({"volcano.sh/gpu-memory": 30720}, {}, "", "Volcano offers"),
        ({"nvidia.com/GRID_T4-2Q": 16}, {}, "", "KubeVirt offers nvidia.com/GRID_T4-2Q=16."),
        ({MODEL: 2}, {"on_vfio": 2}, "", "KubeVirt offers"),
        ({MODEL: 1, GPU: 1}, {"on_vfio": 1}, "", "=1. NVIDIA's plugin offers"),
        (
            {"example.com/card": 2},
            {"settings": Settings(isolation=Isolation(extra_resources=("example.com/card",)))},
            "",
            "Another device plugin offers",
        ),
        ({GPU: 1}, {"on_vfio": 1}, "PassthroughNotOffered", "(n-gpu-0), none can be requested"),
        ({MODEL: 1}, {"on_vfio": 1}, "FewerAllocatable", "leaves 1 of the usable cards out"),
        ({"nvidia.com/GH100_H100_NVSWITCH": 4}, {"on_vfio": 2}, "NothingAllocatable", "KubeVirt"),
        ({GPU: 0}, {"annotations": HAMI}, "NothingAllocatable", "offers nothing"),
        ({"nvidia.com/hostdev": 8}, {}, "NothingAllocatable", "offers nothing"),
    ],
)
def test_explain_says_who_offers_the_cards(amounts, options, reason, words):
    link = plugin(offering(amounts, **options))
    assert (link.reason, link.result == "broken") == (reason, reason.endswith("Allocatable"))
    assert words in link.message


def links_of(world, *names, phase="Pending", **spec):
    manifest = pod_with("p", dict.fromkeys(names, "1"), tolerations=BOTH, **spec)
    pod = msgspec.convert(manifest | {"status": {"phase": phase}}, ExplainedPod)
    return explain_pod(pod, [world.view()], [], world.settings)


@pytest.mark.parametrize(
    ("offered", "others", "who"),
    [
        (GPU, ["gpumem", "gpumem-percentage", "gpucores", "priority"], "HAMi"),
        ("nvidia.com/vgpu", ["gpumem"], "HAMi"),
        ("volcano.sh/vgpu-number", [], "Volcano"),
        (MODEL, [], "KubeVirt"),
    ],
)
def test_a_pod_of_another_allocator_has_nothing_wrong(offered, others, who):
    world = offering({offered: 20}, annotations=HAMI)
    names = (offered, *(f"nvidia.com/{name}" for name in others))
    waiting = links_of(world, *names)
    assert failed(waiting) == []
    assert any(f"{who} offers {offered} on n." in link.message for link in waiting)
    assert failed(links_of(world, *names, nodeName="n", phase="Running")) == []
    faulted = world.fork()
    faulted.put(with_status(world.device(0), fault=Fault("1", "Xid79")))
    [doubt] = failed(links_of(faulted, *names, nodeName="n", phase="Running"))
    assert (doubt.result, doubt.reason) == ("unknown", "OtherAllocator")


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        ("nvidia.com/gpumen", "nvidia.com/gpumem"),
        ("nvidia.com/gpucore", "nvidia.com/gpucores"),
        ("nvidia.com/gpus", GPU),
        ("volcano.sh/vgpu-numbr", "volcano.sh/vgpu-number"),
        ("nvidia.com/TU104GL_Tesla_T4", MODEL),
    ],
)
def test_a_typo_is_still_a_typo(typo, meant):
    first = first_broken(links_of(offering({GPU: 20, MODEL: 1}, annotations=HAMI), GPU, typo))
    assert first.reason == "UnknownResource"
    assert f"Did you mean {meant}?" in first.message
