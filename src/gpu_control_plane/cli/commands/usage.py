"""`usage`, the one command that asks Prometheus and not the cluster."""

import contextlib
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpu_control_plane.cli.command import command
from gpu_control_plane.cli.options import Format, ListOutput, duration
from gpu_control_plane.cli.render import terminal

app = typer.Typer()


class By(StrEnum):
    NAMESPACE = "namespace"
    POOL = "pool"
    MODEL = "model"


def _file(description: str) -> object:
    return typer.Option(metavar="FILE", help=description)


@command(app, "usage --prometheus http://127.0.0.1:9090 --since 720h --by namespace")
def usage(
    *,
    prometheus: Annotated[
        str, typer.Option(metavar="URL", help="The Prometheus that scrapes the controller.")
    ],
    since: Annotated[
        str, typer.Option(metavar="DURATION|TIME", help="A duration before --until, or a time.")
    ] = "720h",
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2030-01-31, in UTC. Default: now.")
    ] = None,
    by: Annotated[By, typer.Option(help="What each row stands for.")] = By.NAMESPACE,
    idle: Annotated[bool, typer.Option(help="Also count the hours that cards were idle.")] = True,
    token_file: Annotated[Path | None, _file("A bearer token for Prometheus.")] = None,
    basic_auth_file: Annotated[Path | None, _file("USER:PASSWORD for Prometheus.")] = None,
    certificate_authority: Annotated[
        Path | None, _file("The CA of Prometheus' certificate.")
    ] = None,
    output: ListOutput = Format.TABLE,
) -> None:
    """Show the card-hours of each namespace, pool or model. It asks Prometheus."""
    from gpu_control_plane.cli.render.documents import print_document
    from gpu_control_plane.cli.render.usage import gap_warnings, usage_table
    from gpu_control_plane.operations.prometheus import connected
    from gpu_control_plane.operations.usage import read_usage
    from gpu_control_plane.runtime.process import run
    from gpu_control_plane.usage.hours import Usage
    from gpu_control_plane.usage.periods import Period

    if token_file and basic_auth_file:
        raise typer.BadParameter("give either this or --basic-auth-file", param_hint="--token-file")
    period = Period(*_period(since, until, datetime.now(UTC).replace(microsecond=0)))

    async def read() -> tuple[Usage, set[str]]:
        async with connected(prometheus, token_file, basic_auth_file, certificate_authority) as to:
            return await read_usage(to, period, by.value, idle=idle), to.warnings

    found, warnings = run(read())
    if output.is_document:
        print_document(found, output)
    elif found.items or output is Format.CSV:
        typer.echo(usage_table(found, output))
    else:
        terminal.say("No card was held while there was data.")
    for warning in (*gap_warnings(found), *(f"Prometheus says: {w}" for w in sorted(warnings))):
        terminal.complain("warning", warning)


def _period(since: str, until: str | None, now: datetime) -> tuple[datetime, datetime]:
    end = now if until is None else min(_time(until, "--until"), now)
    start = _time(since, "--since") if "-" in since[1:] else end - duration(since, "--since", "1m")
    if start >= end or start.year < 1970:
        problem = "the period must begin before it ends, and not before 1970"
        raise typer.BadParameter(problem, param_hint="--since")
    return start, end


def _time(text: str, flag: str) -> datetime:
    with contextlib.suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text)
        if time.year >= 1970:
            return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    problem = f"{text!r} is not a time such as 2030-01-31 or 2030-01-31T08:00:00+01:00"
    raise typer.BadParameter(problem, param_hint=flag)
