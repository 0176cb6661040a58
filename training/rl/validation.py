"""Score held-out questions at each checkpoint of an RL run, and end it with the best weights."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from peft import get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict
from transformers import TrainerCallback

from mmagent.errors import MMAgentError
from mmagent.training.folder import RunFolder
from mmagent.training.rl.rollouts import Rollout, RolloutEnvironment
from mmagent.training.rl.selection import Scores, Verdict, best, judge
from mmagent.types import Task
from mmagent.utils.files import write_json
from mmagent.utils.formats import read_stored

log = logging.getLogger(__name__)

FORMAT = 1
RECORD = "validation.json"

_SUBSETS_SHOWN = 12


def kept_its_start(folder: Path) -> bool:
    """Return whether a finished run's validation ruled out every step."""
    return (folder / RECORD).is_file() and read_stored(folder / RECORD, FORMAT)["best_step"] == 0


class Validator(TrainerCallback):
    """Make it before training begins or resumes, while `model` still has the starting weights.

    Args:
        by_accuracy: Score the reward's accuracy part. Otherwise, the whole reward.
    """

    def __init__(
        self,
        model: Any,
        environment: RolloutEnvironment,
        tasks: Sequence[Task],
        folder: RunFolder,
        by_accuracy: bool,
    ) -> None:
        self._model, self._tasks, self._folder, self._by_accuracy = model, tasks, folder, by_accuracy
        # A vLLM server gets new weights only when it next samples for training.
        greedy = replace(environment.settings, temperature=0.0)
        self._environment = replace(environment, settings=greedy, remote=None)
        weights = get_peft_model_state_dict(model, save_embedding_layers=False)
        self._start = {name: weight.detach().cpu().clone() for name, weight in weights.items()}
        self._scores: dict[int, Scores] = {}
        self._last_step = 0
        self._warned: set[tuple[str, str]] = set()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step:
            stored = [Scores(**each) for each in read_stored(self._folder.path / RECORD, FORMAT)["scores"]]
            self._scores = {each.step: each for each in stored if each.step <= state.global_step}

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        # A pause saves a checkpoint too, and must not change which steps compete.
        on_schedule = args.save_strategy == "epoch" or step % state.save_steps == 0
        if step == 0 or (on_schedule and self._checkpoint(step).is_dir()):
            self._validate(args, step)
        chosen = self._best()
        if chosen and self._checkpoint(chosen.step).is_dir():
            state.best_model_checkpoint = str(self._checkpoint(chosen.step))  # which is never rotated out

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._last_step = state.global_step
        self._validate(args, state.global_step)
        chosen = self._best()
        if chosen is None:
            set_peft_model_state_dict(self._model, self._start)
        elif chosen.step != state.global_step:
            weights = load_peft_weights(str(self._checkpoint(chosen.step)), device="cpu")
            set_peft_model_state_dict(self._model, weights)
        if args.process_index == 0:
            self._write()
            facts = self.facts()
            log.log(logging.INFO if chosen else logging.WARNING, "The result: %s", facts["Weights"])

    def facts(self) -> dict[str, str]:
        """Describe the chosen step for the model card."""
        chosen = self._best()
        if chosen is None:
            return {
                "Weights": "Those that it began from. RL did not help: on validation, each checkpoint "
                "was worse overall or in a subset."
            }
        subsets = list(chosen.subsets.items())[:_SUBSETS_SHOWN]
        return {
            "Weights": f"Step {chosen.step} of {self._last_step}, the best on validation ({chosen.overall}).",
            **{f"Validation, {name}": str(change) for name, change in subsets},
        }

    def _checkpoint(self, step: int) -> Path:
        return self._folder.checkpoints / f"checkpoint-{step}"

    def _verdict(self, step: int) -> Verdict:
        return judge(self._scores[0], self._scores[step], [task.tags for task in self._tasks])

    def _best(self) -> Verdict | None:
        kept = [step for step in self._scores if step == self._last_step or self._checkpoint(step).is_dir()]
        return best([self._verdict(step) for step in kept if step])

    def _validate(self, args: Any, step: int) -> None:
        if step in self._scores:
            return
        if args.process_index == 0:
            log.info("Step %d: validating on %d questions.", step, len(self._tasks))
        items = range(args.process_index, len(self._tasks), args.world_size)
        rollouts = self._environment.attempt(self._model.get_base_model(), [self._tasks[at] for at in items])
        own = [(item, *self._outcome(rollout)) for item, rollout in zip(items, rollouts, strict=True)]
        _, values, tools, explanations = zip(*sorted(gather_object(own)), strict=True)
        if 2 * values.count(None) > len(values):
            raise MMAgentError(
                f"most validation questions could not be scored ({explanations[values.index(None)]}). "
                "Remove the cause; the same command resumes."
            )
        self._scores[step] = Scores(step, values, tools)
        if args.process_index == 0:
            self._write()
            if step:
                self._report(self._verdict(step))

    def _outcome(self, rollout: Rollout) -> tuple[float | None, list[str], str]:
        reward, steps = rollout.reward, rollout.trajectory.all_steps if rollout.trajectory else ()
        value = reward.parts["accuracy"] if self._by_accuracy and reward.value is not None else reward.value
        return value, sorted({call.name for step in steps for call in step.calls}), reward.explanation

    def _write(self) -> None:
        chosen = self._best()
        record = {
            "format": FORMAT,
            "best_step": chosen.step if chosen else 0,
            "questions": [{"id": task.id, "subsets": task.tags} for task in self._tasks],
            "scores": [asdict(scores) for scores in self._scores.values()],
        }
        write_json(self._folder.path / RECORD, record)

    def _report(self, verdict: Verdict) -> None:
        subsets = [f"{name} {change}" for name, change in verdict.subsets.items()][:_SUBSETS_SHOWN]
        overall = f"validation {verdict.overall or 'was cut short by outages'}"
        log.info("Step %d: %s", verdict.step, "; ".join([overall, *subsets]))
        warnings = {
            ("subset", name): f"the subset {name} fell from {verdict.subsets[name]}, "
            "so this step cannot be the result."
            for name in verdict.fallen
        } | {
            ("tool", name): f"the use of {name} is collapsing, from {before} validation questions to {after}."
            for name, (before, after) in verdict.collapsed_tools.items()
        }
        for kind in sorted(warnings.keys() - self._warned):
            log.warning("Step %d: %s", verdict.step, warnings[kind])
        self._warned |= warnings.keys()
