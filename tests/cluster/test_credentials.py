"""Every way to prove who we are, checked by asking the real API server who that is."""

import asyncio
import base64
import json
import sys
from dataclasses import replace

import pytest
import yaml

from gpu_control_plane.kube import kubeconfig
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import APIError, KubeError
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.kube.objects import Resource
from gpu_control_plane.kube.resources import NAMESPACES
from gpu_control_plane.sandbox.machines import T4, machine
from gpu_control_plane.sandbox.processes import LOOPBACK
from tests.support.cluster import until
from tests.support.commands import gpuctl
from tests.support.tunnels import socks_proxy

REVIEWS = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
EXEC_VERSION = "client.authentication.k8s.io/v1"


async def whoami(client):
    return (await client.create(REVIEWS, {}))["status"]["userInfo"]["username"].rpartition(":")[2]


async def whoami_with(path=None, context=None):
    async with Client(find_connection(path, context)) as client:
        return await whoami(client)


@pytest.fixture
def admin(plane):
    return yaml.safe_load(plane.kubeconfig.read_text())


@pytest.fixture
async def token_of(cluster):
    async def token_of(account):
        accounts = Resource("v1", "ServiceAccount", "serviceaccounts")
        await cluster.client.create(accounts, {"metadata": {"name": account}}, "default")
        return cluster.kubectl("create", "token", account, "--namespace", "default")

    return token_of


@pytest.fixture
def config_for(admin, cluster):
    return lambda user: cluster.file(admin | {"users": [{"name": "gpu-sandbox", "user": user}]})


def pem(admin, field):
    return base64.b64decode(admin["users"][0]["user"][f"client-{field}-data"]).decode()


def plugin(folder):
    """It prints the file `status`, and keeps what it was told in `calls`."""
    script = folder / "plugin"
    script.write_text(
        f"#!{sys.executable}\n"
        "import os, sys\n"
        "print(os.environ['KUBERNETES_EXEC_INFO'], file=open(os.environ['CALLS'], 'a'))\n"
        "print('{\"status\":', open(sys.argv[1]).read(), '}')\n"
    )
    script.chmod(0o700)
    return {
        "apiVersion": EXEC_VERSION,
        "command": "./plugin",
        "args": [str(folder / "status")],
        "env": [{"name": "CALLS", "value": str(folder / "calls")}],
        "provideClusterInfo": True,
    }


async def test_certificate_files_are_found_beside_the_kubeconfig(admin, config_for, tmp_path):
    (tmp_path / "crt").write_text(pem(admin, "certificate"))
    (tmp_path / "key").write_text(pem(admin, "key"))
    user = {"client-certificate": "crt", "client-key": "key"}
    assert await whoami_with(config_for(user)) == "admin"
    assert await whoami_with(config_for(user | {"as": "guest"})) == "guest"


async def test_the_first_file_wins_and_a_context_can_be_chosen(
    admin, cluster, token_of, monkeypatch
):
    first = {
        "current-context": "mine",
        "contexts": [{"name": "mine", "context": {"cluster": "gpu-sandbox", "user": "me"}}],
        "users": [{"name": "me", "user": {"token": await token_of("first")}}],
    }
    path = cluster.folder / "utf16"
    path.write_text(yaml.safe_dump(first), encoding="utf-16")
    monkeypatch.setenv("KUBECONFIG", f"/nonexistent:{path}:{cluster.file(admin)}")
    assert await whoami_with() == "first"
    assert await whoami_with(context="gpu-sandbox") == "admin"
    with pytest.raises(KubeError, match="no context 'typo'; it has: mine, gpu-sandbox"):
        await whoami_with(context="typo")


async def test_in_a_cluster_a_rotated_token_is_picked_up(admin, cluster, token_of, monkeypatch):
    server = admin["clusters"][0]["cluster"]
    (cluster.folder / "ca.crt").write_bytes(base64.b64decode(server["certificate-authority-data"]))
    (cluster.folder / "token").write_text(await token_of("before"))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", cluster.folder)
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", server["server"].rpartition(":")[2])

    async with Client(find_connection()) as client:
        assert await whoami(client) == "before"
        (cluster.folder / "token").write_text(await token_of("after"))
        cluster.kubectl("delete", "serviceaccount", "before", "--namespace", "default")
        seen = set()

        async def identity():
            try:
                seen.add(await whoami(client))
            except APIError as error:
                seen.add(error.code)
            return "after" in seen

        await until(identity)
        assert seen <= {"before", "after"}, "no request may fail"


