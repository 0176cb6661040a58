"""The three stages as one run, with one schedule and one line of checkpoints."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from mmagent.errors import InputError
from mmagent.methods.latent.link import Donor, HybridLink, save_donors
from mmagent.methods.latent.recipe import Latent
from mmagent.methods.latent.training.batches import MarkedRows, spans_of
from mmagent.methods.latent.training.objective import Batch, Objective
from mmagent.training.batches import IGNORED
from mmagent.training.processes import by_first_process
from mmagent.training.sft.trainer import FeatureTrainer
from mmagent.training.sft.vision import FrozenVision

log = logging.getLogger(__name__)

_PAIRS_KEPT = 1 << 17
_PAIRS_IN_AN_UPDATE = 256
_CLOSE_WEIGHT = 2.0
_DONORS, _DONOR_PASSES = 24, 8


class LatentTrainer(FeatureTrainer):
    model: Any
    loss_is_scaled_for_ga: Any

    def __init__(
        self,
        model: Any,
        config: Any,
        *,
        link: HybridLink,
        latent: Latent,
        vision: FrozenVision,
        **options: Any,
    ) -> None:
        super().__init__(model, config, vision=vision, **options)
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            raise InputError("latent training runs in one process, or with DDP")
        self._link, self._latent, self._objective = link, latent, Objective(model, link, vision)
        self._link_is_fitted = False
        self.model.add_module("hybrid_link", link.to(config.device))  # for the optimiser and DDP
        self.loss_is_scaled_for_ga = False

    @property
    def _format_steps(self) -> int:
        """The number of updates in stage 1. At least one is left for stage 3."""
        return min(round(self._latent.format_share * self.state.max_steps), self.state.max_steps - 1)

    def create_optimizer(self, model: Any = None) -> Any:
        optimizer = super().create_optimizer(model)
        own = {parameter for parameter in self._link.parameters() if parameter is not self._link.anchors}
        for group in optimizer.param_groups:
            group["params"] = [parameter for parameter in group["params"] if parameter not in own]
        ordered = [parameter for parameter in self._link.parameters() if parameter in own]
        rate = self._latent.joint_learning_rate
        optimizer.add_param_group({"params": ordered, "lr": rate, "weight_decay": 0.0})
        return optimizer

    def training_step(self, *arguments: Any, **options: Any) -> Any:
        if self.state.global_step == self._format_steps and not self._link_is_fitted:
            self._link.load_state_dict(by_first_process(self.args, self._fit_link))
            self._link_is_fitted = True
        return super().training_step(*arguments, **options)  # type: ignore[no-untyped-call]

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Any:
        objective, latent, marked = self._objective, self._latent, inputs["marked"]
        # Evaluation follows the step that it judges.
        step = self.state.global_step - (not self.model.training)
        conditioned = step >= self._format_steps
        size = latent.compress if conditioned else latent.size_at(step, self._format_steps)
        batch = self._batch(marked, size)
        slots = self._own_latents(model, batch, latent.passes - 1 if conditioned else 0)
        states = objective.states(model, batch, slots)
        weights = (latent.span_weight, _CLOSE_WEIGHT) if conditioned else (1.0, 1.0)
        text_loss = objective.cross_entropy(batch, states, *weights)
        link_loss = objective.link_loss(*objective.pairs(batch, states))
        metrics = self._metrics["train" if self.model.training else "eval"]
        metrics["text_loss"].append(text_loss.item())
        if conditioned and len(slots):  # a batch with no span has no link loss, and not a perfect one
            metrics["link_loss"].append(link_loss.item())
        return text_loss + conditioned * link_loss  # DDP wants a gradient for each parameter, if only zero

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        super().save_model(output_dir, _internal_call)
        if self.args.should_save:
            folder = Path(output_dir or str(self.args.output_dir))
            self._link.save(folder)
            if not _internal_call:  # a checkpoint can do without them
                save_donors(folder, self._donors())

    def _batch(self, marked: MarkedRows, size: int) -> Batch:
        """Compress the rows, and move them to the model's device."""
        batch: Batch = self._prepare_inputs(marked.compressed(size))
        return batch

    def _own_latents(self, model: Any, batch: Batch, passes: int) -> torch.Tensor:
        """Return the slots' inputs after `passes` of feeding the link's outputs back in.

        Each pass frees one more slot of a row from the true words, so a row needs no more than it has slots.
        Only the last keeps its gradient. The others bypass DDP, since processes differ in how many they make.
        """
        objective = self._objective
        slots = objective.embed(batch["words"])
        most_slots = int((batch["input_ids"] == self._link.config.slot_id).sum(1).max())
        with torch.no_grad():
            for _ in range(min(passes, most_slots) - 1):
                slots = objective.latents(batch, objective.states(self.model, batch, slots))
        return objective.latents(batch, objective.states(model, batch, slots)) if passes else slots

    def _fit_link(self) -> dict[str, torch.Tensor]:
        """Run stage 2. The model is frozen, so its states are computed once and serve every update."""
        states, targets, ends = self._link_pairs()
        latent, dice = self._latent, torch.Generator().manual_seed(self.args.seed)
        parameters = [*self._link.mlp.parameters(), *self._link.norm.parameters()]
        optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.95), weight_decay=0)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, latent.link_learning_rate, latent.link_steps, pct_start=0.1, cycle_momentum=False
        )
        for _ in range(latent.link_steps):
            chosen = torch.randint(len(states), (_PAIRS_IN_AN_UPDATE,), generator=dice)
            loss = self._objective.link_loss(states[chosen], targets[chosen], ends[chosen])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        self.state.log_history.append({"step": self.state.global_step, "fitted_link_loss": loss.item()})
        log.info("Stage 2: fitted the link to %d states, with a last loss of %.4f.", len(states), loss.item())
        return {name: weight.cpu() for name, weight in self._link.state_dict().items()}

    @torch.no_grad()
    def _link_pairs(self) -> list[torch.Tensor]:
        log.info("Stage 2: reading the data once, to fit the link.")
        objective, pairs, count = self._objective, [], 0
        for marked in self._rows_with_spans():
            batch = self._batch(marked, self._latent.compress)
            states = objective.states(self.model, batch, objective.embed(batch["words"]))
            pairs.append(objective.pairs(batch, states))
            count += len(batch["words"])
            if count >= _PAIRS_KEPT:
                break
        return [torch.cat(column) for column in zip(*pairs, strict=True)]

    @torch.no_grad()
    def _donors(self) -> list[Donor]:
        """Return the first span of each of a few rows, for the interventions."""
        donors, config = [], self._link.config
        for marked in self._rows_with_spans(_DONORS):
            batch = self._batch(marked, self._latent.compress)
            spans = [spans_of(ids, config) for ids in batch["input_ids"].tolist()]
            passes = min(max(len(row[0]) for row in spans), _DONOR_PASSES)
            latents, first = self._own_latents(self.model, batch, passes), 0
            for row in spans:
                steps = slice(first, first + len(row[0]))
                words = batch["words"][steps]
                donors.append(Donor(self._tokenizer.decode(words[words != IGNORED].tolist()), latents[steps]))
                first += sum(map(len, row))
        return donors

    def _rows_with_spans(self, most: int | None = None) -> Iterator[MarkedRows]:
        """Yield batches of the rows that hold a span, in a random order, with the model's dropout off."""
        self.model.eval()
        table: Any = self.train_dataset
        shuffled = table.shuffle(self.args.seed, keep_in_memory=True)
        rows = islice((row for row in shuffled if self._link.config.open_id in row["input_ids"]), most)
        while chosen := list(islice(rows, self.args.per_device_train_batch_size)):
            yield self.data_collator(chosen)["marked"]

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        self._link.load_state_dict(HybridLink.load(Path(resume_from_checkpoint)).state_dict())
