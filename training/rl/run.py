"""One RL run, from a recipe and a cold-start adapter to a better adapter."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from peft import get_peft_model
from transformers import set_seed

from mmagent.agent import Agent
from mmagent.backends.choose import choice_of
from mmagent.backends.local.checkpoint import Checkpoint, find_checkpoint
from mmagent.backends.local.features import FeatureCache
from mmagent.backends.local.hardware import on_out_of_memory
from mmagent.errors import InputError, redact
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.loading import LazyPolicy
from mmagent.scoring import Scorer
from mmagent.scoring.metrics import MetricFunction
from mmagent.settings import SAMPLING, SECOND_MODEL, TAMPERING, Settings, flag_of, options_in
from mmagent.tools.base import warm_tools
from mmagent.tools.registry import make_tools, only_trained
from mmagent.training.arguments import dtype_name
from mmagent.training.folder import RunFolder
from mmagent.training.model import lasting_name, lora_config, with_trainable_adapter
from mmagent.training.processes import by_first_process
from mmagent.training.recipe import RlRecipe
from mmagent.training.rl import validation
from mmagent.training.rl.monitor import Monitor
from mmagent.training.rl.rewards import Rewarder
from mmagent.training.rl.rollouts import RolloutEnvironment
from mmagent.training.rl.selection import hold_out, set_apart
from mmagent.training.rl.tasks import check_tasks, read_tasks, refuse_sentences
from mmagent.training.rl.trainer import RolloutTrainer, make_config
from mmagent.training.rl.vllm import VllmEngine, connect
from mmagent.types import Progress, Task
from mmagent.utils.folders import locked
from mmagent.utils.paths import user_path

log = logging.getLogger(__name__)


def train_rl(
    recipe: RlRecipe,
    settings: Settings,
    datasets: Sequence[Dataset],
    scorer: Scorer,
    progress: Progress | None = None,
    validation_sets: Sequence[Dataset] = (),
) -> Path:
    """Train, or go on from the last checkpoint in `recipe.out`. Every process of a launcher calls it.

    With no `validation_sets`, some of the training questions are held out.
    """
    folder = RunFolder(user_path(recipe.out))
    config = make_config(recipe, folder.checkpoints)
    settings = _for_sampling(settings, config, datasets)
    if not (recipe.reward.metric or scorer.metrics):
        scorer = scorer.with_metrics(_shared_metrics(datasets))
    rewarder, checkpoint = Rewarder(recipe.reward, scorer), find_checkpoint(settings)
    checkpoint.require_tuned("RL")
    if checkpoint.mode and config.use_vllm:
        raise InputError(f"trainer.use_vllm: vLLM cannot take the model's {checkpoint.mode.method} steps")
    choice = choice_of(checkpoint)
    with ExitStack() as stack:
        # Its policy is never loaded: it describes the run, and owns the tools.
        profile = choice.profile(settings, training=True)
        tools = only_trained(make_tools(settings), settings, profile.tools)
        agent = Agent(LazyPolicy(choice), tools, profile, settings)
        stack.enter_context(closing(agent))

        def begin() -> bool:
            folder.check_usable()
            stack.enter_context(locked(folder.path))
            for dataset in () if folder.finished else (*datasets, *validation_sets):
                check_tasks(dataset, recipe.skip_bad_rows, progress)
            if (
                not (folder.finished or rewarder.scorer.judge or rewarder.scorer.metrics)
                and recipe.reward.accuracy
            ):
                for dataset in datasets:
                    refuse_sentences(dataset)
            facts = _facts(agent, datasets, rewarder)
            if validation_sets:
                facts["validation"] = [dataset.revision for dataset in validation_sets]
            folder.begin(_without_keys(recipe), agent.profile, **facts, processes=config.world_size)
            if folder.finished:
                log.info("%s is already trained.", folder.path)
            elif not folder.last_checkpoint:  # an earlier start's, whose settings may have been others
                (folder.path / validation.RECORD).unlink(missing_ok=True)
            return not folder.finished

        if by_first_process(config, begin):
            tasks, held_out = _split(recipe, config, folder, datasets, validation_sets)
            if len(tasks) < (needed := config.generation_batch_size // config.num_generations):
                raise InputError(f"a step takes {needed} questions, and the data has {len(tasks)}")
            token = checkpoint.config.image_token_id
            remote = partial(VllmEngine, connect(config), token) if config.use_vllm else None
            environment = RolloutEnvironment(
                checkpoint,
                agent.profile,
                settings,
                agent.tools,
                rewarder,
                tasks,
                recipe.concurrency,
                recipe.resample,
                recipe.max_length,
                remote,
            )
            with on_out_of_memory(
                "the GPU ran out of memory. Lower trainer.per_device_train_batch_size, max_length or "
                "--max-pixels, or pass trainer.gradient_checkpointing=true."
            ):
                _train(recipe, config, folder, environment, held_out)
    return folder.path


def _split(
    recipe: RlRecipe,
    config: Any,
    folder: RunFolder,
    datasets: Sequence[Dataset],
    validation_sets: Sequence[Dataset],
) -> tuple[list[Task], list[Task]]:
    """Return the questions to train on, and those to validate on."""
    tasks = read_tasks(datasets, folder.examples / "images")
    began_without = by_first_process(
        config, lambda: folder.last_checkpoint and not (folder.path / validation.RECORD).exists()
    )
    if began_without or not recipe.validation_items:
        return tasks, []
    if validation_sets:
        given = read_tasks(validation_sets, folder.examples / "images")
        return set_apart(tasks, given, recipe.validation_items)
    tasks, held_out = hold_out(tasks, recipe.validation_items)
    if not held_out and config.process_index == 0:
        log.warning(
            "%d questions are too few to hold some out, so nothing will show whether RL helped. "
            "Name others with --validation.",
            len(tasks),
        )
    return tasks, held_out


def _for_sampling(settings: Settings, config: Any, datasets: Sequence[Dataset]) -> Settings:
    if names := settings.changed(options_in(SECOND_MODEL, TAMPERING)):
        raise InputError(f"{flag_of(names[0])} does not apply to RL, which learns from one model's own turns")
    if not (settings.model or settings.adapter):
        raise InputError("pass --adapter to go on from a cold start, or --model to begin without one")
    elsewhere = {
        "base_url": "trainer.use_vllm=true",
        **dict.fromkeys((*SAMPLING, "extra_body"), "trainer.temperature"),
        "seed": "trainer.seed",
        "dtype": "trainer.bf16",
        "device": "trainer.use_cpu or CUDA_VISIBLE_DEVICES",
    }
    if names := settings.changed(elsewhere):
        raise InputError(f"{flag_of(names[0])} does not apply to RL; use {elsewhere[names[0]]}")
    return replace(
        settings,
        model=settings.model and lasting_name(settings.model),
        index=settings.index or next((dataset.index for dataset in datasets if dataset.index), None),
        # The loss assumes plain sampling, whatever the model's makers advise.
        temperature=config.temperature,
        top_p=1.0,
        top_k=0,
        presence_penalty=0.0,
        repetition_penalty=1.0,
        dtype=dtype_name(config),  # type: ignore[arg-type]
        device=str(config.device),
    )


def _shared_metrics(datasets: Sequence[Dataset]) -> Sequence[str | MetricFunction]:
    """Return the benchmarks' own metrics, which must agree, since one reward serves all the data."""
    if len({tuple(dataset.metrics) for dataset in datasets}) > 1:
        raise InputError("these data sets have different metrics; choose the reward with --metric")
    return datasets[0].metrics if datasets else ()


