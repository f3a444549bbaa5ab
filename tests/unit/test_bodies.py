"""A write's body is its object's manifest, whichever way it is encoded."""

import msgspec
import pytest
from msgspec.structs import replace

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.hardware import MIG, Hardware
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.inventory.draft import with_status
from gpu_control_plane.kube.appliers import Applier
from gpu_control_plane.kube.objects import as_json
from gpu_control_plane.sandbox.machines import H100, machine
from tests.support.world import World

WORLD = World(machine("n", H100)).settle()


@pytest.mark.parametrize(
    ("resource", "obj", "is_its_own_text"),
    [
        (DEVICES, WORLD.device(0), True),
        (NODE_STATES, WORLD.state, True),
        (DEVICES, replace(WORLD.device(0), appliers=(Applier("git"),)), False),
        (DEVICES, with_status(WORLD.device(0), hardware=Hardware(mig=MIG())), False),
    ],
)
def test_both_ways_give_the_same(resource, obj, is_its_own_text):
    body = resource.body(obj)
    assert as_json(body) == resource.manifest(obj)
    assert isinstance(body, msgspec.Raw) == is_its_own_text
