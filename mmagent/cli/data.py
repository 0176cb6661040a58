"""`mmagent data`"""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mmagent.cli import console
from mmagent.cli import run_options as option
from mmagent.cli.console import printable
from mmagent.cli.options import with_agent_options
from mmagent.cli.run_options import load_expert, open_scorer
from mmagent.cli.waiting import resumable, show_progress
from mmagent.errors import InputError, MMAgentError, require_extra
from mmagent.files import check_writable
from mmagent.settings import Settings

if TYPE_CHECKING:
    from mmagent.realx_bench.datasets import Dataset
    from mmagent.trajectory import Trajectory

app = typer.Typer(no_args_is_help=True, help="Make, collect and check data.")

MAX_FINDINGS_SHOWN = 10

Split = Annotated[str | None, typer.Option(metavar="NAME", help="Default: train, where there are several.")]
Source = Annotated[
    Path,
    typer.Argument(metavar="SOURCE", help="A run, saved trajectories, or DeepEyesV2's SFT folder or zip."),
]


@app.command()
def synth(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder, or one to finish.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same items.")] = 0,
    train: Annotated[int, typer.Option(metavar="N", help="Items to train on.")] = 500,
    validation: Annotated[int, typer.Option(metavar="N", help="Items to tune on.")] = 50,
    test: Annotated[int, typer.Option(metavar="N", help="Items to score on.")] = 300,
) -> None:
    """Make the practice set: questions about images, with a corpus to search. Run it again to resume."""
    from mmagent.realx_bench.practice import synthesize

    with show_progress() as progress:
        synthesize(out, seed=seed, train=train, validation=validation, test=test, progress=progress)
    summary = f"a practice set of {train:,} train, {validation:,} validation and {test:,} test items"
    console.out.print(printable(f"{out}: {summary}"))


@app.command()
@with_agent_options
def collect(
    settings: Settings,
    data: option.Data,
    out: option.Out,
    limit: option.Limit = None,
    split: Split = None,
    samples: option.Samples = 1,
    retry_failed: option.RetryFailed = False,
    allow_bad_rows: option.AllowBadRows = False,
    judge_url: option.JudgeUrl = None,
    judge_model: option.JudgeModel = None,
    concurrency: option.Concurrency = None,
    expert: option.Expert = False,
    mistakes: Annotated[
        float, typer.Option(metavar="P", min=0, max=1, help="How often --expert slips and then recovers.")
    ] = 0.0,
) -> None:
    """Run a teacher, and keep its traces that are right and free of errors."""
    from mmagent.realx_bench import evaluate
    from mmagent.training.data.sources import kept_folders

    if mistakes and not expert:
        raise InputError("--mistakes goes with --expert")
    dataset = _training_data(data, split)
    with ExitStack() as stack, resumable() as stop, show_progress() as progress:
        run = evaluate(
            stack.enter_context(load_expert(data, dataset, settings, mistakes)) if expert else settings,
            dataset,
            out,
            scorer=stack.enter_context(open_scorer(settings, judge_url, judge_model)),
            limit=limit,
            samples=samples,
            retry_failed=retry_failed,
            allow_bad_rows=allow_bad_rows,
            concurrency=concurrency,
            progress=progress,
            stop=stop,
        )
    if run is None:
        return
    kept, errors = sum(1 for _ in kept_folders(run)), sum(record.error is not None for record in run)
    console.out.print(printable(f"{out}: kept {kept:,} of {len(run):,} traces of {dataset.name}."))
    if errors:
        console.err.print(f"{errors:,} attempts had an error; --retry-failed redoes them.", style="yellow")
    if not run.complete:
        raise MMAgentError("the run is unfinished. What was finished is kept; run it again to resume.")
    raise typer.Exit(int(not kept))


