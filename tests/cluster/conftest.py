"""One control plane serves every test here. Each leaves only the chart's permissions in it."""

import contextlib
import json

import pytest

from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.sandbox.cluster import control_plane, prepare
from tests.support.cluster import Cluster, entered
from tests.support.kubernetes import CHOSEN
from tests.support.proxy import Proxy


@contextlib.asynccontextmanager
async def _installed(binaries, folder):
    async with control_plane(binaries) as plane:
        async with plane.client() as client:
            await prepare(plane, client, Settings(), webhook_url="")
            # Tests start processes in place of the chart's pods, under its service accounts.
            await Cluster(plane, client, folder).reset()
        yield plane


@pytest.fixture(scope="session")
def plane(frugal_binaries, tmp_path_factory):
    with entered(_installed(frugal_binaries, tmp_path_factory.mktemp("plane"))) as plane:
        yield plane


@contextlib.asynccontextmanager
async def _cluster(plane, folder):
    async with plane.client() as client:
        if CHOSEN:
            version = json.loads(await client.get_text("/version"))["gitVersion"]
            assert version.startswith(f"v{CHOSEN}.")
        cluster = Cluster(plane, client, folder)
        try:
            yield cluster
        finally:
            cluster.kill_services()


@pytest.fixture
async def cluster(plane, tmp_path):
    async with _cluster(plane, tmp_path) as cluster:
        yield cluster
        cluster.kill_services()
        await cluster.reset()


@pytest.fixture
async def bare_cluster(frugal_binaries, tmp_path):
    """An API server of the test's own, with nothing installed."""
    async with control_plane(frugal_binaries) as plane, _cluster(plane, tmp_path) as cluster:
        yield cluster


@pytest.fixture
async def proxy(plane):
    async with Proxy(find_connection(plane.kubeconfig)) as proxy:
        yield proxy
