"""One control plane serves every test here. Each test leaves it empty."""

import asyncio
import contextlib

import pytest

from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.sandbox.binaries import find_binaries
from gpu_control_plane.sandbox.cluster import control_plane, prepare
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def binaries():
    return asyncio.run(find_binaries())


@pytest.fixture(scope="session")
def plane(binaries):
    stack = contextlib.AsyncExitStack()

    async def start():
        plane = await stack.enter_async_context(control_plane(binaries))
        async with plane.client() as client:
            await prepare(plane, client)
        return plane

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        try:
            yield runner.run(start())
        finally:
            runner.run(stack.aclose())


@contextlib.asynccontextmanager
async def _cluster(plane, folder):
    async with plane.client() as client:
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
async def bare_cluster(binaries, tmp_path):
    """An API server of the test's own, with nothing installed."""
    async with control_plane(binaries) as plane, _cluster(plane, tmp_path) as cluster:
        yield cluster


@pytest.fixture
async def proxy(plane):
    async with Proxy(find_connection(plane.kubeconfig)) as proxy:
        yield proxy
