"""The manual agrees with itself, and with `gpuctl --help`."""

import re
from pathlib import Path

import pytest
import typer

from gpu_control_plane.cli.main import TASKS, app
from tests.support.commands import gpuctl

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https:)(.+?)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", README.read_text().partition("## Manual")[2])
    assert set(listed) == {page.name for page in PAGES}


def test_the_help_lists_every_command_once_and_shortens_none():
    text = gpuctl("--help").stdout.partition("Options:")[2]
    listed = re.findall(r"^  ([a-z][\w-]+) ", text, re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
    assert "..." not in text


@pytest.mark.parametrize("command", ["approve", "pause", "history"])
def test_the_usage_line_doubles_no_brackets(command):
    assert "[[" not in gpuctl(command, "--help").stdout


@pytest.mark.parametrize("command", ["approve", "history", "explain device"])
def test_the_help_says_what_a_device_is(command):
    assert re.search(r"DEVICE.* By name, UUID or serial", gpuctl(*command.split(), "-h").stdout)


def test_the_manual_groups_the_commands_as_the_help_does():
    groups = re.findall(
        r"^\| \*\*(.+?)\*\*.*\n((?:\| `.*\n)+)", prose(ROOT / "docs/commands.md"), re.MULTILINE
    )
    found = {
        task: " ".join(re.findall(r"^\| `([\w-]+)", rows, re.MULTILINE)) for task, rows in groups
    }
    assert found == TASKS
