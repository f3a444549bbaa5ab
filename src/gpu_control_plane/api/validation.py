"""Checks a value against one of our schemas, and says how to mend everything that is wrong.

The hooks carry this module, so it imports only the standard library.
"""

import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

JSON = dict[str, Any]

_TYPES: dict[str, tuple[type, str]] = {
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
    "string": (str, "a string"),
    "boolean": (bool, "true or false, without quotes"),
    "integer": (int, "a whole number"),
}


def problems(value: Any, schema: JSON, path: str = "") -> Iterator[str]:
    """Yield one line for each fault. A field that is null counts as unset."""
    if not _fits(value, schema):
        yield f"{path or 'the document'}: {_shown(value)} is not allowed; {_allowed(value, schema)}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from problems(item, schema["items"], f"{path}[{index}]")
    elif "properties" in schema:
        yield from _field_problems(value, schema, f"{path}." if path else "")
    elif "additionalProperties" in schema:
        for key, item in value.items():
            yield from problems(key, schema.get("x-keys", {"type": "string"}), path)
            yield from problems(item, schema["additionalProperties"], f"{path}.{key}")


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def with_defaults(value: JSON, schema: JSON) -> JSON:
    """Fill in a valid value as the API server would, at every depth."""
    filled: JSON = without_nulls(value)
    for name, field in schema["properties"].items():
        if "default" in field:
            item = filled.get(name, field["default"])
            filled[name] = with_defaults(item, field) if "properties" in field else item
    return filled


def _field_problems(value: JSON, schema: JSON, prefix: str) -> Iterator[str]:
    fields = schema["properties"]
    for name in schema.get("required", ()):
        if value.get(name) is None:
            yield f"{prefix}{name}: is required"
    for name, item in value.items():
        if name not in fields:
            guess = "".join(
                f" (did you mean {m}?)" for m in difflib.get_close_matches(name, fields, 1)
            )
            yield f"{prefix}{name}: unknown field{guess}; allowed: {', '.join(fields)}"
        elif item is not None:
            yield from problems(item, fields[name], prefix + name)


def _fits(value: Any, schema: JSON) -> bool:
    if type(value) is not _TYPES[schema["type"]][0]:
        return False
    if isinstance(value, list) and "maxItems" in schema:
        return bool(len(value) <= schema["maxItems"])
    if "enum" in schema:
        return value in schema["enum"]
    if "minimum" in schema:
        return bool(schema["minimum"] <= value <= schema.get("maximum", value))
    return "pattern" not in schema or re.fullmatch(schema["pattern"], str(value)) is not None


def _allowed(value: Any, schema: JSON) -> str:
    if "enum" in schema:
        quoted = schema["type"] != "string" and isinstance(value, str)
        return f"allowed: {', '.join(map(str, schema['enum']))}{', without quotes' * quoted}"
    expected = schema.get("title") or _TYPES[schema["type"]][1]
    expected += f" of at most {schema['maxItems']}" if "maxItems" in schema else ""
    needs_quotes = schema["type"] == "string" and isinstance(value, int | float)
    return f"expected {expected}{', in quotes' if needs_quotes else ''}"


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."
