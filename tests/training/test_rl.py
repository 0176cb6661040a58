import gc
import json
import shutil
import weakref
from functools import partial
from unittest.mock import Mock

import pyarrow
import pytest
import torch
from PIL import ImageOps
from pyarrow import parquet
from safetensors.torch import load_file

from mmagent import Agent, InputError
from mmagent.backends.local import decoder
from mmagent.backends.local.features import encode_image
from mmagent.backends.local.lookahead import Lookahead
from mmagent.cli_support.run_options import training_data
from mmagent.errors import MMAgentError
from mmagent.images import Picture
from mmagent.policy import View
from mmagent.scoring import Scorer
from mmagent.settings import Settings
from mmagent.training.recipe import FOLDER, built_in, load_rl_recipe
from mmagent.training.rl.rollouts import RolloutEnvironment
from mmagent.training.rl.run import train_rl
from mmagent.training.rl.trainer import FILLER, RolloutTrainer, make_config
from mmagent.trajectory import Trajectory
from mmagent.types import Score, ToolResult
from tests.tiny_models import ARCHITECTURES
from tests.training.launching import launch
from tests.training.rl_setup import AGENT, SMALL, skip_curves, steer, write_questions

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    return write_questions(tmp_path_factory.mktemp("questions"))


def train(model, questions, out, *overrides, curves=False, **options):
    recipe = load_rl_recipe(None, [*SMALL, *overrides], data=str(questions), out=str(out))
    settings = Settings.resolve(**{"model": model, **AGENT, **options})
    with pytest.MonkeyPatch.context() as patch:
        if not curves:
            skip_curves(patch.setattr)
        return train_rl(recipe, settings, [training_data(str(questions), None)], Scorer())


def history(out):
    return json.loads((out / "training_log.json").read_text())["history"][:-1]


def weights(out):
    return load_file(out / "adapter_model.safetensors")


@pytest.fixture
def steered(monkeypatch):
    steer(monkeypatch.setattr)


@pytest.fixture
def losses(monkeypatch):
    """Each micro-batch of the loss: its inputs, and the log-probs that it was computed from."""
    seen, compute, recompute = (
        [],
        RolloutTrainer.compute_loss,
        RolloutTrainer._get_per_token_logps_and_entropies,
    )

    def compute_loss(trainer, model, inputs, *arguments, **options):
        if inputs["rollouts"] != [FILLER]:
            seen.append({**inputs, "trainer": trainer})
        return compute(trainer, model, inputs, *arguments, **options)

    def log_probs(*arguments, **options):
        result = recompute(*arguments, **options)
        if result[0].requires_grad:
            result[0].retain_grad()
            seen[-1]["log_probs"] = result[0]
        return result

    monkeypatch.setattr(RolloutTrainer, "compute_loss", compute_loss)
    monkeypatch.setattr(RolloutTrainer, "_get_per_token_logps_and_entropies", log_probs)
    return seen


def scored(batch):
    return (batch["completion_mask"] * batch["tool_mask"]).bool()


@pytest.mark.usefixtures("steered")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_loss_sees_what_the_sampler_saw(
    tiny_model, questions, tmp_path, losses, monkeypatch, architecture
):
    prepare = RolloutEnvironment._for_training

    def invert_crops_in_the_second_step(environment, group, model, features):
        for images in [rollout.trace.images for rollout in group if losses]:
            for index, image in enumerate(images[1:], 1):
                tiles = image.tensors["pixel_values"].shape[1] if architecture == "idefics3" else 1
                view = View(Picture(ImageOps.invert(image.pixels)), image.pixels.size, tiles=tiles)
                images[index] = environment.checkpoint.family.prepare(view, f"not {image.key}")
        return prepare(environment, group, model, features)

    monkeypatch.setattr(RolloutEnvironment, "_for_training", invert_crops_in_the_second_step)
    options = ("trainer.max_steps=2", "trainer.temperature=0.7", "trainer.gradient_checkpointing=true")
    options += ("trainer.per_device_train_batch_size=12", "trainer.gradient_accumulation_steps=1")
    out = train(tiny_model(architecture), questions, tmp_path, *options, "trainer.num_generations=6")
    gaps = [
        (batch["log_probs"] - batch["sampling_per_token_logps"]).abs() * scored(batch) for batch in losses
    ]
    first, second = losses
    assert {len(each.row["views"]) - 1 for each in first["rollouts"] if each.row} == {0, 1, 2, 3}
    assert gaps[0].max() < 1e-4
    assert (first["completion_mask"].bool() & ~scored(first)).sum() > 20
    assert not first["log_probs"].grad[~scored(first)].any()
    assert first["log_probs"].grad[scored(first)].all()
    assert any(weight.any() for name, weight in weights(out).items() if "lora_B" in name)

    # Up to the first crop they agree after an update too, so nothing cached outlives its weights.
    cropped = [row for row, each in enumerate(second["rollouts"]) if each.row and each.row["views"][1:]]
    assert cropped
    for row in cropped:
        observation = int((~scored(second)[row]).int().argmax())
        assert gaps[1][row, :observation].max() < 1e-4 < gaps[1][row, observation:].max()
    before, after = (entry["sampling/log_prob_gap"] for entry in history(out))
    assert before < 1e-4 < after


