"""Turn probes into thresholds, and into evidence on whether to trust them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy.stats import mannwhitneyu

from mmagent.methods.speculation.calibration.probe import Probe, StepProbe
from mmagent.methods.speculation.verifier import Verification

SIGNIFICANCE = 0.05
FEWEST_SCORES = 20


@dataclass(frozen=True)
class Separation:
    """A measure of how well a score ranks good cases above bad ones."""

    auroc: float | None
    good: int
    bad: int
    p_value: float | None
    """Of an AUROC this high by chance: Mann and Whitney's test, one-sided."""

    @staticmethod
    def of(good: Sequence[float], bad: Sequence[float]) -> "Separation":
        if not (good and bad):
            return Separation(None, len(good), len(bad), None)
        if len({*good, *bad}) == 1:
            return Separation(0.5, len(good), len(bad), 1.0)
        test = mannwhitneyu(good, bad, alternative="greater")
        auroc = float(test.statistic) / (len(good) * len(bad))
        return Separation(auroc, len(good), len(bad), float(test.pvalue))

    @property
    def beats_chance(self) -> bool:
        return self.p_value is not None and self.p_value < SIGNIFICANCE


@dataclass(frozen=True)
class Cut:
    """A threshold, and what it does to the drafts that it was set on."""

    threshold: float | None
    scored: int
    rejected: int

    @staticmethod
    def rejecting(share: float, scores: Iterable[float | None]) -> "Cut":
        """Choose a threshold midway between two scores, that rejects as near to `share` as ties allow."""
        ranked = sorted(score for score in scores if score is not None)
        if not ranked:
            return Cut(None, 0, 0)
        cuts = [0, *(at for at in range(1, len(ranked)) if ranked[at - 1] < ranked[at]), len(ranked)]
        at = min(cuts, key=lambda at: abs(at - share * len(ranked)))
        if at == len(ranked):
            return Cut(math.nextafter(ranked[-1], math.inf), at, at)
        return Cut((ranked[max(at - 1, 0)] + ranked[at]) / 2, len(ranked), at)


@dataclass(frozen=True)
class ToolAgreement:
    """Counts of how often each kind of draft made the same call as the large model with reasoning."""

    steps: int
    small: int
    quick: int


@dataclass(frozen=True)
class GatePoint:
    threshold: float
    answered: int
    """Items that the small model answers alone."""
    right: int
    """Of all items, with the large model taking the rest."""


@dataclass(frozen=True)
class Findings:
    items: int
    large_right: int
    wanted_rejection: float

    dualspec: Cut
    steps: int
    steps_kept: int
    """Those that an accepted draft would take from the large model."""
    planted: Separation
    """The verifier, on steps that led to a right answer against steps from other tasks."""
    drafts: Separation
    """The verifier, on real drafts that agree with the large model against those that do not."""
    tools: dict[str, ToolAgreement]
    small_tokens: int
    large_tokens_saved: int
    """Those of the steps that are kept, less the quick drafts and one for each verdict."""

    gate: Cut
    answers: Separation
    """The gate's confidence, on the small model's right answers against its wrong ones."""
    gate_curve: tuple[GatePoint, ...]

    @staticmethod
    def of(probes: Sequence[Probe], rejection: float) -> "Findings":
        steps = [step for probe in probes for step in probe.steps]
        judged = [(step, step.drafted) for step in steps if step.drafted]
        cut = Cut.rejecting(rejection, (verdict.score for _, verdict in judged))
        kept = [step for step, verdict in judged if verdict.passes(cut.threshold or 0.0)]
        quick_tokens = sum(step.quick.tokens for step in steps if step.takes_quick)
        sure = [(probe.confidence, probe.small_right) for probe in probes if probe.confidence is not None]
        confidences = [confidence for confidence, _ in sure]
        gate = Cut.rejecting(rejection, confidences)
        curve = {gate.threshold, *(Cut.rejecting(tenths / 10, confidences).threshold for tenths in range(10))}
        thresholds = sorted(each for each in curve if each is not None)
        tools = sorted({step.tool for step in steps} - {"malformed"})
        return Findings(
            items=len(probes),
            large_right=sum(probe.large_right for probe in probes),
            wanted_rejection=rejection,
            dualspec=cut,
            steps=len(steps),
            steps_kept=len(kept),
            planted=Separation.of(
                _ranks(step.good for step in steps), _ranks(step.planted for step in steps)
            ),
            drafts=Separation.of(
                _ranks(verdict for step, verdict in judged if _agrees(step)),
                _ranks(verdict for step, verdict in judged if not _agrees(step)),
            ),
            tools={tool: _agreement(steps, tool) for tool in tools},
            small_tokens=sum(step.small.tokens for step in steps),
            large_tokens_saved=round(sum(step.tokens for step in kept) - quick_tokens - len(judged)),
            gate=gate,
            answers=Separation.of(
                [each for each, right in sure if right], [each for each, right in sure if not right]
            ),
            gate_curve=tuple(_gate_point(probes, each) for each in thresholds),
        )

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.planted.auroc is None:
            found.append(
                "The verifier could not be tested: that takes right answers, with calls that differ."
            )
        elif not self.planted.beats_chance:
            found.append(
                "The verifier is no better than chance here. The threshold will still reject its share of "
                "drafts, but not the bad ones in particular."
            )
        if self.answers.auroc is not None and not self.answers.beats_chance:
            found.append(
                "The gate's confidence is no better than chance at telling right answers from wrong."
            )
        if self.large_tokens_saved <= 0:
            found.append("DualSpec saves the large model no tokens here, so it cannot be faster.")
        for name, cut in (("DualSpec", self.dualspec), ("The gate", self.gate)):
            if 0 < cut.scored < FEWEST_SCORES:
                found.append(f"{name}'s threshold rests on only {cut.scored} scores. Use more tasks.")
        return found


def _ranks(verdicts: Iterable[Verification | None]) -> list[float]:
    """Return the verdicts' scores. A bare yes or no ranks above or below every score."""
    return [
        verdict.score if verdict.score is not None else math.inf if verdict.said_yes else -math.inf
        for verdict in verdicts
        if verdict
    ]


def _agrees(step: StepProbe) -> bool:
    return (step.quick if step.takes_quick else step.small).agrees


def _agreement(steps: Sequence[StepProbe], tool: str) -> ToolAgreement:
    own = [step for step in steps if step.tool == tool]
    return ToolAgreement(
        len(own), sum(step.small.agrees for step in own), sum(step.quick.agrees for step in own)
    )


def _gate_point(probes: Sequence[Probe], threshold: float) -> GatePoint:
    alone = [probe.confidence is not None and probe.confidence >= threshold for probe in probes]
    pairs = zip(probes, alone, strict=True)
    right = [probe.small_right if small else probe.large_right for probe, small in pairs]
    return GatePoint(threshold, sum(alone), sum(right))
