"""Where a server is, and the proofs of identity that it accepts. Proofs expire and are renewed."""

import asyncio
import base64
import os
import re
import ssl
import sys
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from gpu_control_plane.documents.files import parse_documents
from gpu_control_plane.documents.limits import BadDocument
from gpu_control_plane.kube.errors import BadCredentials, NoCluster
from gpu_control_plane.kube.objects import JSON, Time, Value
from gpu_control_plane.kube.proxies import SOCKS

# Kubelet replaces a projected token minutes before it expires.
_REREAD_FILES = timedelta(minutes=1)
_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
_PLUGIN_SECONDS = 300  # time enough for a login in a browser


@dataclass(frozen=True, repr=False)
class Credential:
    authorization: str = ""
    certificate: bytes = b""
    """The client's certificate and key, in PEM."""
    expires: datetime | None = None

    def expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)


CredentialSource = Callable[[], Awaitable[Credential]]


class _ClientContext(ssl.SSLContext):
    server_name: str | None = None
    """The name to verify, for a connector that does not pass the request's on."""

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


@dataclass(frozen=True, repr=False)
class Connection:
    server: str
    credentials: CredentialSource
    authority: bytes = b""
    insecure: bool = False
    server_name: str | None = None
    proxy: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    namespace: str = "default"

    @property
    def socks_proxy(self) -> str | None:
        return self.proxy if self.proxy and self.proxy.startswith(SOCKS) else None

    def tls_context(self, certificate: bytes) -> ssl.SSLContext:
        context = _ClientContext(ssl.PROTOCOL_TLS_CLIENT)
        context.server_name = self.server_name if self.socks_proxy else None
        # As in Go, whatever the kubeconfig trusts ends a chain, though it is not a root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            if self.authority:
                # The ssl module refuses the comments of a bundle unless they are ASCII.
                blocks = _CERTIFICATE.findall(self.authority.decode("latin-1"))
                context.load_verify_locations(cadata="\n".join(blocks))
            else:
                context.load_default_certs()
            if self.insecure:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            if certificate:
                load_key_pair(context, certificate)
        except (OSError, ValueError) as error:
            raise BadCredentials(f"unusable certificate for {self.server}: {error}") from error
        return context


async def _no_credentials() -> Credential:
    raise NoCluster("there is no kubeconfig")


NO_CLUSTER = Connection("", _no_credentials)
"""For a process that can do a part of its work without a cluster. Every request fails."""


def load_key_pair(context: ssl.SSLContext, pem: bytes) -> None:
    """The ssl module loads keys only from files."""
    with tempfile.TemporaryDirectory() as private:
        path = Path(private, "pair.pem")
        path.write_bytes(pem)
        context.load_cert_chain(path, password="")


def read_secret(source: Path | bytes) -> bytes:
    try:
        return source if isinstance(source, bytes) else source.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadCredentials(f"cannot read {source!s:.300}: {cause}") from error


def basic(username: str, password: str) -> str:
    encoded = base64.b64encode(f"{username}:{password}".encode()).decode()
    return f"Basic {encoded}" if username else ""


def bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise BadCredentials("the token holds characters that no token has")
    return f"Bearer {token}" if token else ""


@dataclass(frozen=True)
class Fixed:
    credential: Credential

    async def __call__(self) -> Credential:
        return self.credential


@dataclass(repr=False)
class Stored:
    """Credentials from a kubeconfig and from files, which something else may rotate."""

    authorization: str = ""
    """It stands in for a token file that cannot be read, as does that file's last token."""
    token_file: Path | None = None
    pair: tuple[Path | bytes, ...] = ()
    """The client's certificate and key."""

    async def __call__(self) -> Credential:
        if self.token_file:
            try:
                token = read_secret(self.token_file).decode(errors="replace")
                self.authorization = bearer(token) or self.authorization
            except BadCredentials:
                if not self.authorization:
                    raise
        certificate = b"\n".join(map(read_secret, self.pair))
        return Credential(self.authorization, certificate, datetime.now(UTC) + _REREAD_FILES)


class _Variable(Value):
    name: str
    value: str = ""


class ExecConfig(Value):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class _ExecStatus(Value):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Time | None = None


class _ExecCredential(Value):
    status: _ExecStatus


@dataclass(frozen=True, repr=False)
class ExecPlugin:
    """A client.authentication.k8s.io plugin. Its prompts reach the user's terminal."""

    command: str
    config: ExecConfig
    cluster: JSON

    async def __call__(self) -> Credential:
        try:
            printed = parse_documents(await self._run(), typed=False) or [None]
            status = msgspec.convert(printed[0], _ExecCredential).status
        except (BadDocument, msgspec.ValidationError) as error:
            raise self._failed(f"printed no ExecCredential: {error}") from error
        if not status.token and not status.client_certificate_data:
            raise self._failed("printed neither a token nor a certificate")
        pair = "\n".join(filter(None, (status.client_certificate_data, status.client_key_data)))
        expires = status.expiration_timestamp
        is_set = expires and expires.year > 1  # Go writes a time that is unset as the year 1.
        return Credential(bearer(status.token or ""), pair.encode(), expires if is_set else None)

    async def _run(self) -> bytes:
        config = self.config
        interactive = config.interactive_mode != "Never" and os.isatty(0)
        if config.interactive_mode == "Always" and not interactive:
            raise self._failed("has interactiveMode Always, and standard input is not a terminal")
        spec: JSON = {"interactive": interactive}
        if config.provide_cluster_info:
            spec["cluster"] = self.cluster
        info = {"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec}
        env = os.environ | {variable.name: variable.value for variable in config.env}
        env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(info).decode()
        try:
            process = await asyncio.create_subprocess_exec(
                self.command,
                *config.args,
                env=env,
                stdin=sys.stdin if interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            cause, hint = getattr(error, "strerror", error), " ".join(config.install_hint.split())
            raise self._failed(f"cannot be run: {cause}. {hint}".strip()) from error
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                output, _ = await process.communicate()
        except TimeoutError:
            raise self._failed(f"gave no answer in {_PLUGIN_SECONDS} s") from None
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise self._failed(f"exited with status {process.returncode}")
        return output

    def _failed(self, how: str) -> BadCredentials:
        return BadCredentials(f"the credential plugin {self.command} {how}")
