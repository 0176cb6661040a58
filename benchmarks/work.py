"""Checked work: the starter before and after it is taught, scripted players, and kills and resumes.

Without --adapter it first runs the `work` pipeline. It measures no time, and resumes when it is run again.
"""

import argparse
import csv
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import count, product
from pathlib import Path

import numpy as np
from PIL import Image
from shared_features import shared_features
from work_tasks import SETS, write_sets

from mmagent import Agent
from mmagent.cli_support.waiting import show_progress
from mmagent.errors import InputError
from mmagent.realx_bench import evaluate, open_dataset
from mmagent.realx_bench.example_tasks import KINDS
from mmagent.scoring import Scorer
from mmagent.settings import Settings
from mmagent.tools.crop import CROP_TOOL
from mmagent.tools.python import PythonTool
from mmagent.training.data.work.teacher import SOLUTION, work_teacher
from mmagent.work import load_task, run_task
from mmagent.work.journal import WorkJournal
from mmagent.work.runner import judge_attempt

sys.path.insert(0, str(Path(__file__).parents[1]))  # for the tests' scripted players

from tests.scripted import ScriptedPolicy
from tests.work.solvers import files_in, player

HEADLINE = ("drawn", "real")
PARTS = ("taught", "one-view", "starter", "scripted", "kills")
TOOLS = ("crop", "python")
PYTHON = PythonTool(timeout=600)


def play(task: Path, workspace: Path, manner: str = "right"):
    """The verdict, and how many turns the model was asked for."""
    policy = ScriptedPolicy(player(task, manner))
    verdict = run_task(Agent(policy, [CROP_TOOL, PYTHON]), load_task(task), workspace, concurrency=1)
    return verdict, sum(len(conversation.samplings) for conversation in policy.conversations)


def scripted(tasks: list[Path], scratch: Path) -> dict:
    outcomes = {manner: Counter() for manner in ("right", "idle", "boastful", "wrong")}
    for manner, task in product(outcomes, tasks):
        verdict, _ = play(task, scratch / f"{manner}-{task.name}", manner)
        outcomes[manner].update({verdict.outcome: 1, "false_claims": verdict.false_claim})
    return outcomes


def play_until_killed(task: Path, workspace: Path, entry: int, noted: bool) -> None:
    """SIGKILL comes when the journal's `entry` is done, just before or just after it is written."""
    note, entries = WorkJournal.note, count()

    def note_or_die(*arguments) -> None:
        fatal = next(entries) == entry
        if noted or not fatal:
            note(*arguments)
        if fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    WorkJournal.note = note_or_die
    play(task, workspace)


def kills(tasks: list[Path], scratch: Path) -> dict:
    def journal(workspace: Path) -> list[str]:
        file = Path(f"{workspace}.journal", "journal.jsonl")
        return [json.loads(line)["key"] for line in file.read_text().splitlines()] if file.exists() else []

    totals = Counter()
    for task in tasks:
        _, turns = play(task, whole := scratch / f"whole-{task.name}")
        for entry, noted in product(range(len(journal(whole))), (False, True)):
            workspace = scratch / f"killed-{task.name}-{entry}-{noted}"
            arguments = (task, workspace, entry, noted)
            process = multiprocessing.get_context("fork").Process(target=play_until_killed, args=arguments)
            process.start()
            process.join()
            finished = sum(", turn " in key for key in journal(workspace))
            verdict, asked = play(task, workspace)
            totals.update(
                kills=process.exitcode == -signal.SIGKILL,
                verified=verdict.outcome == "verified",
                same_files=files_in(workspace) == files_in(whole),
                steps_repeated=finished + asked - turns,
            )
    return totals


def real(adapter: str, tasks: Path, out: Path, concurrency: int | None) -> dict:
    """Count the outcomes of one set of tasks, in all and by kind."""
    dataset, settings = open_dataset(tasks), Settings(adapter=adapter, tools=TOOLS)
    with shared_features(out.parents[1] / "features"), show_progress() as progress:
        run = evaluate(settings, dataset, out, concurrency=concurrency, progress=progress)
    totals, by_kind = Counter(), defaultdict(Counter)
    for task, record in zip(dataset.rows(), run, strict=True):
        counts = {"tasks": 1, "verified": 0} | {record.work_outcome or "error": 1}
        if effort := record.effort:
            folder, solved = run.folder / record.folder, out.parents[1] / "solved" / tasks.name / task.id
            findings = judge_attempt(task, effort, folder, Scorer()).findings
            failed = [finding for finding in findings if finding.status == "failed"]
            counts |= {
                "false_claims": record.false_claim,
                "gave_up": record.work_outcome == "failed" and not effort.claimed,
                "only_hidden_checks_failed": bool(failed) and all(finding.hidden for finding in failed),
                "sent_back": effort.repairs > 0,
                "recovered": effort.repairs > 0 and record.correct,
            }
            if tasks.name != "untaught":  # they have no solution
                counts["false_verified"] = record.correct and not is_as_solved(
                    task, folder, effort.answer, solved
                )
        totals.update({key: int(value) for key, value in counts.items()})
        by_kind[record.id.partition("-")[0]].update(tasks=1, verified=int(record.correct))
    return {**totals, "by_kind": by_kind}


