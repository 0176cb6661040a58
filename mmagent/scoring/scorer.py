"""The one scorer."""

from collections.abc import Mapping
from typing import Any

from mmagent.scoring import rules
from mmagent.scoring.judge import Judge
from mmagent.types import Score, Task


class Scorer:
    """Scores by rules, and asks `judge` about what they leave undecided. Threads may share one."""

    def __init__(self, judge: Judge | None = None) -> None:
        self._judge = judge

    @property
    def fingerprint(self) -> Mapping[str, Any]:
        """JSON that changes whenever the same answer might get another score."""
        return {"rules": rules.VERSION, "judge": self._judge.fingerprint if self._judge else None}

    def score(self, task: Task, prediction: str | None) -> Score:
        """1.0 or 0.0; None only if the judge was needed and gave no verdict."""
        ruling = rules.decide(task, prediction or "")
        if ruling.right is None and self._judge is not None:
            return self._judge.score(task, prediction or "")
        value = float(bool(ruling.right))
        return Score(value, ruling.reason, {"rules": value})
