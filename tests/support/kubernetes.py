"""The release of Kubernetes that the tests run on. `make test-oldest` chooses another."""

import os

import pytest

from gpu_control_plane.sandbox.binaries import KUBERNETES

CHOSEN = os.environ.get("TEST_KUBERNETES")
RELEASE = CHOSEN or KUBERNETES
HAS_DRA = [*map(int, RELEASE.split("."))] >= [1, 34]

needs_dra = pytest.mark.skipif(not HAS_DRA, reason="resource.k8s.io/v1 needs Kubernetes 1.34")
