"""From a path to documents, whatever editor or shell wrote the file."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from gpu_control_plane.documents.json_text import looks_like_json, parse_json
from gpu_control_plane.documents.limits import MAX_CONFIG_BYTES, MIB, BadDocument, OverLimit

STDIN = "-"


def display_name(path: str | Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_documents(
    path: str | Path, *, max_bytes: int = MAX_CONFIG_BYTES, typed: bool = True
) -> list[Any]:
    """Return the non-empty documents in a file, or in stdin for `-`.

    With `typed` off, unquoted YAML scalars stay text, so that `class: 0302` is not read as octal.
    """
    with contents(path, max_bytes) as data:
        return parse_documents(data, typed=typed)


@contextmanager
def contents(path: str | Path, max_bytes: int = MAX_CONFIG_BYTES) -> Iterator[bytearray]:
    """A BadDocument that is raised in this context gains the file's name."""
    try:
        with _open(path) as stream:
            yield _read(stream, max_bytes)
    except OSError as error:
        raise BadDocument(f"{display_name(path)}: {error.strerror or error}") from error
    except BadDocument as error:
        raise BadDocument(f"{display_name(path)}: {error}") from error


def parse_documents(data: bytes | bytearray, *, typed: bool = True) -> list[Any]:
    return [document for document in _parse(data, typed) if document is not None]


def _open(path: str | Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).open("rb")


def _read(stream: BinaryIO, max_bytes: int) -> bytearray:
    """A file is refused by its size, and a pipe as soon as it passes the limit."""
    data, size = bytearray(), os.fstat(stream.fileno()).st_size
    while max(size, len(data)) <= max_bytes:
        if not (chunk := stream.read(MIB)):
            return data
        data += chunk
    raise BadDocument(f"larger than the limit of {max_bytes // MIB} MiB")


def _parse(data: bytes | bytearray, typed: bool) -> list[Any]:
    try:
        return parse_json(data)
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        raise BadDocument(
            f"not {error.encoding} text ({error.reason}); save it as UTF-8"
        ) from error
    except json.JSONDecodeError as error:
        # json has decoded the bytes already. libyaml could not, for UTF-16 without a mark.
        text, json_error = error.doc, BadDocument(f"invalid JSON: {error}")
    except ValueError as error:  # such as a number of 5,000 digits
        raise BadDocument(f"invalid JSON: {error}") from error

    # An agent may never meet a YAML file.
    from gpu_control_plane.documents.yaml_text import parse_yaml

    try:
        return parse_yaml(text, typed=typed)
    except OverLimit:
        raise
    except BadDocument:
        if looks_like_json(text):  # YAML's flow style starts the same way.
            raise json_error from None
        raise
