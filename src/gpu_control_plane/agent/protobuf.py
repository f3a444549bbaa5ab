"""Protobuf's wire format. Kubelet's few messages are not worth its runtime on every node."""

from collections.abc import Iterator

_VARINT, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """Each field is its number, then a whole number, a string or a nested message."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_encoded(number << 3 | _VARINT), _encoded(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_encoded(number << 3 | _BYTES), _encoded(len(data)), data]
    return b"".join(parts)


def nested(data: bytes, number: int) -> list[bytes]:
    return [value for value in _values(data, number) if isinstance(value, bytes)]


def texts(data: bytes, number: int) -> list[str]:
    return [value.decode() for value in nested(data, number)]


def text(data: bytes, number: int) -> str:
    return next(iter(texts(data, number)), "")


def integer(data: bytes, number: int) -> int:
    return next((value for value in _values(data, number) if isinstance(value, int)), 0)


def _values(data: bytes, number: int) -> Iterator[bytes | int]:
    """Raises ValueError for what is no message."""
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        value: bytes | int
        if tag & 7 == _VARINT:
            value, position = _varint(data, position)
        elif tag & 7 == _BYTES:
            size, start = _varint(data, position)
            value, position = data[start : start + size], start + size
        elif tag & 7 in _FIXED_SIZES:
            position += _FIXED_SIZES[tag & 7]
            continue
        else:
            raise ValueError(f"unknown wire type {tag & 7}")
        if position > len(data):
            raise ValueError("cut short")
        if tag >> 3 == number:
            yield value


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("cut short")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
