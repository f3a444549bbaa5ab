"""Findings as lines of text."""

from collections.abc import Iterator, Sequence

from gpu_control_plane.cli.terminal import paragraph, printable, styled
from gpu_control_plane.diagnosis.findings import Finding, Result

_LOOKS = {
    Result.OK: ("ok", "green"),
    Result.NOTE: ("note", "yellow"),
    Result.UNKNOWN: ("unknown", "yellow"),
    Result.BROKEN: ("BROKEN", "red"),
}


def lines(findings: Sequence[Finding], *, with_commands: bool) -> Iterator[str]:
    width = max(len(finding.check) for finding in findings)
    indent = " " * (width + 11)
    for finding in findings:
        word, colour = _LOOKS[finding.result]
        text = (
            f"{finding.reason}: {finding.message}"
            if finding.reason not in finding.message
            else finding.message
        )
        message = paragraph(text, indent).removeprefix(indent)
        yield f"{styled(word.ljust(7), colour)}  {finding.check.ljust(width)}  {message}"
        if with_commands and finding.command:
            yield f"{indent}$ {printable(finding.command)}"
