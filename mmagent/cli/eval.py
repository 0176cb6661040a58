"""`mmagent eval`"""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmagent.cli.console import err, printable
from mmagent.errors import InputError, MMAgentError
from mmagent.settings import Settings
from mmagent.stop import Stop, Stopped

if TYPE_CHECKING:
    from mmagent.agent import Agent
    from mmagent.realx_bench.datasets import Dataset
    from mmagent.realx_bench.run import Run
    from mmagent.realx_bench.runner import Progress
    from mmagent.scoring import Scorer


def eval_command(
    settings: Settings,
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA", help="realx, vstar, hrbench4k, hrbench8k, mmsearch, a hub id, a file or a folder."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run's folder. Run again to resume.")],
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the first N items.")] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: test, else validation, else train.")
    ] = None,
    revision: Annotated[
        str | None, typer.Option(metavar="REF", help="A branch, tag or commit on the hub.")
    ] = None,
    samples: Annotated[int, typer.Option(metavar="K", min=1, help="Attempts at each item.")] = 1,
    baseline: Annotated[bool, typer.Option("--baseline", help="Also run each item with no tools.")] = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Redo attempts that had an error.")
    ] = False,
    rejudge: Annotated[bool, typer.Option("--rejudge", help="Score the saved answers again.")] = False,
    allow_bad_rows: Annotated[
        bool, typer.Option("--allow-bad-rows", help="Go on past bad rows, and count them as errors.")
    ] = False,
    judge_url: Annotated[
        str | None, typer.Option(metavar="URL", envvar="MMAGENT_JUDGE_URL", help="The judge's endpoint.")
    ] = None,
    judge_model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", envvar="MMAGENT_JUDGE_MODEL", help="The judge; local if it has no endpoint."
        ),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Attempts at once. Default: 16, or 4 on a CPU.")
    ] = None,
    expert: Annotated[bool, typer.Option("--expert", help="Run the practice set's scripted solver.")] = False,
) -> None:
    """Score an agent on a benchmark, or on your own questions."""
    from mmagent.realx_bench import runner
    from mmagent.realx_bench.datasets import open_dataset

    if rejudge and retry_failed:
        raise InputError("--rejudge runs no agent, so it cannot go with --retry-failed")
    dataset, run = open_dataset(data, split=split, revision=revision), None
    with ExitStack() as stack, _stop_on_signal() as stop, _progress() as progress, suppress(Stopped):
        scorer = stack.enter_context(_scorer(settings, judge_url, judge_model))
        if rejudge:
            run = runner.rejudge(
                dataset, out, scorer=scorer, concurrency=concurrency, progress=progress, stop=stop
            )
        else:
            run = runner.evaluate(
                stack.enter_context(_expert(data, dataset, settings)) if expert else settings,
                dataset,
                out,
                scorer=scorer,
                limit=limit,
                samples=samples,
                baseline=baseline,
                retry_failed=retry_failed,
                allow_bad_rows=allow_bad_rows,
                concurrency=concurrency,
                progress=progress,
                stop=stop,
            )
    if stop.cancelled:
        err.print("Interrupted. What was finished is kept; the same command resumes.", style="yellow")
        raise typer.Exit(130)
    if run is not None:
        _conclude(run)


def _conclude(run: "Run") -> None:
    from mmagent.cli.scores import print_summary
    from mmagent.realx_bench.run import REPORT
    from mmagent.realx_bench.summary import summarize

    if (run.folder / REPORT).exists():
        print_summary(summary := summarize(run))
        err.print(printable(f"Report: {run.folder / REPORT}"), style="dim")
        if run.complete and summary.without_errors is None:
            raise MMAgentError("every attempt had an error. Remove the cause, then add --retry-failed.")
    if not run.complete:
        raise MMAgentError("the run is unfinished. What was finished is kept; run it again to resume.")


def _expert(data: str, dataset: "Dataset", settings: Settings) -> "Agent":
    if dataset.kind != "practice":
        raise InputError("--expert solves only the practice set, which `mmagent data synth` makes")
    from mmagent.realx_bench.practice import expert_agent

    path = Path(data).expanduser()
    return expert_agent(
        path if path.is_dir() else path.parent, replace(settings, index=settings.index or dataset.index)
    )


@contextmanager
def _scorer(settings: Settings, url: str | None, model: str | None) -> Iterator["Scorer"]:
    from mmagent.realx_bench.loading import lazy_policy
    from mmagent.scoring import Judge, Scorer

    if not (url or model):
        yield Scorer()
        return
    # The agent's key is for the agent's server alone.
    key = os.environ.get("MMAGENT_JUDGE_API_KEY") or (settings.api_key if url == settings.base_url else None)
    try:
        policy = lazy_policy(Settings(model=model, base_url=url, api_key=key, device=settings.device))
    except InputError as error:
        message = str(error).replace("--model", "--judge-model").replace("--base-url", "--judge-url")
        raise InputError(f"the judge: {message}") from None
    with closing(policy):
        yield Scorer(Judge(policy, settings.cache_folder))


@contextmanager
def _stop_on_signal() -> Iterator[Stop]:
    """The first Ctrl-C or SIGTERM winds the run down. The second kills it, which the journal survives too."""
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
def _progress() -> Iterator["Progress"]:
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
