"""TRL's GRPOTrainer, fed our rollouts and their images. Only this file touches its private methods."""

import logging
import math
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import datasets
import torch
from transformers import PrinterCallback, ProgressCallback, TrainerCallback
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import permute_sequence_dict

from mmagent.backends.local.features import encoder_outputs
from mmagent.backends.local.mode import replaying
from mmagent.backends.local.step import LeanStep
from mmagent.errors import InputError, redact
from mmagent.training.arguments import trainer_config
from mmagent.training.batches import IGNORED, states_at
from mmagent.training.recipe import RlRecipe
from mmagent.training.rl.monitor import LOG_PROB_GAP, Monitor
from mmagent.training.rl.rollouts import Batch, Rollout, RolloutEnvironment, has_advantage
from mmagent.training.rl.rounding import with_unbiased_merges
from mmagent.training.rl.tasks import stratified_order
from mmagent.training.rl.trees import PrefixTree, Row, collate_trees, grow_trees, spread, tree_room
from mmagent.training.trainers import StageTrainer
from mmagent.types import Score, Task

# The log-probs of the loss must be those of the distribution that was sampled.
_FIXED: Mapping[str, Any] = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": None,
    "repetition_penalty": 1.0,
    "disable_dropout": True,
    "mask_truncated_completions": False,
    "remove_unused_columns": False,
    "eval_strategy": "no",
}
_UNSUPPORTED = (
    *("max_completion_length", "generation_kwargs", "chat_template_kwargs", "reward_weights"),
    *("max_tool_calling_iterations", "use_transformers_continuous_batching", "cast_lm_head_to_fp32"),
    *("vllm_structured_outputs_regex", "log_completions_hub_repo", "use_liger_kernel"),
)
FILLER = Rollout(Score(None, "It fills a micro-batch that has no episodes."))


