"""`mmagent data synth`: make the practice set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from mmagent.cli import console


def synth(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder, or one to finish.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same items.")] = 0,
    train: Annotated[int, typer.Option(metavar="N", help="Items to train on.")] = 500,
    validation: Annotated[int, typer.Option(metavar="N", help="Items to tune on.")] = 50,
    test: Annotated[int, typer.Option(metavar="N", help="Items to score on.")] = 300,
) -> None:
    """Make the practice set: questions about images, with a corpus to search. Run it again to resume."""
    from mmagent.realx_bench.practice import synthesize

    with _show_progress() as progress:
        synthesize(out, seed=seed, train=train, validation=validation, test=test, progress=progress)
    summary = f"a practice set of {train:,} train, {validation:,} validation and {test:,} test items"
    console.out.print(console.printable(f"{out}: {summary}"))


@contextmanager
def _show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar in a terminal, and elsewhere a line for each tenth."""
    from rich.progress import Progress

    shown: set[tuple[str, int]] = set()
    with Progress(console=console.err, transient=True, disable=not console.err.is_terminal) as bars:
        bar = bars.add_task("Planning", total=None)

        def show(stage: str, done: int, total: int) -> None:
            bars.update(bar, description=stage, completed=done, total=total)
            if bars.disable and (tenth := (stage, 10 * done // total)) not in shown:
                shown.add(tenth)
                console.err.print(f"{stage}: {done:,} of {total:,}")

        yield show