async def test_a_plugin_runs_again_only_when_its_token_has_expired(config_for, token_of, tmp_path):
    expired = {"token": await token_of("expired"), "expirationTimestamp": "2001-01-01T00:00:00Z"}
    (tmp_path / "status").write_text(json.dumps(expired))
    connection = find_connection(config_for({"exec": plugin(tmp_path)}))
    async with Client(connection) as client:
        assert await whoami(client) == "expired"
        (tmp_path / "status").write_text(json.dumps({"token": await token_of("fresh")}))
        assert [await whoami(client), await whoami(client)] == ["fresh", "fresh"]

    calls = list(map(json.loads, (tmp_path / "calls").read_text().splitlines()))
    assert [call["spec"]["cluster"]["server"] for call in calls] == [connection.server] * 2


async def test_a_plugin_may_issue_a_certificate(admin, config_for, tmp_path):
    status = {
        "clientCertificateData": pem(admin, "certificate"),
        "clientKeyData": pem(admin, "key"),
    }
    (tmp_path / "status").write_text(json.dumps(status))
    assert await whoami_with(config_for({"exec": plugin(tmp_path)})) == "admin"


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"token": "wrong"}, "the credentials are wrong or have expired"),
        ({"tokenFile": "absent"}, "cannot read .*absent"),
        ({"client-certificate-data": "bm8="}, "unusable certificate"),
        ({"auth-provider": {"name": "oidc"}}, "not supported"),
        ({"exec": {"apiVersion": EXEC_VERSION, "command": "false"}}, "exited with status 1"),
        ({"exec": {"apiVersion": EXEC_VERSION, "command": "true"}}, "printed no ExecCredential"),
        (
            {"exec": {"apiVersion": EXEC_VERSION, "command": "absent", "installHint": "Get it."}},
            "absent cannot be run: .* Get it.",
        ),
    ],
)
async def test_unusable_credentials_name_the_cause(config_for, user, message):
    with pytest.raises(KubeError, match=message):
        await whoami_with(config_for(user))


async def test_a_server_that_we_cannot_verify_is_refused(admin, cluster):
    server = admin["clusters"][0]["cluster"]
    del server["certificate-authority-data"]
    with pytest.raises(KubeError, match="certificate verify failed"):
        await whoami_with(cluster.file(admin))
    server["insecure-skip-tls-verify"] = True
    assert await whoami_with(cluster.file(admin)) == "admin"


async def test_a_process_behind_the_tests_proxy_keeps_its_account(cluster, proxy, token_of):
    config = proxy.kubeconfig() | {"users": [{"name": "u", "user": {"token": await token_of("u")}}]}
    config["contexts"][0]["context"]["user"] = "u"
    assert await whoami_with(cluster.file(config)) == "u"


async def test_impersonation_is_whole(admin, cluster, config_for):
    guest = {"as": "guest", "as-uid": "7", "as-groups": ["a", "b"]}
    extra = {"example.com/team": ["x", "y"]}
    path = config_for(admin["users"][0]["user"] | guest | {"as-user-extra": extra})
    async with Client(find_connection(path)) as client:
        assert (await client.create(REVIEWS, {}))["status"]["userInfo"] == {
            "username": "guest",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": extra,
        }


async def test_a_command_lists_and_watches_through_a_socks_proxy(admin, cluster):
    await cluster.with_inventory(machine("n", T4))
    async with socks_proxy() as socks:
        server = admin["clusters"][0]["cluster"]
        server["server"] = server["server"].replace(LOOPBACK, "only-the-proxy-knows.invalid")
        server |= {"tls-server-name": LOOPBACK, "proxy-url": f"socks5://{socks.address}"}
        listed = await asyncio.to_thread(gpuctl, "devices", "--kubeconfig", cluster.file(admin))
        assert "n-gpu-0" in listed.stdout
        controller = await cluster.controller("--no-leader-elect", kubeconfig=admin)
        await controller.stop()


async def test_a_servers_name_may_end_in_a_dot(cluster):
    connection = replace(find_connection(cluster.plane.kubeconfig), server_name="localhost.")
    async with Client(connection) as client:
        made = await client.create(NAMESPACES, {"metadata": {"name": "dotted"}}, dry_run=True)
    assert made["metadata"]["name"] == "dotted"
