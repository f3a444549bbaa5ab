"""One JSON value, or several in a row as jq prints them."""

import json
import re
from collections import Counter
from typing import Any

from gpu_control_plane.documents.limits import MAX_DEPTH, BadDocument, too_deep

_NEXT_VALUE = re.compile(r"\S")


def parse_json(text: str) -> list[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_duplicates)
    documents, position = [], 0
    try:
        while start := _NEXT_VALUE.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            _check_depth(document)
            documents.append(document)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise BadDocument(f"invalid JSON: {error}") from error
    return documents


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return mapping


def _check_depth(document: Any) -> None:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise too_deep()
