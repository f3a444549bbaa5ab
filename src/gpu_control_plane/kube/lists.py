"""The answer to a list, read in parts so that a large one never sits in memory."""

import contextlib
import re
from collections.abc import AsyncIterable, AsyncIterator

import msgspec

from gpu_control_plane.kube.objects import Value

_PART_BYTES = 2**18
_FIRST_ITEM = re.compile(rb'"items":\[(\{[^:]*:[^:]*:)')


class ListMeta(Value):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(Value):
    metadata: ListMeta
    items: list[msgspec.Raw] | None


class _Part(Value):
    items: list[msgspec.Raw]


async def in_parts(chunks: AsyncIterable[bytes], size: int = _PART_BYTES) -> AsyncIterator[Page]:
    """Only the last part has the list's metadata. A list that cannot be cut is one part."""
    text, enough = bytearray(), size
    async for chunk in chunks:
        text += chunk
        if len(text) >= enough:
            if items := _take_whole_items(text):
                yield Page(ListMeta(), items)
            enough = 2 * len(text) + size
    yield msgspec.json.decode(bytes(text), type=Page)


def _take_whole_items(text: bytearray) -> list[msgspec.Raw]:
    if (first := _FIRST_ITEM.search(text)) is None:
        return []
    # All items begin alike, up to their second key. If that text occurs inside an item, then what
    # comes before it is not a valid list.
    start, between_items, end = first.start(1), b"}," + first[1], len(text)
    while (end := text.rfind(between_items, start, end)) > 0:
        with contextlib.suppress(msgspec.DecodeError):
            items = msgspec.json.decode(bytes(text[: end + 1]) + b"]}", type=_Part).items
            del text[start : end + 2]
            return items
    return []