def _without_keys(recipe: RlRecipe) -> RlRecipe:
    """Remove secrets from the recipe, since its record is shared along with the adapter."""
    agent = {key: redact(value) if isinstance(value, str) else value for key, value in recipe.agent.items()}
    agent.pop("api_key", None)
    return replace(recipe, agent=agent)


def _facts(agent: Agent, datasets: Sequence[Dataset], rewarder: Rewarder) -> dict[str, object]:
    """Return what must not change when the run resumes."""
    model = agent.policy.fingerprint
    return {
        "model": {
            **{key: value for key, value in model.items() if key not in ("name", "backend")},
            "adapter": model["adapter"] and model["adapter"]["revision"],
        },
        "harness": {key: value for key, value in agent.harness.items() if key != "version"},
        "data": [dataset.revision for dataset in datasets],
        "scorer": rewarder.fingerprint,
    }


def _train(
    recipe: RlRecipe,
    config: Any,
    folder: RunFolder,
    environment: RolloutEnvironment,
    held_out: Sequence[Task],
) -> None:
    warm_tools(environment.tools)
    names = [tool.spec.name for tool in environment.tools]
    model = _with_adapter(environment.checkpoint, recipe, config.seed)
    environment = replace(environment, features=FeatureCache(model.get_base_model().model))
    trainer = RolloutTrainer(
        model,
        config,
        environment,
        Monitor(folder.path, names, recipe.sample_steps, writes=config.process_index == 0),
    )
    start = environment.checkpoint.adapter
    facts = {
        "Questions": f"{len(environment.tasks):,}",
        "Began from": f"`{start.name}`" if start else "The base",
    }
    profile = environment.profile.trained_with(names, further=start is not None)
    findings: Callable[[], Mapping[str, str]] = partial(
        dict, Weights="The last step's. It was not validated."
    )
    if held_out:
        validator = validation.Validator(model, environment, held_out, folder, recipe.reward.accuracy > 0)
        trainer.add_callback(validator)
        findings = validator.facts
    trainer.fit(recipe, folder, environment.checkpoint.name, profile, facts, findings)


def _with_adapter(checkpoint: Checkpoint, recipe: RlRecipe, seed: int) -> Any:
    model = replace(checkpoint, adapter=None).load_model()
    if checkpoint.adapter is None:
        set_seed(seed)
        return get_peft_model(model, lora_config(model, recipe.lora))
    return with_trainable_adapter(checkpoint, model)