@pytest.mark.usefixtures("steered")
def test_old_and_reference_log_probs_have_the_images_too(tiny_model, questions, tmp_path, losses):
    train(tiny_model("qwen3_vl"), questions, tmp_path, "trainer.beta=0.1", "trainer.num_iterations=2")
    for batch in losses:
        mask = scored(batch)
        for name in ("old_per_token_logps", "ref_per_token_logps"):
            assert torch.allclose(
                batch[name][mask], batch["sampling_per_token_logps"][mask], atol=1e-4, rtol=0
            )


@pytest.mark.usefixtures("steered")
def test_the_reference_stays_the_adapter_that_it_began_from(trained, questions, tmp_path, losses):
    options = ("trainer.beta=0.1", "trainer.max_steps=2", "trainer.gradient_accumulation_steps=1")
    run = partial(train, None, questions, tmp_path, *options, "trainer.save_steps=1", "concurrency=1")
    whole = weights(run(adapter=trained[0]))
    first, second = (
        (batch["ref_per_token_logps"] - batch["sampling_per_token_logps"])[scored(batch)].abs().max()
        for batch in losses
    )
    assert first < 1e-4 < second
    assert not list(tmp_path.rglob("ref"))

    shutil.rmtree(tmp_path / "checkpoints/checkpoint-2")
    for name in ("adapter_model.safetensors", "training_log.json"):
        (tmp_path / name).unlink()
    torch.testing.assert_close(weights(run(adapter=trained[0])), whole)


@pytest.fixture
def no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("steered", "no_garbage_collector")
def test_a_group_shares_its_prompt_and_images_and_then_frees_them(
    tiny_model, questions, tmp_path, monkeypatch
):
    decoders = weakref.WeakSet()
    firsts, extend = [], decoder.Decoder._extend

    def counted(self, row):
        firsts.extend([tuple(row.trace.ids)] * (not row.tokens_cached))
        decoders.add(self)
        return extend(self, row)

    monkeypatch.setattr(decoder.Decoder, "_extend", counted)
    encoded = []
    monkeypatch.setattr(
        "mmagent.backends.local.features.encode_image",
        lambda model, image: encoded.append(image.key) or encode_image(model, image),
    )
    train(tiny_model("idefics3"), questions, tmp_path)
    assert len(firsts) == 2
    assert not decoders  # their caches would stay on the GPU while it learns
    assert len(encoded) == len(set(encoded)) > 2


@pytest.mark.usefixtures("steered")
def test_an_outage_is_in_neither_the_loss_nor_the_baseline(
    tiny_model, questions, tmp_path, losses, monkeypatch
):
    monkeypatch.setattr(
        "mmagent.tools.toolbox.Toolbox.call", lambda *_: ToolResult("It is down.", outage=True)
    )
    out = train(
        tiny_model("idefics3"),
        questions,
        tmp_path,
        "trainer.num_generations=16",
        "trainer.gradient_accumulation_steps=4",
    )
    rows = [(each, batch, row) for batch in losses for row, each in enumerate(batch["rollouts"])]
    out_of_it = [(batch, row) for each, batch, row in rows if each.reward.value is None]
    assert 0 < len(out_of_it) < 16
    assert not any(scored(batch)[row].any() for batch, row in out_of_it)
    values = torch.tensor([each.reward.value for each, *_ in rows if each.reward.value is not None])
    advantages = torch.stack(
        [batch["advantages"][row] for each, batch, row in rows if each.reward.value is not None]
    )
    assert values.std() > 0
    assert torch.allclose(advantages, (values - values.mean()) / (values.std() + 1e-4), atol=1e-4)
    assert history(out)[0]["episodes/left_out"] == len(out_of_it) / 16


