"""Flags that several commands share."""

import re
import sys
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpu_control_plane.api.durations import parse_duration
from gpu_control_plane.cli.completion import node_names
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.names import DNS_LABEL, DNS_SUBDOMAIN, MAX_LABEL, MAX_NAME

_ADDRESS = re.compile(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})")


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


def _namespace(name: str) -> str:
    if len(name) > MAX_LABEL or not re.fullmatch(DNS_LABEL, name):
        raise typer.BadParameter(f"{name!r} is not the name of a namespace")
    return name


def object_name(name: str) -> str:
    if len(name) > MAX_NAME or not re.fullmatch(DNS_SUBDOMAIN, name):
        raise typer.BadParameter(f"{name!r} is not the name of a Kubernetes object")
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


def require_extra(extra: str, *modules: str) -> None:
    from importlib.util import find_spec

    if sys.platform != "linux":
        raise Error(f"the {extra} needs Linux")
    if not all(map(find_spec, modules)):
        raise Error(f"the {extra} needs its extra; in a checkout: pip install '.[{extra}]'")


def example(arguments: str) -> str:
    return f"\b\nExample:\n  gpuctl {arguments}"  # \b keeps the lines from being wrapped


NodeName = Annotated[
    str, typer.Argument(metavar="NODE", callback=object_name, autocompletion=node_names)
]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, or the pod's account."),
]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig context to use.")]
Config = Annotated[
    str | None, typer.Option(metavar="FILE", help="Bare settings or a ModuleConfig.")
]
Namespace = Annotated[
    str,
    typer.Option(metavar="NS", callback=_namespace, help="The namespace that we run in."),
]
