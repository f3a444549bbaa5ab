"""A list that is read in parts is the list that was sent."""

import json

import msgspec
import pytest

from gpu_control_plane.kube.lists import in_parts

ITEMS = [
    {
        "apiVersion": "v1",
        "items": [{"apiVersion": "v1", "items": []}] * (n % 3),
        "text": '},{"apiVersion":' * (n % 2),
        "n": n,
    }
    for n in range(40)
]
METADATA = {"metadata": {"resourceVersion": "7"}}


async def read(text, chunk):
    async def chunks():
        for start in range(0, len(text), chunk):
            yield text[start : start + chunk]

    return [part async for part in in_parts(chunks(), size=100)]


@pytest.mark.parametrize("chunk", [1, 7, 333])
@pytest.mark.parametrize("whole", [{"items": ITEMS} | METADATA, METADATA | {"items": ITEMS}])
@pytest.mark.parametrize("is_compact", [True, False])
async def test_every_item_arrives_once(chunk, whole, is_compact):
    parts = await read(
        msgspec.json.encode(whole) if is_compact else json.dumps(whole).encode(), chunk
    )
    assert [msgspec.json.decode(item) for part in parts for item in part.items] == ITEMS
    assert parts[-1].metadata.resource_version == "7"
    assert (len(parts) > 5) == is_compact


async def test_a_built_in_kinds_items_have_no_api_version():
    items = [
        {"metadata": {"name": str(n)}, "spec": [{"metadata": {"name": ""}}] * 2} for n in range(40)
    ]
    parts = await read(msgspec.json.encode(METADATA | {"items": items}), 7)
    assert [msgspec.json.decode(item) for part in parts for item in part.items] == items
    assert len(parts) > 5


async def test_a_list_that_is_cut_short_is_an_error():
    with pytest.raises(msgspec.DecodeError):
        await read(msgspec.json.encode(METADATA | {"items": ITEMS})[:-2], 7)