def test_a_run_in_which_nothing_can_be_scored_stops(tiny_model, questions, tmp_path, monkeypatch):
    monkeypatch.setattr(Scorer, "score", lambda *_: Score(None, "the judge is down"))
    run = partial(train, tiny_model("idefics3"), questions, max_turn_tokens=2, max_corrections=0)
    with pytest.raises(MMAgentError, match=r"no rollout could be scored for 3 steps \(the judge is down"):
        run(tmp_path / "long", "trainer.max_steps=5")
    assert "reward" not in history(run(tmp_path / "short", curves=True))[0]


@pytest.fixture
def odd_questions_teach(tmp_path):
    """In float32, the mean of six rewards of 0.9 is not 0.9."""
    (file := tmp_path / "odd.py").write_text(
        "odd = lambda task, trajectory: 0.9 + trajectory.usage.generated_tokens * (int(task.id[1]) % 2)"
    )
    return (
        "reward.accuracy=0",
        "reward.format=0",
        f"reward.function={file}:odd",
        "trainer.shuffle_dataset=false",
    )


@pytest.mark.usefixtures("steered")
def test_groups_with_equal_rewards_are_replaced(tiny_model, questions, tmp_path, losses, odd_questions_teach):
    (step,) = history(
        train(tiny_model("idefics3"), questions, tmp_path / "out", *odd_questions_teach, "resample=40")
    )
    assert [int(each.trajectory.task_id[1]) % 2 for batch in losses for each in batch["rollouts"]] == [1] * 8
    assert step["frac_reward_zero_std"] == 0 < step["groups/zero_variance"]


@pytest.mark.usefixtures("steered")
def test_sparing_rollouts_without_an_advantage_and_sharing_prefixes_change_nothing(
    tiny_model, questions, tmp_path, losses, odd_questions_teach
):
    options = (*odd_questions_teach, "trainer.num_generations=6", "trainer.max_grad_norm=1e9")
    options += ("trainer.per_device_train_batch_size=1", "trainer.gradient_accumulation_steps=12")
    # A bonus this small changes no gradient, but it is owed to every rollout, so none may be spared.
    spared, whole = (
        history(
            train(
                tiny_model("idefics3"), questions, tmp_path / bonus, *options, f"trainer.entropy_coef={bonus}"
            )
        )[0]
        for bonus in ("0", "1e-12")
    )
    episodes = [sum(bool(each.row) for each in batch["rollouts"]) for batch in losses]
    assert episodes[-12:] == [1] * 12
    assert sum(episodes[:-12]) == 6
    assert max(episodes) > 1
    assert spared["grad_norm"] == pytest.approx(whole["grad_norm"], rel=1e-3)
    assert spared["entropy"] == pytest.approx(whole["entropy"], rel=0.1)


@pytest.fixture(scope="module")
def trained(tiny_model, questions, tmp_path_factory):
    out = tmp_path_factory.mktemp("rl") / "adapter"
    overrides = ("trainer.max_steps=3", "trainer.save_steps=1", "trainer.save_total_limit=9", "concurrency=1")
    overrides += ("agent.api_key=hush", "agent.search_url=http://me:hush@127.0.0.1")
    # Five questions make an epoch of two steps.
    (few := questions.with_name("few.jsonl")).write_text("\n".join(questions.read_text().splitlines()[:5]))
    with pytest.MonkeyPatch.context() as patch:
        steer(patch.setattr)
        return train(tiny_model("idefics3"), few, out, *overrides, curves=True), (few, overrides)


def test_the_result_runs_and_shows_how_training_went(trained):
    out, _ = trained
    with Agent.load(adapter=out, tools="none", max_turn_tokens=3, max_corrections=0) as agent:
        assert agent.ask("What?").usage.generated_tokens
    assert history(out)[-1].keys() >= {
        *(
            "rewards/accuracy",
            "rewards/format",
            "tools/calls",
            "tools/crop",
            "tools/errors",
            "groups/zero_variance",
        ),
        *("episodes/sampled_tokens", "seconds/rollouts", "seconds/learning", "seconds/episode_tools"),
    }
    best, worst = (
        json.loads((out / f"samples/step-00000/{n}/reward.json").read_text()) for n in ("best", "worst")
    )
    assert best["value"] > worst["value"]
    assert Trajectory.load(out / "samples/step-00000/best").answer == "cat"
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "Last mean reward" in (out / "README.md").read_text()
    assert "hush" not in (out / "training.json").read_text()


