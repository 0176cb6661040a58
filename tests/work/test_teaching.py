"""The tasks that teach checked work, on drawn receipts in SROIE's layout."""

import json
import shutil
from random import Random
from string import Formatter

import pytest

from mmagent.errors import InputError
from mmagent.images import load_image
from mmagent.prompting.profile import load_profile
from mmagent.realx_bench import Run, evaluate, open_dataset
from mmagent.settings import Settings
from mmagent.training.data.demonstration import ModelTurn, transcript
from mmagent.training.data.sources import read_demonstrations
from mmagent.training.data.starter.till import draw_receipt
from mmagent.training.data.work.draft import WORDINGS, Draft
from mmagent.training.data.work.tasks import IMPOSSIBLE, ROUND, TaskMaker, shuffled_receipts
from mmagent.training.data.work.teacher import work_teacher
from tests.scripted import answer, code

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for part in ("img", "box", "key"):
        (root / "sroie" / "train" / part).mkdir(parents=True)
    for number in range(3):
        image, rows, fields = draw_receipt(Random(number))
        folder, boxes = root / "sroie" / "train", []
        for row in rows:
            x1, y1, x2, y2 = row.box
            boxes.append(f"{x1},{y1},{x2},{y1},{x2},{y2},{x1},{y2},{row.text}\n")
        image.save(folder / "img" / f"{number}.jpg")
        (folder / "box" / f"{number}.csv").write_text("".join(boxes), "utf-8")
        (folder / "key" / f"{number}.json").write_text(json.dumps(fields))
    return root


def learnt(demonstration):
    entries = transcript(demonstration.load(), load_profile("compact"))
    return [entry.learn for entry in entries if isinstance(entry, ModelTurn)]


def test_the_solutions_pass_their_checks_or_give_up_and_never_claim_falsely(mmagent, data, tmp_path):
    assert mmagent("data", "tasks", "--receipts", data, "--closely", "--out", "tasks").returncode == 0
    done = mmagent("data", "collect", "tasks", "--expert", "--tools", "crop,python", "--out", "run")
    assert done.returncode == 0 and "for want of" not in done.stderr
    records = list(Run.open(tmp_path / "run"))
    assert sorted(record.id.partition("-")[0] for record in records) == sorted(ROUND)
    assert not any(record.false_claim for record in records)
    for record in records:
        assert record.correct != record.prediction.startswith("Cannot"), record.explanation
        assert not (record.correct and record.id.startswith(IMPOSSIBLE))
    assert any(record.correct and record.effort.repairs for record in records)


def test_a_receipt_for_one_view_is_cut_down_and_not_cropped(data, python, tmp_path):
    TaskMaker("train", shuffled_receipts(data, "train", 0), closely=False).write(
        tmp_path / "task", "ledger", 0
    )
    dataset = open_dataset(tmp_path / "task")
    teacher = work_teacher(dataset, Settings(tools=())).with_tools([python])
    (record,), (task,) = evaluate(teacher, dataset, tmp_path / "run"), dataset.rows()
    assert record.correct and record.calls.keys() == {"python"}
    assert max(load_image(task.images[0]).size) <= 640


def test_a_catalogue_with_the_right_index_and_no_copies_is_not_verified(agent, tmp_path):
    TaskMaker("train", iter(())).write(tmp_path / "task", "catalogue", 0)
    first, second = json.loads((tmp_path / "task" / "task.json").read_text())["stages"]
    (folder, index), rows = first["deliverables"], (tmp_path / "task" / "expected.csv").read_text()
    files = {f"{folder}junk.txt": "x", index: rows}
    turns = [
        code(
            f"import os\nos.mkdir({folder!r})\nfor name, text in {files}.items(): open(name, 'w').write(text)"
        ),
        answer("done"),
        code(f"open({second['deliverables']!r}, 'w').write({' '.join(second['checks'][0]['contains'])!r})"),
        answer("done"),
    ]
    (record,) = evaluate(agent(turns), open_dataset(tmp_path / "task"), tmp_path / "run")
    assert record.work_outcome == "failed" and "junk.txt" in record.explanation


@pytest.mark.parametrize("fields", [{"total": 9.0}, {"total": None}, {"date": 20180101}])
def test_a_receipts_field_that_is_not_text_is_named(data, fields, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "sroie" / "train" / "key" / "1.json").write_text(json.dumps(fields))
    with pytest.raises(InputError, match=rf"1\.json: `{next(iter(fields))}`"):
        shuffled_receipts(copy, "train", 0)


def test_training_imitates_a_repair_and_giving_up_but_not_the_work_that_was_sent_back(agent, task, tmp_path):
    slip, done = code("open('m.txt', 'w').write('7')"), answer("done")
    scripts = {
        "mended": ([slip, done, code("open('n.txt', 'w').write('7')"), done], [False, False, True, True]),
        "resigned": ([slip, done, answer("Cannot: no idea.")], [False, False, True]),
        "boastful": ([done, done], [False, False]),
    }
    dataset = open_dataset(task(instruction="Save 7.", deliverables="n.txt", repairs=1).file)
    for name, (turns, expected) in scripts.items():
        evaluate(agent(turns), dataset, tmp_path / name)
        assert list(map(learnt, read_demonstrations(tmp_path / name / "trajectories"))) == [expected]


def test_no_wording_of_the_other_splits_is_trained_on(tmp_path):
    for key in WORDINGS.keys() - {"terms"}:
        blanks = {name: "" for text in WORDINGS[key] for _, name, _, _ in Formatter().parse(text) if name}
        train, validation, test = (
            {Draft(tmp_path, Random(seed), split).word(key, **blanks) for seed in range(100)}
            for split in ("train", "validation", "test")
        )
        assert not (train & validation or train & test or validation & test), key


def test_a_task_without_a_solution_and_a_folder_without_receipts_are_named(examples, tmp_path):
    with pytest.raises(InputError, match=r"solution\.json: --expert needs"):
        work_teacher(open_dataset(examples / "sign"), Settings(tools=()))
    with pytest.raises(InputError, match=r"sroie.train: no such file"):
        shuffled_receipts(tmp_path, "train", 0)