class RolloutTrainer(StageTrainer, GRPOTrainer):
    """GRPO on our rollouts. With a plain `rollout_func`, TRL would leave the images out of the loss."""

    num_generations: int
    _buffered_inputs: Any

    def __init__(
        self, model: Any, config: Any, environment: RolloutEnvironment, monitor: Monitor, **options: Any
    ) -> None:
        os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")  # the version is pinned, and tested
        # It would print a whole row for each outage; the monitor counts them.
        logging.getLogger(GRPOTrainer.__module__).addFilter(_is_not_about_an_outage)
        self._environment, self._monitor, self._sampler = environment, monitor, model.get_base_model()
        # TRL's hooks get only tensors, so these two carry the rollouts to them.
        self._batch = Batch([], [], 0.0)
        """What was played last, for its rewards and its old and reference log-probs."""
        self._in_loss: Sequence[Rollout] | None = None
        """The micro-batch whose loss is being computed. None outside `compute_loss`."""
        self._scored: dict[str, Any] | None = None
        """A new batch with its advantages, until it is split into micro-batches."""
        self._room = 0
        """The most tokens in one of the batch's prefix trees."""
        checkpoint = environment.checkpoint
        # A mask cannot branch a recurrent state, a sliding window or a decoding mode's inputs.
        self._shares = not checkpoint.mode and LeanStep.fits(
            checkpoint.config.get_text_config(), checkpoint.family.llama_like
        )
        super().__init__(
            model,
            reward_funcs=self.episode,
            args=config,
            train_dataset=datasets.Dataset.from_dict(
                {"prompt": list(map(str, range(len(environment.tasks))))}
            ),
            processing_class=environment.checkpoint.family.processor,
            rollout_func=lambda prompts, _: self._play(prompts),
            **options,
        )
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            raise InputError(
                "RL runs with DDP only, since each process samples from a whole copy of the model"
            )
        for printer in (PrinterCallback, ProgressCallback):  # they would print fifty figures a step
            self.remove_callback(printer)
        self.add_callback(monitor)
        self._order = _EpochOrder(environment.tasks)
        if self.shuffle_dataset:
            self.add_callback(self._order)
        if self.use_vllm:
            sender: Any = self.vllm_generation
            weights = sender._iter_named_params
            sender._iter_named_params = lambda: with_unbiased_merges(weights(), self._sampler)

    def episode(self, log_metric: Callable[[str, float], None], **_: Any) -> list[float | None]:
        """The reward function. None keeps a rollout out of its group's baseline."""
        for name, value in self._monitor.measurements(self._batch):
            log_metric(name, value)
        return [rollout.reward.value for rollout in self._batch.rollouts]

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        super().save_model(output_dir, _internal_call)
        if self.args.should_save:
            folder = Path(output_dir or str(self.args.output_dir))
            self._environment.checkpoint.save_mode(folder)  # RL leaves a decoding mode's own weights frozen
            if self.beta:  # TRL's copy of the starting adapter, which it makes again on resuming
                shutil.rmtree(folder / "ref", ignore_errors=True)

    @property
    def _steps_in_a_round(self) -> int:
        """One batch of rollouts may serve several steps, and no checkpoint holds it."""
        config: Any = self.args
        passes: int = config.steps_per_generation * config.num_iterations
        return passes // math.gcd(passes, config.gradient_accumulation_steps)

    def _get_train_sampler(self, dataset: Any = None) -> Any:
        sampler: Any = super()._get_train_sampler(dataset)
        sampler.shuffle = False  # it gives places in `_order`, which does the shuffling
        return sampler

    def _play(self, prompts: Sequence[str]) -> dict[str, list[Any]]:
        """Each prompt is a place in the epoch, already repeated for its group."""
        size, step = self.num_generations, self.state.global_step
        seed = f"{self.args.seed} {step} {self._step} {self.args.process_index}"
        if self.use_vllm:  # the first process may still be sending the new weights
            self.accelerator.wait_for_everyone()
        items = [self._order.items[int(place)] for place in prompts[::size]]
        self._batch = self._environment.play(self._sampler, items, size, seed)
        rows = [each.row for each in self._batch.rollouts if each.row]
        self._room = tree_room(rows) if self._shares else 0
        self._monitor.observe(self._batch, step)
        columns = zip(*map(self._columns, self._batch.rollouts), strict=True)
        return dict(
            zip(("prompt_ids", "completion_ids", "logprobs", "env_mask"), map(list, columns), strict=True)
        )

    def _columns(self, rollout: Rollout) -> tuple[list[int], list[int], list[float], list[int]]:
        # TRL counts a completion as cut off unless it ends this way. The token is not scored.
        end = self._tokenizer.pad_token_id
        if (trace := rollout.trace) is None:
            return [end], [end], [0.0], [0]
        start = trace.sampled.index(True)
        mask = [*map(int, trace.sampled[start:]), 0]
        return trace.ids[:start], [*trace.ids[start:], end], [*trace.log_probs[start:], 0.0], mask

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        output: dict[str, Any] = super()._generate_and_score_completions(inputs)
        rollouts, size = self._batch.rollouts, self.num_generations
        for first in range(0, len(rollouts), size):
            # In float32 the mean of equal rewards can differ from them, and Adam would magnify that noise.
            if not has_advantage(rollouts[first : first + size]):
                output["advantages"][first : first + size] = 0
        other_terms = self.beta or self.aux_loss_enabled or self._entropy_bonus_enabled
        if self.loss_type == "dapo" and not other_terms and self.top_entropy_quantile == 1:
            # Their gradient is zero, and their tokens have been counted, so their passes can be spared.
            for index in (output["advantages"] == 0).nonzero().flatten().tolist():
                rollouts[index] = Rollout(rollouts[index].reward)
                output["tool_mask"][index] = 0
        self._scored = output | {"rollouts": rollouts}  # TRL shuffles and splits lists along with tensors
        return dict(self._scored)

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        """Keep each prefix tree in one micro-batch, if the gradient does not depend on the split."""
        inputs: Any = super()._prepare_inputs(generation_batch)
        config: Any = self.args
        scored, self._scored, count = self._scored, None, config.steps_per_generation
        is_one_sum = self.loss_type == "dapo" and count == config.gradient_accumulation_steps
        by_entropy = self._entropy_bonus_enabled or self.top_entropy_quantile < 1  # both go by micro-batch
        # Several processes gather figures by row, so their micro-batches must be equally large.
        may_split = is_one_sum and not by_entropy and config.world_size == 1
        if not (scored and self._room and may_split):
            return inputs
        self._buffered_inputs = []
        for members in spread(self._trees(scored["rollouts"]), count):
            inputs = permute_sequence_dict(scored, torch.tensor(members or [0]))
            if not members:
                inputs |= {"rollouts": [FILLER], "tool_mask": torch.zeros_like(inputs["tool_mask"])}
            self._buffered_inputs.append(inputs)
        return self._buffered_inputs[self._step % count]

    def compute_loss(self, model: Any, inputs: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        if inputs["rollouts"] == [FILLER]:
            return torch.zeros((), device=self.accelerator.device, requires_grad=True)
        self._in_loss = inputs["rollouts"]
        try:
            loss = super().compute_loss(model, inputs, *arguments, **options)
        finally:
            self._in_loss = None
        if (entropies := self._metrics["train"]["entropy"])[-1] == 0:
            entropies.pop()  # no token was scored; counting that would look like a collapse
        return loss

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        compute_aux_loss: bool = False,
        **_: Any,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """Return both as [rollouts, completion]. The inputs are rebuilt from the rollouts, with images."""
        rollouts = self._batch.rollouts if self._in_loss is None else self._in_loss
        assert len(rollouts) == len(input_ids), "TRL asked about other rows than these rollouts"
        # A stand-in's one label lands on its first column, which TRL masks.
        masks = [self._columns(rollout)[3] if rollout.trace else [1] for rollout in rollouts]
        scored = torch.tensor([mask + [0] * (logits_to_keep - len(mask)) for mask in masks], dtype=torch.bool)
        batches = [list(range(len(rollouts)))]
        if self._in_loss is None:
            trees = self._trees(rollouts)
            batches = spread(trees, math.ceil(len(trees) / (batch_size or len(trees))))
        passes = [self._forward(model, [rollouts[row] for row in rows], compute_aux_loss) for rows in batches]
        order = torch.tensor([row for rows in batches for row in rows])

        def by_rollout(name: str) -> torch.Tensor:
            values = torch.cat([each[name][0] for each in passes])
            table = values.new_zeros(scored.shape).masked_scatter(scored[order].to(values.device), values)
            return table[order.argsort()]

        log_probs, entropies = by_rollout("log_probs"), by_rollout("entropy")
        if torch.is_grad_enabled():
            self._note_gap(rollouts, log_probs.detach().cpu(), scored)
        aux_loss = torch.stack([each.aux_loss for each in passes]).mean() if compute_aux_loss else None
        return log_probs, entropies, aux_loss

    def _rows(self, rollouts: Sequence[Rollout]) -> list[Row]:
        pad = self._tokenizer.pad_token_id
        # One that is left out still takes a tiny pass, since other processes wait for this one's gradient.
        positions = [[0, 1]] * next((len(each.row["positions"]) for each in rollouts if each.row), 1)
        stand_in = {"input_ids": [pad] * 2, "labels": [IGNORED, pad], "positions": positions, "views": []}
        return [rollout.row or stand_in for rollout in rollouts]

    def _trees(self, rollouts: Sequence[Rollout]) -> list[PrefixTree]:
        return grow_trees(self._rows(rollouts), self._sampler.config.image_token_id, self._room)

    def _forward(self, model: Any, rollouts: Sequence[Rollout], with_router_logits: bool) -> Any:
        """Scores the sampled tokens of all `rollouts`, as one row."""
        pad, device, trees = self._tokenizer.pad_token_id, self.accelerator.device, self._trees(rollouts)
        inputs, places, labels = collate_trees(trees, self._rows(rollouts), pad, self._sampler.dtype)
        features = [view.to(device, copy=True) for view in inputs.pop("views")]  # out of inference mode
        inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
        inputs |= {"output_router_logits": True} if with_router_logits else {}
        traces = [rollouts[min(tree.paths)].trace for tree in trees]
        with (
            self.accelerator.autocast(),
            replaying(
                self._sampler, [each.embeddings if each else {} for each in traces], inputs["input_ids"]
            ),
            states_at(self._sampler.model, places.to(device)),
        ):
            return model(
                **inputs,
                shift_labels=labels[None].to(device),
                mm_encoder_outputs=encoder_outputs(features),
                fused_lm_head=True,
            )

    def _note_gap(self, rollouts: Sequence[Rollout], log_probs: torch.Tensor, scored: torch.Tensor) -> None:
        """Log the gap to the sampled log-probs. On a fresh batch, a large one means different inputs."""
        for recomputed, mask, rollout in zip(log_probs, scored, rollouts, strict=True):
            if trace := rollout.trace:
                sampled = torch.tensor(trace.log_probs)[trace.sampled]
                self._metrics["train"][LOG_PROB_GAP].append(float((recomputed[mask] - sampled).abs().mean()))


class _EpochOrder(TrainerCallback):
    """The order of the questions, seeded by the epoch, so that a resumed run has the same."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks, self.items = tasks, list(range(len(tasks)))

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.items = stratified_order(self._tasks, f"{args.seed} {int(state.epoch or 0)}")


def _is_not_about_an_outage(record: logging.LogRecord) -> bool:
    return "returned None" not in str(record.msg)


def make_config(recipe: RlRecipe, checkpoints: Path) -> Any:
    config = trainer_config(GRPOConfig, recipe, checkpoints, fixed=_FIXED, unsupported=_UNSUPPORTED)
    each = config.generation_batch_size // config.world_size
    if each % config.num_generations:
        raise InputError(
            f"trainer: each process plays {each} rollouts at a time, which is not whole groups of "
            f"{config.num_generations}; change gradient_accumulation_steps or num_generations"
        )
    if config.temperature <= 0:
        raise InputError(
            "trainer.temperature: must be more than 0, or a group's rollouts would all be the same"
        )
    if config.use_vllm and config.vllm_mode != "server":
        raise InputError(
            "trainer.vllm_mode: only `server` works; TRL's colocated engine expands images twice"
        )
    if (url := str(config.vllm_server_base_url)) != redact(url):
        raise InputError("trainer.vllm_server_base_url is saved with the result; keep passwords in ~/.netrc")
    return config
