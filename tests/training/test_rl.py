import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import ImageOps
from safetensors.torch import load_file

from mmagent import Agent, InputError
from mmagent.backends.local import decoder
from mmagent.backends.local.features import encode_image
from mmagent.errors import MMAgentError
from mmagent.images import Picture
from mmagent.policy import View
from mmagent.realx_bench import open_dataset
from mmagent.scoring import Scorer
from mmagent.settings import Settings
from mmagent.training.recipe import built_in, load_rl_recipe
from mmagent.training.rl.rollouts import Arena
from mmagent.training.rl.run import train_rl
from mmagent.training.rl.trainer import RolloutTrainer, make_config
from mmagent.trajectory import Trajectory
from mmagent.types import Score, ToolResult
from tests.loopback import free_port
from tests.tiny_models import ARCHITECTURES
from tests.training.rl_setup import AGENT, SMALL, steer, write_questions


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    return write_questions(tmp_path_factory.mktemp("questions"))


def train(model, questions, out, *overrides, **options):
    recipe = load_rl_recipe(None, [*SMALL, *overrides], data=str(questions), out=str(out))
    settings = Settings.resolve(**{"model": model, **AGENT, **options})
    return train_rl(recipe, settings, [open_dataset(str(questions))], Scorer())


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
def test_the_loss_sees_what_the_sampler_saw(tiny_model, questions, tmp_path, losses, architecture):
    # The second step shows that nothing cached outlives the weights it came from.
    options = ("trainer.max_steps=2", "trainer.temperature=0.7", "trainer.gradient_checkpointing=true")
    options += ("trainer.num_generations=8", "trainer.per_device_train_batch_size=8")
    out = train(tiny_model(architecture), questions, tmp_path, *options)
    crops = [{len(each.row["views"]) - 1 for each in batch["rollouts"] if each.row} for batch in losses]
    assert set().union(*crops) == {0, 1, 2, 3}
    assert max(map(len, crops)) > 1
    for batch in losses:
        mask = scored(batch)
        assert torch.allclose(
            batch["log_probs"][mask], batch["sampling_per_token_logps"][mask], atol=1e-4, rtol=0
        )
        assert not batch["log_probs"].grad[~mask].any()
        assert batch["log_probs"].grad[mask].all()
    assert any((batch["completion_mask"].bool() & ~scored(batch)).sum() > 20 for batch in losses)
    assert all(entry["sampling/log_prob_gap"] < 1e-4 for entry in history(out))
    assert any(weight.any() for name, weight in weights(out).items() if "lora_B" in name)


@pytest.mark.usefixtures("steered")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_crops_pixels_reach_the_loss(tiny_model, questions, tmp_path, losses, monkeypatch, architecture):
    prepare = Arena._for_training

    def with_inverted_crops(arena, rollout, model, features):
        for index, image in enumerate(rollout.trace.images[len(rollout.trajectory.inputs) :]):
            view = View(Picture(ImageOps.invert(image.pixels)), image.pixels.size)
            inverted = arena.checkpoint.family.prepare(view, f"not {image.key}")
            rollout.trace.images[len(rollout.trajectory.inputs) + index] = inverted
        return prepare(arena, rollout, model, features)

    monkeypatch.setattr(Arena, "_for_training", with_inverted_crops)
    train(tiny_model(architecture), questions, tmp_path)
    checked = 0
    for batch in losses:
        for row, rollout in enumerate(batch["rollouts"]):
            if rollout.row and rollout.trajectory.usage.tool_calls:
                gaps = (batch["log_probs"][row] - batch["sampling_per_token_logps"][row]).abs() * scored(
                    batch
                )[row]
                observation = int((~scored(batch)[row]).int().argmax())
                assert gaps[:observation].max() < 1e-4 < gaps[observation:].max()
                checked += 1
    assert checked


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
def test_a_group_shares_its_prompt_and_its_images(tiny_model, questions, tmp_path, monkeypatch):
    firsts, extend = [], decoder.Decoder._extend

    def counted(self, row):
        firsts.extend([tuple(row.trace.ids)] * (not row.tokens_cached))
        return extend(self, row)

    monkeypatch.setattr(decoder.Decoder, "_extend", counted)
    encoded = []
    monkeypatch.setattr(
        "mmagent.backends.local.features.encode_image",
        lambda model, image: encoded.append(image.key) or encode_image(model, image),
    )
    train(tiny_model("idefics3"), questions, tmp_path)
    assert len(firsts) == 2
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
    with pytest.raises(MMAgentError, match=r"no rollout could be scored for 3 steps \(the judge is down"):
        train(
            tiny_model("qwen3_vl"),
            questions,
            tmp_path,
            "trainer.max_steps=5",
            max_turn_tokens=2,
            max_corrections=0,
        )


@pytest.mark.usefixtures("steered")
def test_groups_with_equal_rewards_are_replaced(tiny_model, questions, tmp_path, losses):
    (tmp_path / "only.py").write_text(
        "def first(task, trajectory):\n    return trajectory.usage.generated_tokens * (task.id == 'q1')\n"
    )
    options = (
        "reward.accuracy=0",
        "reward.format=0",
        f"reward.function={tmp_path}/only.py:first",
        "resample=40",
    )
    out = train(tiny_model("idefics3"), questions, tmp_path / "out", *options)
    assert {each.trajectory.task_id for batch in losses for each in batch["rollouts"] if each.row} == {"q1"}
    assert history(out)[0]["frac_reward_zero_std"] == 0 < history(out)[0]["groups/zero_variance"]


