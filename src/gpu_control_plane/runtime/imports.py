"""Two of our libraries load, as they are imported, what our long-running processes never use."""

import importlib
import os
import sys


def import_sparingly() -> None:
    """Call this before anything else imports them."""
    # structlog takes these if they are installed. None makes their import fail.
    hidden = [name for name in ("rich", "greenlet") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    importlib.import_module("structlog")
    for name in hidden:
        del sys.modules[name]

    # aiohttp parses every public authority for its default TLS context. Our client brings its own.
    bundle = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("aiohttp")
    if bundle is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = bundle
