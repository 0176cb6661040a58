"""Progress and Ctrl-C, for commands that take a while."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import typer

from mmagent.cli.console import err
from mmagent.stop import Stop, Stopped


@contextmanager
def resumable() -> Iterator[Stop]:
    """Work that watches the signal, and that the same command takes up again."""
    with stop_on_signal() as stop, suppress(Stopped):
        yield stop
    if stop.cancelled:
        err.print("Interrupted. What was finished is kept; the same command resumes.", style="yellow")
        raise typer.Exit(130)


@contextmanager
def stop_on_signal() -> Iterator[Stop]:
    """The first Ctrl-C or SIGTERM winds the work down, keeping what is done. The second kills it."""
    stop = Stop()

    def cancel(number: int, _: object) -> None:
        stop.cancel()
        signal.signal(number, signal.SIG_DFL)
        with suppress(OSError):  # not through the console, which the signal may have interrupted
            os.write(2, b"\nStopping. Press Ctrl-C again to quit at once.\n")

    previous = {number: signal.signal(number, cancel) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """A bar on a terminal, and a line for each tenth in a log. Between stages, downloads have the screen."""
    from rich import progress as rich

    columns = (*rich.Progress.get_default_columns(), rich.MofNCompleteColumn())
    bars = rich.Progress(*columns, console=err, transient=True, speed_estimate_period=600)
    tenths: dict[str, int] = {}

    def show(stage: str, done: int, total: int | None) -> None:
        if not err.is_terminal:
            if total and 10 * done // total > tenths.get(stage, -1):
                tenths[stage] = 10 * done // total
                err.print(f"{stage}: {done:,} of {total:,}")
        elif done == total:
            clear()
        elif bars.task_ids:
            bars.update(bars.task_ids[0], completed=done)
        else:
            bars.add_task(stage, total=total, completed=done)
            bars.start()

    def clear() -> None:
        for task in bars.task_ids:
            bars.stop()
            bars.remove_task(task)

    try:
        yield show
    finally:
        clear()
