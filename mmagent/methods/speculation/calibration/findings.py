"""Turn probes into thresholds, and into evidence on whether to trust them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from scipy.stats import mannwhitneyu

from mmagent.methods.speculation.calibration.probe import Probe, Trial
from mmagent.methods.speculation.verifier import Verification

SIGNIFICANCE = 0.05
FEWEST_ITEMS = 100
# A threshold fits the tasks that it was set on, and may lose about as much again on others.
TOLERATED_LOSS = 0.01
# Times vary by this much between runs.
LEAST_SPEEDUP = 1.1
_POINTS_ON_A_CURVE = 10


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
class Point:
    """What a threshold does to the tasks that it was set on."""

    threshold: float
    accepted: int
    """Drafts, up to each task's first rejection."""
    right: int
    """Of all tasks."""

    @staticmethod
    def of(trials: Sequence[Trial], threshold: float) -> "Point":
        accepted, right = zip(*(trial.at(threshold) for trial in trials), strict=True)
        return Point(threshold, sum(accepted), sum(right))


@dataclass(frozen=True)
class MethodFindings:
    scored: int
    """Drafts."""
    separation: Separation
    """Each attempt's lowest score, on those that ended right against those that ended wrong."""
    chosen: Point | None = None
    """None if no draft got a score."""
    keeps_accuracy: bool = False
    curve: tuple[Point, ...] = ()
    right: int | None = None
    """At the chosen threshold. The gate's is exact, and DualSpec's an estimate until it is `measured`."""
    speedup: float | None = None
    """The large model's time over this method's; None if it was not timed."""

    @staticmethod
    def of(trials: Sequence[Trial], least_right: float, rejection: float | None) -> "MethodFindings":
        scores = sorted(score for trial in trials for score in trial.scores)
        lowest = [(min(trial.scores), trial.right) for trial in trials if trial.scores]
        separation = Separation.of(
            [score for score, right in lowest if right], [score for score, right in lowest if not right]
        )
        if not scores:
            return MethodFindings(0, separation)
        between = [(low + high) / 2 for low, high in pairwise(scores) if low < high]
        thresholds = [math.nextafter(scores[-1], math.inf), *reversed(between), scores[0]]
        points = [Point.of(trials, threshold) for threshold in thresholds]
        if rejection is None:
            # Stop at the first that loses too much: a looser one that wins it back does so by luck.
            chosen = [points[0], *takewhile(lambda point: point.right >= least_right, points)][-1]
        else:
            wanted = rejection * len(scores)
            chosen = min(points, key=lambda point: abs(sum(s < point.threshold for s in scores) - wanted))
        shown = {chosen, points[-1], *points[:: math.ceil(len(points) / _POINTS_ON_A_CURVE)]}
        curve = tuple(sorted(shown, key=lambda point: point.threshold))
        return MethodFindings(
            len(scores), separation, chosen, chosen.right >= least_right, curve, chosen.right
        )

    def measured(self, right: int, least_right: float) -> "MethodFindings":
        """Return it with what a run at the chosen threshold got right, in place of the estimate."""
        return replace(self, right=right, keeps_accuracy=right >= least_right)

    @property
    def threshold(self) -> float | None:
        return self.chosen.threshold if self.chosen else None

    @property
    def pays(self) -> bool:
        return self.keeps_accuracy and (self.speedup or 0) >= LEAST_SPEEDUP


@dataclass(frozen=True)
class Findings:
    items: int
    large_right: int
    methods: dict[str, MethodFindings]
    """By their names in `--speculate`."""
    planted: Separation
    """The verifier, on steps that led to a right answer against steps from other tasks."""

    @staticmethod
    def of(probes: Sequence[Probe], rejection: float | None) -> "Findings":
        large_right = sum(probe.large_right for probe in probes)
        least_right = _least_right(large_right, len(probes))
        methods = {
            "dualspec": MethodFindings.of([probe.dualspec for probe in probes], least_right, rejection),
            "gate": MethodFindings.of([probe.gate for probe in probes], least_right, rejection),
        }
        planted = Separation.of(
            _ranks(verdict for probe in probes for verdict in probe.sound),
            _ranks(verdict for probe in probes for verdict in probe.planted),
        )
        return Findings(len(probes), large_right, methods, planted)

    @property
    def least_right(self) -> float:
        return _least_right(self.large_right, self.items)

    @property
    def best(self) -> str | None:
        """The fastest of the methods that pay."""
        paying = {name: method.speedup or 0 for name, method in self.methods.items() if method.pays}
        return max(paying, key=paying.__getitem__, default=None)

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.planted.auroc is None:
            found.append(
                "The verifier could not be tested: that takes right answers, with steps that differ."
            )
        elif not self.planted.beats_chance:
            found.append("The verifier is no better than chance here.")
        confidence = self.methods["gate"].separation
        if confidence.auroc is not None and not confidence.beats_chance:
            found.append(
                "The gate's confidence is no better than chance at telling right answers from wrong."
            )
        if self.items < FEWEST_ITEMS:
            found.append(
                f"The thresholds rest on only {self.items} task(s), and may lose accuracy on others. "
                f"Use {FEWEST_ITEMS} or more."
            )
        return found


def _least_right(large_right: int, items: int) -> float:
    return large_right - TOLERATED_LOSS * items


def _ranks(verdicts: Iterable[Verification]) -> list[float]:
    """Return the verdicts' scores. A bare yes or no ranks above or below every score."""
    return [
        verdict.score if verdict.score is not None else math.inf if verdict.said_yes else -math.inf
        for verdict in verdicts
    ]
