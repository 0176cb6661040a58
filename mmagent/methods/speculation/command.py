"""`mmagent calibrate`"""

from collections.abc import Iterator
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
    from mmagent.methods.speculation.calibration.findings import Cut, Findings, Separation


def add_commands(app: typer.Typer, train: typer.Typer) -> None:
    others = options_in(SECOND_MODEL) - vars(Speculation()).keys()
    ignored = ("speculate", "calibration", "draft_threshold")
    app.command(rich_help_panel="Research")(with_agent_options(calibrate, ignores=ignored, refuses=others))


def calibrate(
    settings: Settings,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Held-out tasks: anything that eval reads.")],
    out: option.Out,
    reject: Annotated[float, typer.Option(metavar="SHARE", help="Of scored drafts, from 0 to 1.")] = 0.2,
    limit: option.Limit = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Default: validation.")] = None,
    judge_url: option.JudgeUrl = None,
    judge_model: option.JudgeModel = None,
    concurrency: option.Concurrency = None,
) -> None:
    """Set the thresholds for --draft-model, and test whether its drafts can be judged."""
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
        err.print(printable(f"To use these thresholds, add --calibration {out}"), style="dim")


def _describe(found: "Findings") -> Iterator[str]:
    yield f"The large model alone: {found.large_right} of {found.items} right, in {found.steps} steps."
    yield "\nDualSpec"
    yield f"  {_cut(found.dualspec)}"
    yield f"  Drafts would take {found.steps_kept} of the {found.steps} steps."
    yield f"  Verifier, good steps against planted ones: {_separation(found.planted)}"
    yield f"  Verifier, drafts that agree with the large model against the rest: {_separation(found.drafts)}"
    if (saved := found.large_tokens_saved) > 0:
        yield (
            f"  {found.small_tokens:,} small tokens save {saved:,} large ones, so it can pay only if the "
            f"drafter is over {found.small_tokens / saved:.1f} times as fast."
        )
    width = max(map(len, ["Same action", *found.tools]))
    yield f"\n  {'Same action':{width}}  Steps  Small model  Large, no reasoning"
    for tool, agreed in found.tools.items():
        yield f"  {tool:{width}}  {agreed.steps:5}  {agreed.small:11}  {agreed.quick:19}"
    yield "\nAnswer gate"
    yield f"  {_cut(found.gate)}"
    yield f"  Confidence, right answers against wrong ones: {_separation(found.answers)}"
    if found.gate_curve:
        yield "\n  Threshold  Answered alone  Right in all"
    for point in found.gate_curve:
        chosen = "  <" if point.threshold == found.gate.threshold else ""
        yield f"  {point.threshold:9.6f}  {point.answered:14}  {point.right:12}{chosen}"


def _cut(cut: "Cut") -> str:
    if cut.threshold is None:
        return "No threshold: no draft got as far as a score, or the server gives no log-probs."
    share = cut.rejected / cut.scored
    return (
        f"Threshold {cut.threshold:.6g} rejects {cut.rejected} of {cut.scored} scored drafts ({share:.0%})."
    )


def _separation(found: "Separation") -> str:
    counts = f"{found.good} against {found.bad}"
    if found.auroc is None:
        return f"no AUROC ({counts})"
    return f"AUROC {found.auroc:.2f} ({counts}, p = {found.p_value:.2g})"
