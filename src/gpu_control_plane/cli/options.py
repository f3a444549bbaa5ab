"""Flags that several commands share, and their checks."""

import re
import sys
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_control_plane.api.durations import parse_duration
from gpu_control_plane.api.names import split_device_name
from gpu_control_plane.cli.completion import node_names
from gpu_control_plane.cli.render.terminal import complain
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.names import DNS_LABEL, DNS_SUBDOMAIN, MAX_LABEL, MAX_NAME

if TYPE_CHECKING:
    from gpu_control_plane.api.settings import Settings

_ADDRESS = re.compile(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})")


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"

    @property
    def is_wide(self) -> bool:
        return self in (Format.WIDE, Format.CSV)

    @property
    def is_document(self) -> bool:
        return self in (Format.JSON, Format.YAML)


class Strategy(StrEnum):
    AUTO = "auto"
    ENVVAR = "envvar"
    VOLUME_MOUNTS = "volume-mounts"
    CDI = "cdi"


def _not_csv(output: Format) -> Format:
    if output is Format.CSV:
        raise typer.BadParameter("this command prints no table, so it has no CSV; try -o json")
    return output


def _absolute(path: str | None) -> str | None:
    if path is not None and not path.startswith("/"):
        raise typer.BadParameter(f"{path!r} is not an absolute path on the node")
    return path and (path.rstrip("/") or "/")


def namespace_name(name: str) -> str:
    if len(name) > MAX_LABEL or not re.fullmatch(DNS_LABEL, name):
        raise typer.BadParameter(f"{name!r} is not the name of a namespace")
    return name


def object_name(name: str) -> str:
    if len(name) > MAX_NAME or not re.fullmatch(DNS_SUBDOMAIN, name):
        raise typer.BadParameter(f"{name!r} is not the name of a Kubernetes object")
    return name


def card_name(name: str) -> str:
    """The name of a GPUDevice, a UUID or a serial number."""
    if split_device_name(name)[0]:
        return object_name(name)
    if not re.fullmatch("[0-9A-Za-z][-.0-9A-Za-z_]{0,252}", name):
        raise typer.BadParameter(f"{name!r} is not the name of a GPUDevice, a UUID or a serial")
    return name


def host_and_port(address: str, flag: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[3]) > 65535:
        problem = f"{address!r} is not HOST:PORT, such as 127.0.0.1:8080 or :8080"
        raise typer.BadParameter(problem, param_hint=flag)
    return match[1] or match[2], int(match[3])


def duration(text: str, flag: str, shortest: str) -> timedelta:
    try:
        return parse_duration(text, shortest)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from error


def load_settings(path: str | None) -> "Settings":
    from gpu_control_plane.api.config import load_config
    from gpu_control_plane.api.settings import Settings

    return (
        load_config(path, lambda text: complain("warning", text))
        if path is not None
        else Settings()
    )


def require_extra(extra: str, *modules: str, needs_linux: bool = True) -> None:
    from importlib.util import find_spec

    if needs_linux and sys.platform != "linux":
        raise Error(f"the {extra} needs Linux")
    # find_spec raises for a dotted name whose package is absent.
    if not all(find_spec(name.partition(".")[0]) and find_spec(name) for name in modules):
        raise Error(f"the {extra} needs its extra; in a checkout: pip install '.[{extra}]'")


NodeName = Annotated[
    str, typer.Argument(metavar="NODE", callback=object_name, autocompletion=node_names)
]
_OUTPUT_HELP = "How to print the result."
ListOutput = Annotated[Format, typer.Option("--output", "-o", help=_OUTPUT_HELP)]
Output = Annotated[
    Format,
    typer.Option(
        "--output", "-o", metavar="[table|wide|json|yaml]", callback=_not_csv, help=_OUTPUT_HELP
    ),
]
Config = Annotated[
    str | None, typer.Option(metavar="FILE", help="Helm values, a ModuleConfig or bare settings.")
]
Namespace = Annotated[
    str,
    typer.Option(metavar="NS", callback=namespace_name, help="The controller's namespace."),
]
HostRoot = Annotated[Path, typer.Option(metavar="DIR", help="Where the node's / is mounted.")]
DriverRoot = Annotated[
    str | None,
    typer.Option(
        metavar="DIR", callback=_absolute, help="The driver's root on the node. Default: search."
    ),
]