@pytest.mark.usefixtures("steered")
@pytest.mark.parametrize("last_whole", [2, 3], ids=["in a later epoch", "after the last step"])
def test_a_killed_run_resumes_to_the_same_weights(trained, tiny_model, tmp_path, last_whole):
    whole, (questions, overrides) = trained
    out = shutil.copytree(whole, tmp_path / "out")
    for name in ("training_log.json", "adapter_model.safetensors"):
        (out / name).unlink()
    (out / f"checkpoints/checkpoint-{last_whole + 1}/whole").unlink(missing_ok=True)
    with pytest.raises(InputError, match="max_turns was 5, now 4"):
        train(tiny_model("idefics3"), questions, out, *overrides, max_turns=4)
    with pytest.raises(InputError, match=r"trainer\.beta was 0\.0, now 0\.1"):
        train(tiny_model("idefics3"), questions, out, *overrides, "trainer.beta=0.1")
    train(tiny_model("idefics3"), questions, out, *overrides, "trainer.beta=0")  # its default, now named
    assert all(torch.equal(weight, weights(whole)[name]) for name, weight in weights(out).items())
    assert [entry["step"] for entry in history(out)] == [1, 2, 3]


@pytest.mark.usefixtures("steered")
def test_it_goes_on_from_an_adapter_with_deepeyes_files(trained, questions, tmp_path, losses):
    start, _ = trained
    for number, name in enumerate(("perception_all_1", "reason", "vstar_test")):
        row = {
            "prompt": [{"role": "system", "content": "Theirs."}, {"role": "user", "content": "<image>What?"}],
            "images": [{"bytes": questions.with_name(f"{number}.png").read_bytes(), "path": None}],
            "reward_model": {"ground_truth": "cat", "style": "model"},
            "extra_info": {"question": "What is it?", "index": name},
        }
        parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / f"{name}.parquet")
    out = train(None, tmp_path, tmp_path / "out", "trainer.learning_rate=1e-5", adapter=start)
    played = [each.trajectory for batch in losses for each in batch["rollouts"] if each.row]
    assert {(each.task_id, len(each.inputs)) for each in played} == {("perception_all_1", 1), ("reason", 1)}
    assert "| Questions | 2 |" in (out / "README.md").read_text()
    moved = max(float((weight - weights(start)[name]).abs().max()) for name, weight in weights(out).items())
    assert 0 < moved < 2e-5


@pytest.mark.parametrize("option", ["resample=1", "trainer.beta=0.04"])
def test_two_processes_end_with_equal_weights(training_forks, tiny_model, questions, tmp_path, option):
    command = ["tests.training.rl_setup", "train", "rl", *SMALL, "trainer.max_steps=2", option]
    command += [f"--data={questions}", f"--out={tmp_path}/out", f"--model={tiny_model('qwen3_vl')}"]
    command += [f"agent.{key}={value}" for key, value in AGENT.items()]
    ranks = launch(training_forks, ["--multi_gpu"], *command, FINAL_STATE=str(tmp_path))
    assert [(done.stdout, done.stderr.count("Step 2 of 2: accuracy")) for done in ranks] == [("", 1), ("", 0)]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert first["tokens"] != second["tokens"]
    assert (history(tmp_path / "out")[-1].get("kl", 0) > 0) == ("beta" in option)
    assert all(torch.equal(weight, second["weights"][name]) for name, weight in first["weights"].items())
    assert any(weight.any() for name, weight in first["weights"].items() if "lora_B" in name)


