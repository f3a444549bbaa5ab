"""The node agent: what each card is, whether it is well, who holds it, and who may get it."""

import os

# Our children exec at once. gRPC's handlers for a fork would only delay them, and complain.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
