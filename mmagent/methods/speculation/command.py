"""`mmagent calibrate`"""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmagent.cli_support import run_options as option
from mmagent.cli_support.options import with_agent_options
from mmagent.cli_support.waiting import resumable, show_progress
from mmagent.methods.speculation import Speculation
from mmagent.render.console import err, printable
from mmagent.render.console import out as console
from mmagent.settings import SECOND_MODEL, Settings, options_in
from mmagent.utils.paths import user_path

if TYPE_CHECKING:
    from mmagent.methods.speculation.calibration.findings import Findings, MethodFindings, Separation

_TITLES = {"dualspec": "DualSpec", "gate": "The gate"}


def add_commands(app: typer.Typer, train: typer.Typer) -> None:
    others = options_in(SECOND_MODEL) - vars(Speculation()).keys()
    ignored = ("speculate", "calibration", "draft_threshold")
    app.command(rich_help_panel="Research")(with_agent_options(calibrate, ignores=ignored, refuses=others))


def calibrate(
    settings: Settings,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Held-out tasks: anything that eval reads.")],
    out: option.Out,
    reject: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Reject this share of drafts. Default: enough to keep accuracy."),
    ] = None,
    limit: option.Limit = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Default: validation.")] = None,
    judge_url: option.JudgeUrl = None,
    judge_model: option.JudgeModel = None,
    concurrency: option.Concurrency = None,
) -> None:
    """Set the thresholds for --draft-model, and say which kind of speculation pays."""
    from mmagent.methods.speculation.calibration import run

    dataset, out = option.open_split(data, split, "validation"), user_path(out)
    with (
        resumable() as stop,
        show_progress() as progress,
        option.open_scorer(settings, judge_url, judge_model) as scorer,
    ):
        findings = run.calibrate(
            settings,
            dataset,
            out,
            rejection=reject,
            limit=limit,
            scorer=scorer,
            concurrency=concurrency,
            progress=progress,
            stop=stop,
        )
        console.print(printable("\n".join(_describe(findings))))
        for warning in findings.warnings:
            err.print(f"Warning: {warning}", style="yellow")
        advice = [""]
        if reject is None:
            advice += _verdicts(findings, out, Speculation.of(settings))
        else:
            advice.append("Leave out --reject to try the thresholds, and learn which method pays.")
        console.print(printable("\n".join(advice)), soft_wrap=True)


def _describe(found: "Findings") -> Iterator[str]:
    yield f"The large model alone: {found.large_right} of {found.items} right."
    for name, method in found.methods.items():
        yield f"\n{_TITLES[name]}"
        if name == "dualspec":
            yield f"  Verifier, sound steps against planted ones: {_separation(found.planted)}"
        yield f"  Scores of drafts, right answers against wrong ones: {_separation(method.separation)}"
        if method.curve:
            yield f"\n   Threshold  Drafts accepted, of {method.scored:<5} Right in all"
        for point in method.curve:
            chosen = "  <" if point == method.chosen else ""
            yield f"  {point.threshold:10.6f}  {point.accepted:15}  {point.right:21}{chosen}"


def _verdicts(found: "Findings", out: Path, options: Speculation) -> Iterator[str]:
    for name, method in found.methods.items():
        verdict = "pays" if method.pays else "does not pay"
        yield f"{_TITLES[name]} {verdict}: {_reason(method, found)}."
    use, dualspec = "Use", found.methods["dualspec"]
    accepts_all = dualspec.chosen and dualspec.chosen.accepted == dualspec.scored
    if options.draft_answers and accepts_all and dualspec.keeps_accuracy:
        yield "Accuracy held without the verifier, so the drafter alone may do as well. Score it with eval."
        use = "If it does worse, use"
    if found.best is None:
        yield f"{use} the large model alone."
        return
    flags = ["--speculate", found.best, "--calibration", str(out)]
    if found.best == "dualspec":
        flags += ["--draft-answers"] * options.draft_answers
        flags += ["--long-thought", str(options.long_thought)] * (
            options.long_thought != Speculation.long_thought
        )
    yield f"{use} {shlex.join(flags)}"


def _reason(method: "MethodFindings", found: "Findings") -> str:
    if method.chosen is None:
        return "no draft got as far as a score, or the server gives no log-probs"
    if not method.chosen.accepted:
        return "its threshold accepts no draft"
    speed = "" if method.speedup is None else f"{method.speedup:.2f} times the large model's speed, and "
    return f"{speed}{method.right} right against {found.large_right}"


def _separation(found: "Separation") -> str:
    counts = f"{found.good} against {found.bad}"
    if found.auroc is None:
        return f"no AUROC ({counts})"
    return f"AUROC {found.auroc:.2f} ({counts}, p = {found.p_value:.2g})"
