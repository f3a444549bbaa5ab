"""The real programs, and a node's files with the stub driver."""

import asyncio
import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gpu_control_plane.sandbox.binaries import fetch_kubernetes, fetch_once, find_binaries
from tests.support.chart import HELM_3, Helm
from tests.support.kubernetes import CHOSEN
from tests.support.node import NodeFiles, build_stub
from tests.support.programs import frugal
from tests.support.prometheus import PROMETHEUS
from tests.support.smi import build_smi

_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("repeatable", max_examples=150, derandomize=True, **_UNTIMED)
settings.register_profile("soak", max_examples=8000, print_blob=True, **_UNTIMED)
settings.load_profile("repeatable")


def pytest_configure():
    if CHOSEN:  # Through the environment, it also reaches the sandboxes that tests start.
        os.environ["KUBEBUILDER_ASSETS"] = str(asyncio.run(fetch_kubernetes(CHOSEN)))


def pytest_collection_finish():
    gc.freeze()  # Modules and collected tests stay to the end, so no collection need visit them.


@pytest.fixture(scope="session")
def binaries():
    return asyncio.run(find_binaries())


@pytest.fixture(scope="session")
def frugal_binaries(binaries, tmp_path_factory):
    return frugal(binaries, tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="session")
def helm(binaries, tmp_path_factory):
    return Helm(binaries, tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="session")
def helm3(tmp_path_factory):
    folder = asyncio.run(fetch_once(*HELM_3))
    return Helm(folder, tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="session")
def prometheus():
    return asyncio.run(fetch_once(*PROMETHEUS))


@pytest.fixture(scope="session")
def stub(tmp_path_factory):
    return build_stub(tmp_path_factory.mktemp("stub") / "driver.so")


@pytest.fixture(scope="session")
def smi(tmp_path_factory):
    return build_smi(tmp_path_factory.mktemp("smi") / "nvidia-smi")


@pytest.fixture
def node(stub, monkeypatch):
    # Short, because the path of kubelet's socket must fit into 108 bytes. An agent may still
    # write there while it is removed.
    with tempfile.TemporaryDirectory(prefix="n", ignore_cleanup_errors=True) as folder:
        files = NodeFiles(Path(folder), stub)
        monkeypatch.setenv("STUB_DRIVER", str(files.stub_folder))
        yield files
