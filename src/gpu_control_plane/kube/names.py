"""Kubernetes' rules for names and labels, and how to fit longer text into them."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

MAX_LABEL = 63
MAX_NAME = 253

COMPONENT_LABEL = "app.kubernetes.io/component"

DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_SUBDOMAIN = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
_SEGMENT = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"^({DNS_SUBDOMAIN}/)?{_SEGMENT}$"
LABEL_VALUE = rf"^({_SEGMENT})?$"
QUALIFIED_NAME = rf"^{DNS_SUBDOMAIN}/{_SEGMENT}$"

_FORBIDDEN = re.compile(r"[^-A-Za-z0-9_. ]")
_HASH_LENGTH = 10


@lru_cache(maxsize=256)
def label_value(text: str) -> str:
    """Make any text a valid label value. A valid one is returned as it is.

    Spaces become dashes and other characters are dropped. Text that is too long is cut, and ends
    in a hash of the whole so that two long names stay apart.
    """
    value = "-".join(_FORBIDDEN.sub("", text).split()).strip("-_.")
    if len(value) <= MAX_LABEL:
        return value
    digest = hashlib.sha256(value.encode()).hexdigest()[:_HASH_LENGTH]
    return f"{value[: MAX_LABEL - _HASH_LENGTH - 1].rstrip('-_.')}-{digest}"


def some(names: Sequence[str], most: int = 3) -> str:
    """Names for a message, which stays short however many there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def printable(text: str) -> str:
    """Text from a cluster or a file, with the characters that would steer a display spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
