"""`mmagent train`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from mmagent.cli.console import err, printable
from mmagent.cli.waiting import show_progress
from mmagent.errors import require_extra

app = typer.Typer(no_args_is_help=True, help="Fine-tune a model to use the tools.")


@app.command()
def sft(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RECIPE] [KEY=VALUE]...",
            help="smolvlm-cpu, qwen2.5-vl-7b, qwen3-vl-8b or a YAML file; then overrides, as lora.rank=8.",
        ),
    ] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Demonstrations. Repeat for several.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="The result. Run again to resume.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The base model.")] = None,
) -> None:
    """Cold start: fine-tune on demonstrations."""
    from mmagent.training.recipe import load_recipe

    overrides = list(arguments or ())
    source = overrides.pop(0) if overrides and "=" not in overrides[0] else None
    recipe = load_recipe(source, overrides, data=data, out=out, model=model)
    require_extra("train", "Training", "torch", "peft", "trl", "datasets")
    from mmagent.training.sft.run import train_sft

    try:
        with show_progress() as progress:
            folder = train_sft(recipe, progress)
    except KeyboardInterrupt:
        err.print("Interrupted. The same command resumes from the last checkpoint.", style="yellow")
        raise typer.Exit(130) from None
    if os.environ.get("RANK", "0") == "0":
        err.print(printable(f"Use it with {'--adapter' if recipe.lora else '--model'} {folder}"))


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

    merging.merge(adapter, out, model)
    err.print(printable(f"Saved {out}"))
