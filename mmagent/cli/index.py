"""`mmagent index`: the local index behind `--index`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from mmagent.cli import console

logger = logging.getLogger(__name__)

app = typer.Typer(no_args_is_help=True)


@app.callback()
def index() -> None:
    """Make your own images and documents searchable, with no key or network."""


@app.command()
def build(
    folder: Annotated[Path, typer.Argument(help="Images, and text, Markdown, HTML or PDF files.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the index is kept.")],
    captions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A table of file, title, caption and url. Default: captions.* or metadata.* in FOLDER.",
        ),
    ] = None,
) -> None:
    """Index FOLDER. Run it again to resume, or to take in what has changed."""
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    from mmagent.tools.index import build_index

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    tasks: dict[str, TaskID] = {}
    tenths: dict[str, int] = {}
    with Progress(*columns, console=console.err, transient=True, disable=not console.err.is_terminal) as bars:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done)
            if not console.err.is_terminal and 10 * done // total > tenths.get(stage, 0):
                tenths[stage] = 10 * done // total
                console.err.print(f"{stage}: {done:,} of {total:,}")

        report = build_index(folder, out, captions, progress=show)

    for name, reason in report.skipped.items():
        logger.warning("Skipped %s: %s", name, reason)
    for line in report.unused_captions:
        logger.warning("Unused caption: %s", line)
    counts = {
        "added": report.added,
        "changed": report.changed,
        "unchanged": report.unchanged,
        "removed": report.removed,
        "skipped": report.skipped,
    }
    summary = ", ".join(f"{len(names):,} {outcome}" for outcome, names in counts.items())
    console.out.print(console.printable(f"{out}: {summary}"))