def is_as_solved(task, attempt: Path, answer: str, workspace: Path) -> bool:
    """Audit a verdict without its checks: compare the work with that of a script that knows the labels."""
    if task.file.with_name(SOLUTION).exists():
        teacher = work_teacher(open_dataset(task.file), Settings(tools=()))
        verdict = run_task(Agent(teacher.policy, [CROP_TOOL, PYTHON], teacher.profile), task, workspace)
    else:
        verdict, _ = play(task.file.parent, workspace)
    assert verdict.outcome == "verified", task.id
    ours, theirs = attempt / "delivered", Path(f"{workspace}.journal", "delivered")
    if not (files := files_in(theirs)):
        return verdict.effort.answer.casefold() in re.findall(r"\w+", answer.casefold())
    if files.keys() != files_in(ours).keys():
        return False
    if task.id.startswith("redact"):
        (file,), (photo,) = files, task.images
        return hides_the_print(photo, ours / file, task.stages[0].checks[1].covered[0])
    return all(content(ours / file) == content(theirs / file) for file in files)


def hides_the_print(photo: Path, redacted: Path, box) -> bool:
    """Whether the print is one colour, and at most 2% of the photo has changed."""
    before, after = (Image.open(file).convert("RGB") for file in (photo, redacted))
    return len(after.crop(box).getcolors(1 << 24)) == 1 and (np.array(before) != after).any(2).mean() <= 0.02


def content(file: Path) -> object:
    """What a file says, whatever the order of its rows, its case, and the spelling of its numbers."""

    def cell(value) -> str:
        try:
            return f"{float(value):.2f}"
        except (TypeError, ValueError):
            return " ".join(str(value).casefold().split())

    if file.suffix == ".json":
        return {key: cell(value) for key, value in json.loads(file.read_text()).items()}
    if file.suffix == ".csv":
        rows = csv.DictReader(file.read_text().splitlines())
        return sorted(sorted((key, cell(value)) for key, value in row.items()) for row in rows)
    return file.read_text().split() if file.suffix == ".txt" else file.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, nargs="?", default=Path("runs/work"))
    parser.add_argument("--data", type=Path, required=True, help="holds sroie and chartqa")
    parser.add_argument("--adapter", help="one that the work pipeline has made")
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=HEADLINE)
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    options.parts = options.parts or [part for part in PARTS if part != "one-view" or not options.adapter]
    if not (folder := options.out / "tasks").exists():
        try:
            write_sets(options.data, folder)
        except InputError as error:
            sys.exit(str(error))
    drawn, results = sorted((folder / "drawn").iterdir()), {}
    with tempfile.TemporaryDirectory() as scratch:
        if "scripted" in options.parts:
            results["scripted"] = scripted(drawn, Path(scratch))
        if "kills" in options.parts:
            results["kills"] = kills([folder / "drawn" / f"{kind}-001" for kind in KINDS], Path(scratch))
    adapters = {"starter": "starter", "taught": options.adapter}
    if "one-view" in options.parts or ("taught" in options.parts and not options.adapter):
        made = options.out / "pipeline"
        pipeline = ("train", "pipeline", "work", "--out", made, f"data={options.data}")
        subprocess.run([sys.executable, "-m", "mmagent", *pipeline], stdout=sys.stderr, check=True)
        adapters |= {"one-view": made / "one-view-adapter", "taught": options.adapter or made / "adapter"}
    for arm in (arm for arm in options.parts if arm in adapters):
        results[arm] = {
            name: real(str(adapters[arm]), folder / name, options.out / arm / name, options.concurrency)
            for name in options.sets
        }
    if results.get("taught", {}).keys() >= set(HEADLINE):
        verified, tasks = (
            sum(results["taught"][name][key] for name in HEADLINE) for key in ("verified", "tasks")
        )
        results["verified_share"] = verified / tasks
    PYTHON.close()
    print(json.dumps(results, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
