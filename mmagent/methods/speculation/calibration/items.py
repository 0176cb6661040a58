"""Pair each task's two attempts, and probe them."""

import logging
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

from mmagent.errors import MMAgentError
from mmagent.methods.speculation.calibration.examples import Attempt, Labeller
from mmagent.methods.speculation.calibration.probe import Probe, Prober
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.run import Run
from mmagent.scoring import Scorer
from mmagent.types import Task
from mmagent.utils.files import write_json

log = logging.getLogger(__name__)


class Items:
    """The tasks that have an attempt of the large model's and a drafted one, by their place in the data."""

    def __init__(self, own: Run, drafted: Run, dataset: Dataset, scorer: Scorer, labeller: Labeller) -> None:
        self._runs, self._scorer, self._labeller = (own, drafted), scorer, labeller
        self._records = {
            both[0].position: both
            for both in zip(own, drafted, strict=True)
            if not any(record.error for record in both)
        }
        if not self._records:
            raise MMAgentError("every item had an error. Remove the cause, and run the same command again.")
        if left_out := len(own) - len(self._records):
            log.warning("%d item(s) had an error, and are left out.", left_out)
        rows = enumerate(islice(dataset.rows(), own.manifest.items))
        self._tasks = {at: replace(row, images=()) for at, row in rows if isinstance(row, Task)}
        self.positions = list(self._records)

    def probe(self, position: int, prober: Prober, folder: Path) -> Probe:
        record, unjudged = self._records[position][0], []

        def is_right(answer: str) -> bool:
            if (score := self._scorer.score(self._tasks[position], answer)).value is None:
                unjudged.append(score.explanation)
            return score.value == 1

        large, drafted = map(Attempt.of, self._runs, self._records[position])
        found = prober.probe(
            large, drafted, self._labeller.examples(record, large, drafted, is_right), is_right
        )
        if unjudged:
            log.warning("Item %.80s counts as wrong until this is run again. %s", record.id, unjudged[0])
        else:
            write_json(folder / f"{position}.json", asdict(found))
        return found
