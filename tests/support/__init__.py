import os

# Our children exec at once. grpcio's handlers for a fork would only delay them, and complain.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
