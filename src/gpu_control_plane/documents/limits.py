"""What a file may cost us. docs/commands.md states these figures."""

from gpu_control_plane.errors import Error

MIB = 2**20

# The Nodes and NodeFeatures of 5,000 nodes come to about 700 MiB.
MAX_DUMP_BYTES = 4096 * MIB
MAX_CONFIG_BYTES = 16 * MIB
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000


class BadDocument(Error):
    """The text is not YAML or JSON, or is past a limit."""


class OverLimit(BadDocument):
    """No other parser should be tried on this text."""


def too_deep() -> OverLimit:
    return OverLimit(f"nested deeper than the limit of {MAX_DEPTH} levels")
