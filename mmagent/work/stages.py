"""Taking a task through its stages, with repairs after failed visible checks."""

import csv
import io
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count, product
from pathlib import Path
from random import Random

from mmagent.agent import Agent
from mmagent.attempts.checked import CELLS
from mmagent.attempts.effort import Effort
from mmagent.scoring import Scorer
from mmagent.stop import Stop
from mmagent.tools.python import PythonTool
from mmagent.trajectory import Trajectory
from mmagent.utils.files import clean, write_atomically
from mmagent.work import wording
from mmagent.work.checks.agreement import FILE_COLUMN
from mmagent.work.checks.tables import TableCheck, inert
from mmagent.work.delivery import collect
from mmagent.work.events import CellFilled, Checked, StageBegan, WorkEvent
from mmagent.work.replay import JournalledChat
from mmagent.work.task import Stage, WorkTask
from mmagent.work.verdict import examine
from mmagent.work.workspace import Workspace

log = logging.getLogger(__name__)

DELIVERED = "delivered"


@dataclass(frozen=True)
class Performer:
    agent: Agent
    task: WorkTask
    workspace: Workspace
    out: Path
    """Gets the trajectories, and the copies of the deliverables that checks read."""
    scorer: Scorer
    concurrency: int
    seed: int | None
    stop: Stop
    watch: Callable[[WorkEvent], object]

    def perform(self) -> Effort:
        """Do what the journal lacks. Finished work is only collected again, as the files are now."""
        journal = self.workspace.journal
        if (effort := journal.recall("finished", Effort)) is None:
            if len(journal):
                log.info("Resuming after the last finished step.")
            self.workspace.roll_back()
            self.workspace.commit("finished", effort := self._run_stages())
        else:
            log.info("This work is over, so it is only checked again. Delete the workspace to start over.")
        return replace(effort, refused=self._collect(len(effort.answers)))

    def _run_stages(self) -> Effort:
        answers: list[str | None] = []
        efforts: list[Effort] = []
        chat, trajectory, repairs = None, None, 0
        with ExitStack() as stack:
            for number, stage in enumerate(self.task.stages, 1):
                self.watch(StageBegan(number, stage.instruction or " ".join(stage.questions.values())))
                if stage.questions:
                    efforts += self._fill_table(number, stage)
                    answers.append(None)
                    passed = not self._check(f"stage {number}, checks", answers).failures
                else:
                    question = wording.briefing(self.task, number - 1)
                    chat = chat or stack.enter_context(self._open_chat())
                    trajectory, used, passed = self._instruct(chat, question, stage, answers)
                    answers.append(trajectory.answer)
                    repairs += used
                if not passed:
                    break
        if trajectory:
            trajectory.save(self.out)
            efforts.append(Effort.of(trajectory, repairs))
        return replace(Effort.together(efforts), answers=tuple(answers))

    def _open_chat(self) -> JournalledChat:
        tools = [
            tool.in_folder(self.workspace.folder, self.workspace.provide(self.task))
            if isinstance(tool, PythonTool)
            else tool
            for tool in self.agent.tools
        ]
        return JournalledChat(self.agent.with_tools(tools), self.workspace, "work", self.task.id, True)

    def _instruct(
        self, chat: JournalledChat, question: str, stage: Stage, earlier: Sequence[str | None]
    ) -> tuple[Trajectory, int, bool]:
        """The conversation so far, the repairs that this stage took, and whether the next may begin."""
        images, name = [self.task.image(each) for each in stage.images], f"stage {len(earlier) + 1}"
        for repairs in count():
            trajectory = chat.ask(question, images, self.stop, self._seed(f"{name} {repairs}"), self.watch)
            if trajectory.answer is None:
                return trajectory, repairs, False
            failures = self._check(f"{name}, checks {repairs + 1}", [*earlier, trajectory.answer]).failures
            if failures:
                trajectory = chat.reject(trajectory)
            if not failures or repairs == self.task.repairs:
                break
            question, images = wording.repair(failures), []
        return trajectory, repairs, not failures

    def _check(self, key: str, answers: Sequence[str | None]) -> Checked:
        """Noted like a step, since the files that it saw may be gone when the work resumes."""
        if (checked := self.workspace.journal.recall(key, Checked)) is None:
            refused = self._collect(len(answers))
            findings = examine(self.task, answers, self.out / DELIVERED, refused, self.scorer)
            checked = self.stop.run(lambda: Checked(tuple(f for f in findings if f.status == "failed")))
            self.workspace.journal.note(key, checked)
            self.watch(checked)
        return checked

    def _collect(self, stages: int) -> dict[str, str]:
        names = (name for stage in self.task.stages[:stages] for name in stage.deliverables)
        return collect(self.workspace.folder, names, self.out / DELIVERED, self.task.max_bytes)

    def _fill_table(self, number: int, stage: Stage) -> list[Effort]:
        """The model only answers. The table is ours to write, so one that cannot code can still make it."""
        cells, stop = list(product(stage.images, stage.questions)), Stop(parent=self.stop)
        with ThreadPoolExecutor(self.concurrency, "mmagent-work") as pool:
            try:
                futures = {
                    pool.submit(self._fill_cell, f"{number}-{index:05}", stage, *cell, stop): cell
                    for index, cell in enumerate(cells, 1)
                }
                for done, future in enumerate(as_completed(futures), 1):
                    self.watch(CellFilled(*futures[future], future.result().answers[0], done, len(cells)))
            finally:
                stop.cancel()
        efforts = {cell: future.result() for future, cell in futures.items()}
        if not self.workspace.journal.recall(key := f"stage {number}, table", str):
            rows = [
                [image, *(efforts[image, c].answers[0] for c in stage.questions)] for image in stage.images
            ]
            table = _as_csv([[FILE_COLUMN, *stage.questions], *rows])
            write_atomically(self.workspace.clear(stage.deliverables[0]), table)
            self.workspace.commit(key, stage.deliverables[0])
        return list(efforts.values())

    def _fill_cell(self, cell: str, stage: Stage, image: str, column: str, stop: Stop) -> Effort:
        if effort := self.workspace.journal.recall(name := f"cell {cell}", Effort):
            return effort
        stop.check()
        question, images = stage.questions[column], [self.task.image(image)]
        with JournalledChat(self.agent, self.workspace, name, self.task.id, False) as chat:
            for repairs in count():
                trajectory = chat.ask(question, images, stop, self._seed(f"{name} {repairs}"))
                problem = trajectory.answer is not None and _cell_problem(stage, column, trajectory.answer)
                if problem:
                    trajectory = chat.reject(trajectory)
                if not problem or repairs == self.task.repairs:
                    break
                question, images = wording.asked_again(stage.questions[column], problem), []
        trajectory.save(self.out / CELLS / cell)
        self.workspace.journal.note(name, effort := Effort.of(trajectory, repairs))
        return effort

    def _seed(self, name: str) -> int | None:
        return None if self.seed is None else Random(f"{self.seed}/{name}").getrandbits(55)


def _cell_problem(stage: Stage, column: str, answer: str) -> str | None:
    checks = (check for check in stage.checks if isinstance(check, TableCheck) and not check.hidden)
    rules = (c.columns[column] for c in checks if c.path == stage.deliverables[0] and column in c.columns)
    return next(filter(None, (rule.problem(answer.strip()) for rule in rules)), None)


def _as_csv(rows: Sequence[Sequence[str | None]]) -> str:
    table = io.StringIO()
    csv.writer(table).writerows([inert(clean(cell or "").strip()) for cell in row] for row in rows)
    return table.getvalue()
