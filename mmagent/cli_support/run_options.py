"""Options and steps shared by the commands that evaluate or train on a data set."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmagent.errors import InputError
from mmagent.render.console import err, printable
from mmagent.settings import Settings
from mmagent.utils.config import read_variable
from mmagent.utils.paths import user_path

if TYPE_CHECKING:
    from mmagent.agent import Agent
    from mmagent.realx_bench.datasets import Dataset
    from mmagent.scoring import Scorer

log = logging.getLogger(__name__)

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A benchmark (see eval --list), file.py:name, a hub id, a file or a folder."
    ),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The run's folder. Run again to resume.")]
Limit = Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the first N items.")]
Samples = Annotated[int, typer.Option(metavar="K", min=1, help="Attempts at each item.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Redo attempts that had an error.")]
AllowBadRows = Annotated[
    bool, typer.Option("--allow-bad-rows", help="Go on past bad rows, and count them as errors.")
]
JudgeUrl = Annotated[
    str | None, typer.Option(metavar="URL", envvar="MMAGENT_JUDGE_URL", help="The judge's endpoint.")
]
JudgeModel = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", envvar="MMAGENT_JUDGE_MODEL", help="The judge; local if it has no endpoint."
    ),
]
Metrics = Annotated[
    list[str] | None,
    typer.Option("--metric", metavar="NAME", help="A built-in metric, or file.py:name. Repeat for several."),
]
Concurrency = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Attempts at once. Default: 16; 4 to 12 on a CPU.")
]
SchemaFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A JSON Schema. The answer is an object that follows it.")
]
Expert = Annotated[bool, typer.Option("--expert", help="Run the practice set's scripted solver.")]
Demonstrations = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="Demonstrations. Repeat for several.")
]
ResultFolder = Annotated[str | None, typer.Option(metavar="DIR", help="The result. Run again to resume.")]
Instructions = Annotated[
    str | None,
    typer.Option(metavar="TEXT|@FILE", help="Added to each system prompt, and saved with the result."),
]
BaseModelName = Annotated[str | None, typer.Option(metavar="NAME", help="The base model.")]


def split_recipe(arguments: list[str] | None) -> tuple[str | None, list[str]]:
    """Return the recipe, if one is named, and the overrides."""
    words = arguments or []
    return (words[0], words[1:]) if words and "=" not in words[0] else (None, words)


def announce(line: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        err.print(printable(line))


def announce_result(flag: str, folder: Path) -> None:
    announce(f"Use it with {flag} {folder}")


def open_split(data: str, split: str | None, default: str) -> "Dataset":
    """Open `split`, or else `default`, and never the test split unasked. A single file has no splits."""
    from mmagent.realx_bench import open_dataset
    from mmagent.realx_bench.datasets.sources import PRACTICE_MANIFEST

    path = user_path(data)
    is_table = os.path.isfile(path) and path.name != PRACTICE_MANIFEST  # noqa: PTH113 (Path's can raise)
    return open_dataset(data, split=split or (None if is_table else default))


def training_data(data: str, split: str | None) -> "Dataset":
    dataset = open_split(data, split, "train")
    if dataset.kind not in ("practice", "work", "custom"):
        log.warning("%s is a benchmark. A model trained on this can no longer be scored on it.", dataset.name)
    return dataset


def load_expert(data: str, dataset: "Dataset", settings: Settings, mistakes: float = 0.0) -> "Agent":
    if dataset.kind != "practice":
        raise InputError("--expert solves only the practice set, which `mmagent data synth` makes")
    from mmagent.realx_bench.practice import expert_agent

    path = user_path(data)
    return expert_agent(
        path if path.is_dir() else path.parent,
        replace(settings, index=settings.index or dataset.index),
        mistakes,
    )


@contextmanager
def open_scorer(
    settings: Settings, url: str | None, model: str | None, metrics: Sequence[str] | None = None
) -> Iterator["Scorer"]:
    from mmagent.realx_bench.loading import lazy_policy
    from mmagent.scoring import Judge, Scorer

    if not (url or model):
        yield Scorer(metrics=metrics or ())
        return
    # The agent's key is for the agent's server alone.
    key = read_variable("MMAGENT_JUDGE_API_KEY") or (settings.api_key if url == settings.base_url else None)
    try:
        policy = lazy_policy(Settings(model=model, base_url=url, api_key=key, device=settings.device))
    except InputError as error:
        message = str(error).replace("--model", "--judge-model").replace("--base-url", "--judge-url")
        raise InputError(f"the judge: {message}") from None
    with closing(policy):
        yield Scorer(Judge(policy, settings.cache_folder), metrics or ())
