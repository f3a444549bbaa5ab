"""The only code that loads NVIDIA's libraries. Each module runs as a process of its own.

A driver can hang or crash its caller, and never unloads. These import almost nothing, to stay
small, and speak one JSON value a line.
"""

import sys
from types import SimpleNamespace

# nvidia-ml-py imports this and never calls it. With subprocess, shutil and tempfile, which it
# brings along, it would be a tenth of a child's memory.
sys.modules["ctypes.util"] = SimpleNamespace(find_library=lambda _: None)  # type: ignore[assignment]
