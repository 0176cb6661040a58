"""`mmagent data`"""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mmagent.cli import data_files
from mmagent.cli_support import run_options as option
from mmagent.cli_support.options import with_agent_options
from mmagent.cli_support.run_options import load_expert, open_scorer, training_data
from mmagent.cli_support.waiting import resumable, show_progress
from mmagent.errors import InputError, MMAgentError
from mmagent.render import console
from mmagent.render.console import printable
from mmagent.settings import TOOLBOX, TOOLS, Settings, options_in
from mmagent.utils.paths import user_path

app = typer.Typer(no_args_is_help=True, help="Make, collect and check data.")

Split = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: train. No other is used unless named.")
]


@app.command()
def synth(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder, or one to finish.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same items.")] = 0,
    train: Annotated[int, typer.Option(metavar="N", help="Items to train on.")] = 500,
    validation: Annotated[int, typer.Option(metavar="N", help="Items to tune on.")] = 50,
    test: Annotated[int, typer.Option(metavar="N", help="Items to score on.")] = 300,
    family: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only glance, detail, arithmetic, search or integrated."),
    ] = None,
) -> None:
    """Make the practice set: questions about images, with a corpus to search. Run it again to resume."""
    from mmagent.realx_bench.practice import synthesize

    with resumable(at_once=True), show_progress() as progress:
        synthesize(
            out, seed=seed, train=train, validation=validation, test=test, family=family, progress=progress
        )
    summary = f"a practice set of {train:,} train, {validation:,} validation and {test:,} test items"
    console.out.print(printable(f"{out}: {summary}"))


@app.command()
def tasks(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same tasks.")] = 0,
    count: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=1000, help="Tasks of each kind, or --receipts' rounds of 13."),
    ] = 1,
    receipts: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Holds sroie. Make tasks to train on, for `collect --expert`."),
    ] = None,
    closely: Annotated[
        bool, typer.Option("--closely", help="With --receipts: solutions enlarge charts and receipts.")
    ] = False,
) -> None:
    """Make example tasks for `mmagent work`, in all five forms of work."""
    from mmagent.realx_bench.example_tasks import write_examples

    if closely and not receipts:
        raise InputError("--closely goes with --receipts")
    with show_progress() as progress:
        if receipts:
            from mmagent.training.data.work.tasks import write_training_tasks

            folders = write_training_tasks(
                user_path(receipts), user_path(out), seed, count, closely, progress
            )
        else:
            folders = write_examples(user_path(out), seed, count, progress)
    names = f": {', '.join(folder.name for folder in folders)}" if count == 1 else ""
    console.out.print(printable(f"{out}: {len(folders):,} tasks{names}"))


@app.command()
@with_agent_options
def collect(
    settings: Settings,
    data: option.Data,
    out: option.Out,
    limit: option.Limit = None,
    split: Split = None,
    metric: option.Metrics = None,
    samples: option.Samples = 1,
    retry_failed: option.RetryFailed = False,
    allow_bad_rows: option.AllowBadRows = False,
    judge_url: option.JudgeUrl = None,
    judge_model: option.JudgeModel = None,
    concurrency: option.Concurrency = None,
    expert: option.Expert = False,
    from_labels: Annotated[
        bool, typer.Option("--from-labels", help="Play each row's answer and bbox, with no teacher model.")
    ] = False,
    mistakes: Annotated[
        float,
        typer.Option(
            metavar="P", min=0, max=1, help="How often --expert or --from-labels slips, and recovers."
        ),
    ] = 0.0,
) -> None:
    """Run a teacher, and keep its traces that are right and free of errors."""
    from mmagent.agent import Agent
    from mmagent.realx_bench import evaluate
    from mmagent.training.data.label_teacher import LabelAgent, count_ways
    from mmagent.training.data.sources import worth_imitating
    from mmagent.training.data.work.teacher import work_teacher

    if mistakes and not (expert or from_labels):
        raise InputError("--mistakes goes with --expert or --from-labels")
    if expert and from_labels:
        raise InputError("--expert and --from-labels are two teachers; choose one")
    dataset = training_data(data, split)
    with ExitStack() as stack, resumable() as stop, show_progress() as progress:
        teacher: Agent | Settings = settings
        if expert and dataset.kind == "work":
            if mistakes:
                raise InputError("--mistakes does not go with tasks, whose solutions have their own slips")
            teacher = stack.enter_context(work_teacher(dataset, settings))
        elif expert:
            teacher = stack.enter_context(load_expert(data, dataset, settings, mistakes))
        elif from_labels:
            teacher = stack.enter_context(LabelAgent(dataset, settings, mistakes))
        run = evaluate(
            teacher,
            dataset,
            out,
            scorer=stack.enter_context(open_scorer(settings, judge_url, judge_model, metric)),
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
    kept = [record for record in run if worth_imitating(run, record)]
    errors = sum(record.error is not None for record in run)
    console.out.print(printable(f"{out}: kept {len(kept):,} of {len(run):,} traces of {dataset.name}."))
    for way, count in count_ways(kept).most_common() if from_labels else ():
        console.out.print(f"{count:,} {way}")
    if unjudged := sum(
        not (record.correct or record.error) if expert else record.undecided and not record.metrics
        for record in run
        if not (expert and record.work_outcome)  # some solutions give up on purpose
    ):
        notice = (
            f"The expert gave up on {unjudged:,} items, for want of a tool or its result; see the report."
            if expert
            else f"{unjudged:,} answers count as wrong for want of a judge; see --judge-model."
        )
        console.err.print(notice, style="yellow")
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
    dataset, out = training_data(data, split), user_path(out)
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
@partial(with_agent_options, ignores={"max_corrections", *options_in(TOOLS, TOOLBOX)})
def rehearse(
    settings: Settings,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The demonstrations. Run again to resume.")],
    photos: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: 15 photos that come with mmagent.")
    ] = None,
    count: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="Questions to ask.")] = 300,
    closely: Annotated[
        bool,
        typer.Option("--closely", help="Ask about the text, in conversations that read the whole image."),
    ] = False,
) -> None:
    """Keep a model's own answers to ordinary questions, to mix into its fine-tuning."""
    from mmagent.realx_bench.loading import lazy_agent
    from mmagent.training.data import rehearse as rehearsing

    found = rehearsing.find_photos(photos and user_path(photos))
    settings = replace(settings, tools=(), max_corrections=0)
    with lazy_agent(settings) as agent, resumable() as stop, show_progress() as progress:
        kept = rehearsing.rehearse(agent, found, user_path(out), count, stop, progress, closely)
    console.out.print(printable(f"{out}: kept {kept:,} of {count:,} answers."))
    raise typer.Exit(int(not kept))


@app.command()
def starter(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Holds sroie, icdar2015 and grocery.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder, or one to make again.")],
) -> None:
    """Make the label tables that the starter is trained and measured on, from public data sets."""
    from mmagent.training.data.starter.tables import write_tables

    with resumable(at_once=True), show_progress() as progress:
        rows = write_tables(user_path(folder).resolve(), user_path(out), progress)
    console.out.print(printable(f"{out}: " + ", ".join(f"{name} ({n:,} rows)" for name, n in rows.items())))


app.command()(data_files.check)
app.command()(data_files.export)
app.command("import")(data_files.import_labels)
