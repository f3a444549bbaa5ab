"""--config, and `gpuctl config`."""

import msgspec
import typer
import yaml

from gpu_control_plane.api.config import load_config
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.api.validation import without_nulls
from gpu_control_plane.cli.terminal import complain, say
from gpu_control_plane.documents.files import display_name


def load(path: str | None) -> Settings:
    if path is None:
        return Settings()
    config = load_config(path)
    if config.warning:
        complain("warning", f"{display_name(path)}: {config.warning}")
    approval = config.settings.device_approval
    if approval.selector and approval.mode != "Selector":
        unused = f"deviceApproval.selector has no effect while the mode is {approval.mode}"
        complain("warning", f"{display_name(path)}: {unused}")
    return config.settings


def check(path: str) -> None:
    settings = msgspec.json.decode(msgspec.json.encode(load(path)))
    say(f"{display_name(path)}: the settings are valid. With the defaults, they are:")
    typer.echo(yaml.safe_dump(without_nulls(settings), sort_keys=False), nl=False)
