"""`mmagent index`: the local index behind `--index`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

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
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    from mmagent.tools.index import build_index

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    tasks: dict[str, TaskID] = {}
    tenths: dict[str, int] = {}
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done)
            if not console.is_terminal and 10 * done // total > tenths.get(stage, 0):
                tenths[stage] = 10 * done // total
                typer.echo(f"{stage}: {done:,} of {total:,}", err=True)

        report = build_index(folder, out, captions, progress=show)

    _warn([f"Skipped {name}: {reason}" for name, reason in report.skipped.items()])
    _warn([f"Unused caption: {line}" for line in report.unused_captions])
    counts = {
        "added": report.added,
        "changed": report.changed,
        "unchanged": report.unchanged,
        "removed": report.removed,
        "skipped": report.skipped,
    }
    summary = ", ".join(f"{len(names):,} {outcome}" for outcome, names in counts.items())
    typer.echo(_printable(f"{out}: {summary}"))


def _warn(lines: Sequence[str]) -> None:
    for line in lines:
        logger.warning("%s", _printable(line))


def _printable(text: str) -> str:
    """File names can hold line breaks and escape codes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
