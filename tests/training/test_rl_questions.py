"""Which questions RL gets, and in what order."""

from collections import Counter
from pathlib import Path
from random import Random

import pytest

from mmagent import Task
from mmagent.tools.ocr import TextLine
from mmagent.training.data.starter.rl_tables import rl_tables
from mmagent.training.data.starter.sources import SourceImage
from mmagent.training.data.starter.wordings import WORDINGS
from mmagent.training.rl.tasks import stratified_order


@pytest.mark.parametrize("seed", range(10))
def test_every_stretch_of_an_epoch_holds_the_subsets_in_proportion(seed):
    tasks = [Task("?", tags=(name,)) for name in Random(seed).choices("abc", (6, 3, 1), k=200)]
    order = stratified_order(tasks, str(seed))
    assert sorted(order) == list(range(200))
    assert order == stratified_order(tasks, str(seed)) != stratified_order(tasks, "another")
    whole = Counter(task.tags for task in tasks)
    for start in range(0, 200, 20):
        part = Counter(tasks[number].tags for number in order[start : start + 20])
        assert all(abs(part[name] - whole[name] / 10) < 2 for name in whole)


def test_the_starters_rl_is_validated_on_streets_that_nothing_was_trained_on():
    words = [TextLine("OPEN", (10, 10, 90, 40)), TextLine("DAILY", (95, 5, 200, 45))]
    streets = [SourceImage(Path(f"street{number}.jpg"), words) for number in range(30)]
    lines = [TextLine("ONE SHOP", (0, 0, 90, 9)), TextLine("Tea 4.50", (0, 20, 90, 29))]
    lines.append(TextLine("TOTAL 4.50", (0, 40, 90, 49)))
    fields = {"company": "ONE SHOP", "total": "4.50", "date": "1/2/2018"}
    receipts = [SourceImage(Path(f"receipt{number}.jpg"), lines, fields) for number in range(9)]
    seen = [{"image": str(street.image)} for street in streets[:15]]
    tables = rl_tables(receipts, streets, {"looks": seen, "validation-receipts": []})
    held = {row["image"] for row in tables["rl-validation"]}
    assert len(held) == 5
    assert not held & {row["image"] for row in (*seen, *tables["rl"])}
    rows = {row["category"]: row for row in tables["rl"]}
    assert (rows["total"]["bbox"], rows["total"]["quote"]) == (lines[2].box, "TOTAL 4.50")
    assert (rows["place"]["answers"], rows["place"]["bbox"]) == (["DAILY", "OPEN"], words[1].box)
    assert rows["largest"]["bbox"] == (0, 0, 1280, 720)
    assert rows["unanswerable"]["answers"] == []
    counts = Counter(row["category"] for row in tables["rl"])
    assert (counts["total"], counts["company"], counts["date"]) == (5, 1, 0)  # no row shows the date
    for wordings in WORDINGS["streets"].values():
        assert not {wordings["validation"], wordings["test"]} & set(wordings["train"])
