"""`mmagent doctor`"""

from typing import Annotated

import typer

from mmagent.cli.console import out, printable
from mmagent.settings import Settings

_STYLES = {"ok": "green", "off": "yellow", "FAIL": "bold red"}


def doctor(
    settings: Settings,
    live: Annotated[
        bool, typer.Option("--live", help="Also load a local model's weights, and call each search provider.")
    ] = False,
) -> None:
    """Check the device, model, endpoint, keys and tools, and say how to fix what fails."""
    from mmagent.checkup import check_everything

    failed = False
    for finding in check_everything(settings, live):
        out.print(f"{finding.status:<5}", style=_STYLES[finding.status], end="")
        out.print(printable(f"{finding.subject:<14}{finding.detail}"))
        failed |= finding.status == "FAIL"
    raise typer.Exit(int(failed))
