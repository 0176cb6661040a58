"""`mmagent compare`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer


def compare(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Folders from `mmagent eval`; the first is the reference."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compare runs item by item, and divide a gain between the model and the harness."""
    from mmagent.cli.scores import print_comparison
    from mmagent.realx_bench import comparison

    found = comparison.compare(*runs)
    if as_json:
        print(json.dumps(asdict(found)))
    else:
        print_comparison(found)
