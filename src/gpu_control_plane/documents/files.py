"""From a path to documents, whatever editor or shell wrote the file."""

import codecs
import json
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from gpu_control_plane.documents.json_text import parse_json
from gpu_control_plane.documents.limits import MAX_CONFIG_BYTES, MIB, BadDocument, OverLimit
from gpu_control_plane.documents.yaml_text import parse_yaml

STDIN = "-"


def display_name(path: str | Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_documents(
    path: str | Path, *, max_bytes: int = MAX_CONFIG_BYTES, typed: bool = True
) -> list[Any]:
    """Return the non-empty documents in a file, or in stdin for `-`.

    With `typed` off, unquoted YAML scalars stay text, so that `class: 0302` is not read as octal.
    """
    try:
        with _open(path) as stream:
            text = _read_text(stream, max_bytes)
        return [document for document in _parse(text, typed) if document is not None]
    except OSError as error:
        raise BadDocument(f"{display_name(path)}: {error.strerror or error}") from error
    except BadDocument as error:
        raise BadDocument(f"{display_name(path)}: {error}") from error


def _open(path: str | Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).open("rb")


def _read_text(stream: BinaryIO, max_bytes: int) -> str:
    too_large = OverLimit(f"larger than the limit of {max_bytes // MIB} MiB")
    if os.fstat(stream.fileno()).st_size > max_bytes:
        raise too_large

    chunk = stream.read(MIB)
    # Despite its home, this only looks for a byte-order mark or the zero bytes of UTF-16 and -32.
    encoding = json.detect_encoding(chunk)
    decoder = codecs.getincrementaldecoder(encoding)()
    parts, size = [], 0
    try:
        while chunk:
            if (size := size + len(chunk)) > max_bytes:
                raise too_large
            parts.append(decoder.decode(chunk))
            if "\0" in parts[-1]:
                raise BadDocument("binary data, not YAML or JSON")
            chunk = stream.read(MIB)
        parts.append(decoder.decode(b"", final=True))
    except UnicodeDecodeError as error:
        raise BadDocument(f"not {encoding} text ({error.reason}); save it as UTF-8") from error
    # Files joined by `cat` have a byte-order mark at each seam.
    return "".join(parts).replace("\ufeff", "")


def _parse(text: str, typed: bool) -> list[Any]:
    if not text.lstrip().startswith(("{", "[")):
        return parse_yaml(text, typed=typed)
    try:
        return parse_json(text)
    except OverLimit:
        raise
    except BadDocument as json_error:
        # YAML's flow style starts the same way.
        try:
            return parse_yaml(text, typed=typed)
        except OverLimit:
            raise
        except BadDocument:
            raise json_error from None
