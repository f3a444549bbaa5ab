"""`gpuctl config`."""

from typing import Annotated

import typer

from gpu_control_plane.cli.command import command, example
from gpu_control_plane.cli.options import load_settings
from gpu_control_plane.cli.render.terminal import say

app = typer.Typer(
    help="Check a settings file.",
    epilog=example("config check settings.yaml"),
    no_args_is_help=True,
)


@command(app, "config check settings.yaml")
def check(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="Helm values, a ModuleConfig or bare settings; - is stdin."
        ),
    ],
) -> None:
    """Check a settings file, and print its settings with the defaults filled in."""
    import yaml

    from gpu_control_plane.api.validation import without_nulls
    from gpu_control_plane.documents.files import display_name
    from gpu_control_plane.kube.objects import as_json

    settings = without_nulls(as_json(load_settings(file)))
    say(f"{display_name(file)}: the settings are valid. With the defaults, they are:")
    typer.echo(yaml.safe_dump(settings, sort_keys=False), nl=False)
