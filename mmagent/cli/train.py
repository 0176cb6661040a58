"""`mmagent train`"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from mmagent.cli.export import export, push
from mmagent.cli_support import run_options as option
from mmagent.cli_support.options import with_agent_options
from mmagent.cli_support.run_options import open_scorer, training_data
from mmagent.cli_support.waiting import resumable, show_progress
from mmagent.errors import require_extra
from mmagent.render.console import err, printable
from mmagent.settings import SAMPLING, SECOND_MODEL, TAMPERING, Settings, options_in
from mmagent.utils.paths import user_path

app = typer.Typer(no_args_is_help=True, help="Fine-tune a model to use the tools.")

# The trainer sets the first of these, and RL learns from one model's own, unaltered turns.
_NOT_FOR_RL = {"base_url", *SAMPLING, "extra_body", "seed", "dtype", "device"} | options_in(
    SECOND_MODEL, TAMPERING
)


@app.command()
def sft(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RECIPE] [KEY=VALUE]...",
            help="smolvlm-cpu, qwen2.5-vl-7b, qwen3-vl-8b or a YAML file; then overrides, as lora.rank=8.",
        ),
    ] = None,
    data: option.Demonstrations = None,
    out: option.ResultFolder = None,
    model: option.BaseModelName = None,
    adapter: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Go on from this adapter: starter, a folder or a hub id."),
    ] = None,
    instructions: option.Instructions = None,
) -> None:
    """Cold start: fine-tune on demonstrations."""
    from mmagent.training.recipe import load_recipe

    recipe = load_recipe(
        *option.split_recipe(arguments),
        data=data,
        out=out,
        model=model,
        adapter=adapter,
        instructions=instructions,
    )
    require_extra("train", "Training", "torch", "peft", "trl", "datasets")
    from mmagent.training.sft.run import train_sft

    with resumable(at_once=True), show_progress() as progress:
        folder = train_sft(recipe, progress)
    option.announce_result("--adapter" if recipe.lora else "--model", folder)


@app.command()
@partial(with_agent_options, refuses=_NOT_FOR_RL)
def rl(
    flags: dict[str, Any],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RECIPE] [KEY=VALUE]...",
            help="smolvlm-cpu, starter, qwen2.5-vl-7b, qwen3-vl-8b or a YAML file; then overrides.",
        ),
    ] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Questions with answers. Repeat for several.")
    ] = None,
    validation: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Questions that choose the best step. Default: some of --data."),
    ] = None,
    out: option.ResultFolder = None,
    metric: option.Metrics = None,
    judge_url: option.JudgeUrl = None,
    judge_model: option.JudgeModel = None,
) -> None:
    """Reinforcement learning: go on from a cold-start --adapter, rewarding right answers."""
    from mmagent.training.recipe import load_rl_recipe

    recipe = load_rl_recipe(*option.split_recipe(arguments), data=data, validation=validation, out=out)
    if metric:
        recipe = replace(recipe, reward=replace(recipe.reward, metric=tuple(metric)))
    defaults = {key: value for key, value in recipe.agent.items() if key != "model" or "adapter" not in flags}
    settings = Settings.resolve(**(defaults | flags))
    datasets = [training_data(source, recipe.split) for source in recipe.data]
    validation_sets = [option.open_split(source, None, "validation") for source in recipe.validation]
    require_extra("train", "Training", "torch", "peft", "trl", "datasets")
    from mmagent.training.rl.run import train_rl
    from mmagent.training.rl.validation import kept_its_start

    with (
        resumable(at_once=True),
        open_scorer(settings, judge_url, judge_model) as scorer,
        show_progress() as progress,
    ):
        folder = train_rl(recipe, settings, datasets, scorer, progress, validation_sets)
    if kept_its_start(folder):
        option.announce(f"RL did not help, so {folder} holds the weights that it began from.")
    else:
        option.announce_result("--adapter", folder)


@app.command()
def pipeline(
    name: Annotated[str, typer.Argument(metavar="PIPELINE", help="starter, ablation, qwen or a YAML file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Holds every stage's work. Run again to resume.")],
    variables: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    processes: Annotated[
        int, typer.Option(metavar="N", min=1, help="For training and evaluation: one for each GPU.")
    ] = 1,
) -> None:
    """Run data, training, evaluation and the comparison in turn, skipping the stages that are done."""
    from mmagent.training.pipeline import load_pipeline, run_pipeline

    out = user_path(out).resolve()
    stages = load_pipeline(name, variables or (), out)
    with resumable(at_once=True):
        run_pipeline(stages, out, processes, lambda line: err.print(printable(line), style="bold"))


@app.command()
def merge(
    adapter: Annotated[str, typer.Argument(metavar="ADAPTER", help="A folder or hub id.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the whole model.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The base model, if it has moved.")
    ] = None,
) -> None:
    """Fold an adapter into its base model, for vLLM and other servers."""
    require_extra("local", "Merging", "torch", "peft")
    from mmagent.training import merge as merging

    with resumable(at_once=True):
        merging.merge(adapter, user_path(out), model)
    err.print(printable(f"Saved {out}"))


app.command()(export)
app.command()(push)
