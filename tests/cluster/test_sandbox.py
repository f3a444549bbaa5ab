"""`gpuctl sandbox` and `gpuctl demo`, from the outside."""

import asyncio
import contextlib
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gpu_control_plane.errors import Error
from gpu_control_plane.sandbox import processes
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.cluster import until
from tests.support.commands import GPUCTL, environment, gpuctl
from tests.support.world import with_card

CHECKOUT = Path(__file__).parents[2]


def processes_in(folder):
    """Every process of a sandbox works in its temporary folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(process)
    return found


def listening_addresses(processes):
    sockets = set()
    for descriptor in (fd for process in processes for fd in (process / "fd").iterdir()):
        with contextlib.suppress(OSError):
            sockets.add(str(descriptor.readlink()))
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    entries = [
        line.split() for t in tables if t.exists() for line in t.read_text().splitlines()[1:]
    ]
    return {e[1].split(":")[0] for e in entries if e[3] == "0A" and f"socket:[{e[9]}]" in sockets}


@pytest.fixture
def env(binaries, tmp_path):
    """A user whose own kubeconfig would make any reader fail."""
    for name in ("tmp", "home/.kube"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "home/.kube/config").write_text("{")
    return {
        "KUBEBUILDER_ASSETS": str(binaries),
        "TMPDIR": str(tmp_path / "tmp"),
        "HOME": str(tmp_path / "home"),
        "KUBECONFIG": str(tmp_path / "home/.kube/config"),
    }


@pytest.mark.long
def test_the_demo_runs_from_a_wheel_outside_the_checkout(env, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")

    from_the_wheel = environment(PYTHONPATH=str(tmp_path / "site"), **env)
    output = subprocess.check_output([*GPUCTL, "demo"], env=from_the_wheel, cwd=tmp_path, text=True)
    fleet, pods, loss, comeback, empty, pooled, repair = output.split("\n== ")[1:]
    assert "simulated" in fleet
    assert "DriverMissing on sim-nodriver-1" in fleet
    assert re.search("^web .* sim-cpu-", pods, re.MULTILINE)
    assert re.search("^train .* sim-.*nvidia.com/gpu=present:NoSchedule", pods, re.MULTILINE)
    assert "GPUDeviceRemoved" in loss
    assert "$ gpuctl nodes --node sim-h100-1\n" in loss
    for part in (loss, comeback, pooled, repair):
        assert "$ gpuctl devices --node sim-h100-1\n" in part
    assert not re.search("^sim-h100-1-gpu-2 ", loss, re.MULTILINE)
    assert re.search("^sim-h100-1-gpu-2 .* Cordoned", comeback, re.MULTILINE)
    assert "8 cards match on nodes that do not serve pools" in empty
    assert re.search("^training .* 7 +2 +5 +Ready", pooled, re.MULTILINE)
    assert re.findall(r"is at (\w+)", repair) == ["Draining", "Resetting", "Verifying"]
    assert "Faulted" not in repair
    assert repair.count("default/fine-tune") == 2

    assert processes_in(tmp_path) == list((tmp_path / "tmp").iterdir()) == []
    assert [p.name for p in (tmp_path / "home").rglob("*")] == [".kube", "config"]
    assert Path(env["KUBECONFIG"]).read_text() == "{"


@pytest.mark.long
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
async def test_the_sandbox_stays_up_on_loopback_and_leaves_no_process(env, tmp_path, stop, status):
    argv = [*GPUCTL, "sandbox", "--nodes", "9"]
    with subprocess.Popen(
        argv, env=environment(**env), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            kubeconfig = process.stdout.readline().strip().removeprefix("export KUBECONFIG=")
            assert "sim-h100-2" in gpuctl("nodes", KUBECONFIG=kubeconfig).stdout
            assert len(processes_in(tmp_path)) >= 5
            assert listening_addresses(processes_in(tmp_path)) == {"0100007F"}
            process.send_signal(stop)
            assert process.wait(90) == status
        finally:
            process.kill()
    await until(lambda: processes_in(tmp_path), [])


def test_a_program_that_fails_is_quoted_and_the_rest_are_stopped(env, binaries, tmp_path):
    assets = tmp_path / "assets"
    assets.mkdir()
    for program in ("etcd", "kube-controller-manager", "kube-scheduler"):
        (assets / program).symlink_to(binaries / program)
    (assets / "kube-apiserver").write_text("#!/bin/sh\necho no such flag; exit 3\n")
    (assets / "kube-apiserver").chmod(0o700)

    result = gpuctl("demo", status=1, **env | {"KUBEBUILDER_ASSETS": str(assets)})
    assert "kube-apiserver exited with status 3\nno such flag" in result.stderr
    assert processes_in(tmp_path) == list((tmp_path / "tmp").iterdir()) == []


async def test_a_machines_changes_are_published_in_their_order(cluster, monkeypatch):
    host, delays, connect = machine("n", T4), [0.3, 0], cluster.accounts.client
    await cluster.fleet.add(host)

    async def slow_at_first(*args):
        await asyncio.sleep(delays.pop(0))
        return await connect(*args)

    monkeypatch.setattr(cluster.accounts, "client", slow_at_first)
    await asyncio.gather(*map(cluster.fleet.change, (host, with_card(host, 0, fault="Xid79"))))
    assert "Xid79" in cluster.kubectl("get", "nodefeatures", "--all-namespaces", "--output=json")


def test_a_port_that_is_handed_out_but_not_in_use_yet_goes_to_no_other_process(monkeypatch):
    port = processes.free_port()
    monkeypatch.setattr(processes, "_PORTS", range(port, port + 1))
    monkeypatch.setattr(processes, "_handed_out", set())  # As in another process.
    with pytest.raises(Error, match="no free port"):
        processes.free_port()