@pytest.mark.usefixtures("steered")
def test_sparing_rollouts_without_an_advantage_changes_nothing(tiny_model, questions, tmp_path):
    (tmp_path / "odd.py").write_text(
        "def odd(task, trajectory):\n    return trajectory.usage.generated_tokens * (int(task.id[1]) % 2)\n"
    )
    options = ("reward.accuracy=0", "reward.format=0", f"reward.function={tmp_path}/odd.py:odd")
    options += ("trainer.gradient_accumulation_steps=8", "trainer.max_grad_norm=1e9")
    # Against an identical reference, a KL term has no gradient; it only turns the sparing off.
    spared, whole = (
        history(
            train(tiny_model("idefics3"), questions, tmp_path / str(beta), *options, f"trainer.beta={beta}")
        )[0]
        for beta in (0, 0.1)
    )
    assert 0 < spared["frac_reward_zero_std"] < 1
    assert spared["grad_norm"] == pytest.approx(whole["grad_norm"], rel=1e-3)


@pytest.fixture(scope="module")
def trained(tiny_model, questions, tmp_path_factory):
    out = tmp_path_factory.mktemp("rl") / "adapter"
    overrides = ("trainer.max_steps=3", "trainer.save_steps=1", "trainer.save_total_limit=9", "concurrency=1")
    with pytest.MonkeyPatch.context() as patch:
        steer(patch.setattr)
        return train(tiny_model("idefics3"), questions, out, *overrides), overrides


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


@pytest.mark.usefixtures("steered")
def test_a_killed_run_resumes_to_the_same_weights(trained, tiny_model, questions, tmp_path):
    whole, overrides = trained
    out = shutil.copytree(whole, tmp_path / "out")
    for name in (
        "training_log.json",
        "adapter_model.safetensors",
        *(f"checkpoints/checkpoint-{n}/whole" for n in (2, 3)),
    ):
        (out / name).unlink()
    with pytest.raises(InputError, match="max_turns was 5, now 4"):
        train(tiny_model("idefics3"), questions, out, *overrides, max_turns=4)
    train(tiny_model("idefics3"), questions, out, *overrides)
    assert all(torch.equal(weight, weights(whole)[name]) for name, weight in weights(out).items())
    assert [entry["step"] for entry in history(out)] == [1, 2, 3]


@pytest.mark.usefixtures("steered")
def test_it_goes_on_from_an_adapter(trained, questions, tmp_path):
    start, _ = trained
    out = train(None, questions, tmp_path, "trainer.learning_rate=1e-5", adapter=start)
    moved = max(float((weight - weights(start)[name]).abs().max()) for name, weight in weights(out).items())
    assert 0 < moved < 2e-5


def test_two_processes_end_with_equal_weights(tiny_model, questions, tmp_path):
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes=2", "--multi_gpu"]
    command += [
        "--main_process_ip=127.0.0.1",
        f"--main_process_port={free_port()}",
        "-m",
        "tests.training.rl_setup",
    ]
    command += [
        "train",
        "rl",
        *SMALL,
        "trainer.max_steps=2",
        "resample=1",
        f"--data={questions}",
        f"--out={tmp_path}/out",
    ]
    command += [
        f"--model={tiny_model('qwen3_vl')}",
        *(f"agent.{key}={value}" for key, value in AGENT.items()),
    ]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "FINAL_STATE": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-9000:]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert first["tokens"] != second["tokens"]
    assert all(torch.equal(weight, second["weights"][name]) for name, weight in first["weights"].items())
    assert any(weight.any() for name, weight in first["weights"].items() if "lora_B" in name)


@pytest.mark.parametrize("name", built_in("rl"))
def test_the_recipes_follow_the_paper(name, tmp_path):
    recipe = load_rl_recipe(name, ["trainer.use_cpu=true"], data="d", out="o")
    config = make_config(recipe, tmp_path)
    assert (config.loss_type, config.epsilon, config.epsilon_high, config.beta) == ("dapo", 0.2, 0.3, 0)
    assert (recipe.reward.accuracy, recipe.reward.format) == (0.8, 0.2)
    assert Settings.resolve(**recipe.agent).model


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        (["reward.acuracy=1"], {}, "unknown key 'reward.acuracy'; try 'accuracy'"),
        (["trainer.top_p=0.9"], {}, "trainer.top_p is set by mmagent"),
        (["trainer.temperature=0"], {}, "must be more than 0"),
        (["trainer.num_generations=3"], {}, "divisible"),
        (["trainer.use_vllm=true", "trainer.vllm_mode=colocate"], {}, "only `server`"),
        (["trainer.gradient_accumulation_steps=64"], {}, "a step takes 64 questions, and the data has 8"),
        (["reward.function=nowhere.py:f"], {}, "nowhere.py: FileNotFoundError"),
        ([], {"temperature": 0.5}, "use trainer.temperature"),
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
    options = ("skip_bad_rows=true", "trainer.gradient_accumulation_steps=8")
    assert (
        history(train(tiny_model("idefics3"), questions, tmp_path / "out", *options))[0]["episodes/left_out"]
        == 1 / 8
    )
