"""A node's files with the stub driver, for the agent's tests."""

import tempfile
from pathlib import Path

import pytest

from tests.support.node import NodeFiles, build_stub


@pytest.fixture(scope="session")
def stub(tmp_path_factory):
    return build_stub(tmp_path_factory.mktemp("stub") / "driver.so")


@pytest.fixture
def node(stub, monkeypatch):
    # Short, because the path of kubelet's socket must fit into 108 bytes.
    with tempfile.TemporaryDirectory(prefix="n") as folder:
        files = NodeFiles(Path(folder), stub)
        monkeypatch.setenv("STUB_DRIVER", str(files.stub_folder))
        yield files