@app.command()
@with_agent_options
def curate(
    settings: Settings,
    data: option.Data,
    out: option.Out,
    limit: option.Limit = None,
    split: Split = None,
    samples: option.Samples = 8,
    most_solved: Annotated[
        int, typer.Option(metavar="N", min=0, help="Drop items solved more often than this without tools.")
    ] = 2,
    retry_failed: option.RetryFailed = False,
    allow_bad_rows: option.AllowBadRows = False,
    judge_url: option.JudgeUrl = None,
    judge_model: option.JudgeModel = None,
    concurrency: option.Concurrency = None,
) -> None:
    """Drop easy items, and split the rest for RL and cold start. Default temperature: 1."""
    from mmagent.realx_bench.loading import lazy_agent
    from mmagent.training.data import curate as curating

    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError(
            "curate runs in one process; to use several GPUs, serve the model and pass --base-url"
        )
    dataset = _training_data(data, split)
    settings = replace(
        settings, temperature=settings.temperature or 1.0, index=settings.index or dataset.index
    )
    with ExitStack() as stack, resumable() as stop, show_progress() as progress:
        counts = curating.curate(
            stack.enter_context(lazy_agent(settings)),
            dataset,
            out,
            scorer=stack.enter_context(open_scorer(settings, judge_url, judge_model)),
            limit=limit,
            samples=samples,
            most_solved=most_solved,
            retry_failed=retry_failed,
            allow_bad_rows=allow_bad_rows,
            concurrency=concurrency,
            progress=progress,
            stop=stop,
        )
    console.out.print(f"{counts.easy:,} easy without tools, and dropped")
    console.out.print(printable(f"{counts.rl:,} solved with tools: {out / curating.RL}"))
    console.out.print(printable(f"{counts.cold_start:,} still unsolved: {out / curating.COLD_START}"))
    if counts.undecided:
        console.out.print(f"{counts.undecided:,} undecided because of errors; --retry-failed redoes those")


@app.command()
def check(
    source: Source,
    against: Annotated[str | None, typer.Option(metavar="DATA", help="A test set to look for in it.")] = None,
    execute: Annotated[bool, typer.Option("--execute", help="Run its Python again, and compare.")] = False,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Count lengths in this model's tokens.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Report bad rows, lengths, the tool mix and overlap with a test set. Exit 1 if anything is wrong."""
    from mmagent.realx_bench import open_dataset
    from mmagent.tools.builtin import make_tool
    from mmagent.training.data import check as checking
    from mmagent.training.data.overlap import HeldOut
    from mmagent.training.data.sources import counted, read_demonstrations

    settings = Settings.resolve(model=model)
    length: Callable[[Trajectory], int] = checking.characters
    if model:
        require_extra("train", "--model", "torch", "datasets")
        from mmagent.training.sft.examples import token_counter

        length = token_counter(settings)
    held_out = HeldOut(open_dataset(against)) if against else None
    checker = checking.Checker(length, held_out, make_tool("python", settings) if execute else None)
    name = hashlib.sha256(repr((source.resolve(), against, execute, model)).encode()).hexdigest()[:16]
    with show_progress() as progress:
        demonstrations = counted(read_demonstrations(source), "Checking", progress)
        results = checker.check_all(demonstrations, settings.cache_folder / "checks-1" / f"{name}.jsonl")
    report = checking.summarize(results, "tokens" if model else "characters")
    if as_json:
        print(json.dumps(report))
    else:
        _print_check(report)
    raise typer.Exit(int(any(report[kind] for kind in checking.FINDINGS)))


@app.command()
def export(
    source: Source,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets json/, images/ and dataset_info.json.")],
    profile: Annotated[
        str, typer.Option(metavar="NAME", help="The dialect, or a profile file.")
    ] = "deepeyes",
) -> None:
    """Write demonstrations in DeepEyesV2's SFT format, for LLaMA-Factory."""
    from mmagent.protocol.profile import load_profile
    from mmagent.training.data import export as exporting
    from mmagent.training.data.sources import counted, read_demonstrations

    if source.resolve().is_relative_to(out.resolve()):
        raise InputError(f"--out {out}: that would write over the source; choose another folder")
    check_writable(out, "--out")
    with show_progress() as progress:
        demonstrations = counted(read_demonstrations(source), "Exporting", progress)
        rows = exporting.export(demonstrations, out, load_profile(profile))
    console.out.print(printable(f"{out / exporting.TABLE}: {rows:,} rows"))


def _training_data(data: str, split: str | None) -> "Dataset":
    """Unlike evaluation, this must not reach for the test split by itself."""
    from mmagent.realx_bench import open_dataset

    if split is None:
        with suppress(InputError):  # it has no splits
            return open_dataset(data, split="train")
    return open_dataset(data, split=split)


def _print_check(report: dict[str, Any]) -> None:
    from mmagent.training.data.check import FINDINGS

    lines = [f"{report['rows']:,} rows, {report['rows_without_tools']:,} of them with no call"]
    lines.append(
        "Calls: " + (", ".join(f"{tool} {n:,}" for tool, n in report["tool_calls"].items()) or "none")
    )
    for unit, spread in report["lengths"].items():
        lines.append(
            f"{unit.capitalize()}: " + ", ".join(f"{name} {value:,}" for name, value in spread.items())
        )
    for kind in FINDINGS:
        if found := report[kind]:
            lines.append(f"{kind.replace('_', ' ').capitalize()} ({len(found):,}; --json lists them all):")
            lines += [f"  {finding}" for finding in found[:MAX_FINDINGS_SHOWN]]
    console.out.print(printable("\n".join(lines)))