@pytest.mark.parametrize("name", built_in(FOLDER / "rl"))
def test_the_recipes_follow_the_paper(name, tmp_path):
    recipe = load_rl_recipe(name, ["trainer.use_cpu=true"], data="d", out="o")
    config = make_config(recipe, tmp_path)
    assert (config.loss_type, config.epsilon, config.epsilon_high) == ("dapo", 0.2, 0.3)
    assert config.beta == (0.1 if name == "smolvlm-cpu" else 0)
    assert (recipe.reward.accuracy, recipe.reward.format) == ((0.8, 0.2) if "qwen" in name else (1, 0))
    assert Settings.resolve(**recipe.agent).model


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        (["reward.acuracy=1"], {}, "reward.acuracy.*'accuracy'"),
        (["trainer.top_p=0.9"], {}, "trainer.top_p is set by mmagent"),
        (["trainer.temperature=0"], {}, "must be more than 0"),
        (["trainer.num_generations=3"], {}, "divisible"),
        (["trainer.use_vllm=true", "trainer.vllm_mode=colocate"], {}, "only `server`"),
        (["trainer.gradient_accumulation_steps=64"], {}, "a step takes 64 questions, and the data has 8"),
        (["reward.function=nowhere.py:f"], {}, "nowhere.py: FileNotFoundError"),
        ([], {"temperature": 0.5}, "use trainer.temperature"),
        ([], {"top_p": 0.5}, "--top-p does not apply"),
        ([], {"seed": 0}, "use trainer.seed"),
        (["trainer.vllm_server_base_url=http://me:hush@127.0.0.1"], {}, "keep passwords in"),
        ([], {"model": None}, "pass --adapter"),
    ],
)
def test_bad_settings_are_refused_by_name(tiny_model, questions, tmp_path, overrides, options, message):
    options = {"model": tiny_model("idefics3"), **options}
    with pytest.raises(InputError, match=message):
        train(options.pop("model"), questions, tmp_path, *overrides, **options)


@pytest.mark.usefixtures("steered")
def test_a_damaged_image_is_found_before_training(tiny_model, tmp_path):
    questions = write_questions(tmp_path)
    (tmp_path / "3.png").write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"(?s)questions.jsonl.*3.png.*skip_bad_rows"):
        train(tiny_model("idefics3"), questions, tmp_path / "out")
    options = ("skip_bad_rows=true", "trainer.num_generations=2", "trainer.shuffle_dataset=false")
    (step,) = history(train(tiny_model("idefics3"), questions, tmp_path / "out", *options))
    assert step["episodes/left_out"] == 1 / 4


def test_running_out_of_memory_says_what_to_lower(tiny_model, questions, tmp_path, monkeypatch):
    monkeypatch.setattr(RolloutTrainer, "training_step", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(MMAgentError, match=r"ran out of memory\. Lower"):
        train(tiny_model("idefics3"), questions, tmp_path)


@pytest.mark.usefixtures("steered")
def test_instructions_reach_the_rollouts_and_the_adapter(tiny_model, questions, tmp_path, losses):
    out = train(tiny_model("idefics3"), questions, tmp_path, instructions="Answer in French.")
    with Agent.load(adapter=out, tools="none", max_turns=1, max_tokens=1) as agent:
        assert agent.ask("Well?").instructions == "Answer in French."
        read = [agent.policy.encoder.decode(each.trace.ids) for each in losses[0]["trainer"]._batch.rollouts]
    assert {text.count("Answer in French.") for text in read} == {1}


def test_rollouts_look_ahead_as_far_as_asked(tiny_model, questions, tmp_path, steered, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "mmagent.backends.local.engine.Lookahead", lambda most, _: asked.append(most) or Lookahead(0)
    )
    train(tiny_model("qwen3_vl"), questions, tmp_path / "out", lookahead=2)
    assert asked == [2]


@pytest.mark.usefixtures("steered")
def test_an_episodes_whole_length_is_capped(tiny_model, questions, tmp_path, losses):
    train(tiny_model("idefics3"), questions, tmp_path / "whole")
    lengths = [len(each.trace.ids) for each in losses[0]["trainer"]._batch.rollouts]
    train(tiny_model("idefics3"), questions, tmp_path / "capped", f"max_length={max(lengths) - 20}")
    capped = losses[-1]["trainer"]._batch.rollouts
    assert max(len(each.trace.ids) for each in capped) <= max(lengths) - 20
    assert {each.reward.value for each in capped if each.trajectory.answer is None} == {0}


def test_sentences_as_references_need_a_judge_or_a_metric(tiny_model, tmp_path):
    (table := tmp_path / "q.csv").write_text("question,answer\nColour?,The car is red.\nWho?,a cat\n")
    with pytest.raises(InputError, match=r"q\.csv: 1 of 2.*--judge-model"):
        train(tiny_model("idefics3"), table, tmp_path / "out")
