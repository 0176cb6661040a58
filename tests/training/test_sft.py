import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file

from mmagent import Agent, InputError
from mmagent.backends.local import features
from mmagent.errors import MMAgentError
from mmagent.policy import complete
from mmagent.realx_bench.run import hold
from mmagent.training.data.demonstration import transcript
from mmagent.training.merge import merge
from mmagent.training.model import load_trainable
from mmagent.training.recipe import FOLDER, built_in, load_recipe
from mmagent.training.sft import examples
from mmagent.training.sft.examples import tokenize
from mmagent.training.sft.run import train_sft
from mmagent.training.sft.trainer import FeatureTrainer, make_config
from tests.backends.test_local import recomputed_log_probs
from tests.pictures import noise
from tests.scripted import answer
from tests.tiny_models import ARCHITECTURES
from tests.training.conftest import CROP, demonstrate
from tests.training.launching import launch

pytestmark = pytest.mark.slow

SMALL = [
    "profile=compact",
    "max_pixels=16384",
    "trainer.use_cpu=true",
    "trainer.bf16=false",
    "trainer.report_to=none",
]
SMALL += [
    "trainer.per_device_train_batch_size=2",
    "trainer.gradient_accumulation_steps=1",
    "trainer.logging_steps=1",
]
SMALL += ["trainer.learning_rate=1e-2", "trainer.warmup_steps=0"]


def train(model, data, out, *overrides):
    return train_sft(load_recipe(None, [*SMALL, *overrides], model=str(model), data=str(data), out=str(out)))


def logged(out, key="loss"):
    return [
        entry[key] for entry in json.loads((out / "training_log.json").read_text())["history"] if key in entry
    ]


def weights(out):
    return load_file(out / "adapter_model.safetensors")


def load(model, **options):
    return Agent.load(model, tools=["crop"], device="cpu", dtype="float32", max_pixels=16384, **options)


@pytest.mark.parametrize("profile", ["default", "compact", "deepeyes"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_training_sees_the_ids_that_the_loop_produces(tiny_model, architecture, profile):
    # The hook below forces one token a pass.
    with load(tiny_model(architecture), profile=profile, coords="relative", lookahead=0) as agent:
        encoder, ids = agent.policy.encoder, []
        for turn, text in enumerate([CROP, answer("cat"), "<think>t</think>A plain reply."]):
            opened = architecture == "qwen3_5" or (profile == "deepeyes" and turn == 1)
            text = text.replace("think>", f"{agent.profile.thought_tag}>")
            ids += encoder.encode(text.removeprefix("<think>" * opened))
        forced = iter([*ids, encoder.end_of_turn])
        agent.policy.model.lm_head.register_forward_hook(
            lambda _, __, logits: logits.index_fill(1, torch.tensor(next(forced)), 99)
        )
        opened, conversations = agent.policy.open, []
        agent.policy.open = lambda: conversations.append(opened()) or conversations[-1]
        with agent.chat() as chat:
            chat.ask("What is it?", [noise(200, 120)])
            trajectory = chat.ask("And this?", [noise(90, 90)])
        lived, taught = conversations[0].trace, tokenize(transcript(trajectory, agent.profile), encoder)
    assert taught.ids == lived.ids
    assert [image.key for image in taught.images] == [image.key for image in lived.images]
    assert len(taught.images) == 3
    # The loop stops at a closing tag; training also teaches the end of turn that follows it.
    differing = [
        token for token, a, b in zip(lived.ids, lived.sampled, taught.sampled, strict=True) if a != b
    ]
    assert differing == [encoder.end_of_turn] * 2


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_loss_is_the_stock_models_on_its_own_turns_with_the_tools_pixels(
    tiny_model, tmp_path, architecture
):
    trajectories = [
        demonstrate([*[CROP] * crops, answer("x")], [noise(64 + 64 * crops, 96)]) for crops in (0, 2)
    ]
    for number, trajectory in enumerate(trajectories):
        trajectory.save(tmp_path / f"data/{number}")
    out = train(tiny_model(architecture), tmp_path / "data", tmp_path / "out", "trainer.max_steps=1")
    with load(tiny_model(architecture), profile="compact") as agent:
        traces = [tokenize(transcript(each, agent.profile), agent.policy.encoder) for each in trajectories]
        expected = -torch.cat([recomputed_log_probs(agent.policy.model, trace) for trace in traces]).mean()
    assert logged(out)[0] == pytest.approx(float(expected), abs=1e-4)
    assert all("text_model" in name or "language_model" in name for name in weights(out))


@pytest.fixture(scope="module")
def trained(tiny_model, demonstrations, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "adapter"
    overrides = [
        f"validation={demonstrations}",
        "trainer.report_to=tensorboard",
        "trainer.num_train_epochs=5",
    ]
    return train(tiny_model("qwen3_vl"), demonstrations, out, *overrides)


def test_the_loss_falls_and_is_reported(trained):
    validation = logged(trained, "eval_loss")
    assert validation[-1] < 0.8 * validation[0]
    assert list(trained.rglob("events.out.tfevents.*"))
    assert f"{validation[-1]:.4f}" in (trained / "README.md").read_text()


def test_an_adapter_can_be_saved_at_half_the_size(tiny_model, demonstrations, tmp_path):
    train(tiny_model("idefics3"), demonstrations, tmp_path, "trainer.max_steps=1", "save_in_16_bits=true")
    (tmp_path / "training_log.json").unlink()  # as if killed while it saved the result
    train(tiny_model("idefics3"), demonstrations, tmp_path, "trainer.max_steps=1", "save_in_16_bits=true")
    whole = weights(tmp_path / "checkpoints/checkpoint-1")
    assert all(torch.equal(weight, whole[name].half()) for name, weight in weights(tmp_path).items())
    with load(None, adapter=tmp_path) as agent:
        assert complete(agent.policy, "What is it?", 3).generated_tokens


def test_the_adapter_runs_alone_and_merged(trained, tiny_model, tmp_path):
    merge(str(trained), tmp_path / "merged")
    replies = []
    for agent in (
        load(None, adapter=trained),
        load(tmp_path / "merged"),
        load(tiny_model("qwen3_vl"), profile="compact"),
    ):
        with agent:
            assert agent.profile.name == "compact"
            replies.append(complete(agent.policy, "What is it?", 12).text)
    assert replies[0] == replies[1] != replies[2]


def test_a_killed_run_resumes_to_the_same_weights(tiny_model, demonstrations, tmp_path, monkeypatch):
    options = ["trainer.max_steps=7", "trainer.save_steps=2", "lora.dropout=0.2", "vary_tools=true"]
    whole = train(tiny_model("qwen2_5_vl"), demonstrations, tmp_path / "whole", *options)
    step, steps = FeatureTrainer.training_step, []

    def counting(trainer, *arguments):
        steps.append(trainer.state.global_step)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    monkeypatch.setattr(FeatureTrainer, "training_step", counting)
    with pytest.raises(KeyboardInterrupt):
        train(tiny_model("qwen2_5_vl"), demonstrations, tmp_path / "cut", *options)
    for name in ("whole", "optimizer.pt"):  # as if the kill came while this one was being written
        (tmp_path / "cut/checkpoints/checkpoint-6" / name).unlink()
    with pytest.raises(InputError, match=r"lora\.rank was 16, now 4"):
        train(tiny_model("qwen2_5_vl"), demonstrations, tmp_path / "cut", *options, "lora.rank=4")
    resumed = train(tiny_model("qwen2_5_vl"), demonstrations, tmp_path / "cut", *options)
    assert steps[7:] == [4, 5, 6]
    torch.testing.assert_close(weights(resumed), weights(whole), atol=0, rtol=0)
    train(tiny_model("qwen2_5_vl"), demonstrations, tmp_path / "cut", *options)
    assert len(steps) == 10


def test_features_are_computed_once_across_runs_and_survive_damage(
    tiny_model, demonstrations, tmp_path, monkeypatch
):
    monkeypatch.setenv("MMAGENT_CACHE", str(tmp_path / "cache"))
    encode, keys = features.encode_image, []
    monkeypatch.setattr(
        features, "encode_image", lambda tower, image: keys.append(image.key) or encode(tower, image)
    )
    first = train(tiny_model("qwen3_vl"), demonstrations, tmp_path / "first", "trainer.num_train_epochs=2")
    assert len(keys) == len(set(keys)) == 12
    next((tmp_path / "cache").rglob("*.safetensors")).write_bytes(b"damaged")
    second = train(tiny_model("qwen3_vl"), demonstrations, tmp_path / "second", "trainer.num_train_epochs=2")
    assert len(keys) == 13
    assert logged(first) == logged(second)


def test_full_fine_tuning_changes_the_language_model_only(tiny_model, demonstrations, tmp_path):
    base = tiny_model("qwen2_5_vl")
    out = train(base, demonstrations, tmp_path / "out", "lora=null", "trainer.max_steps=2")
    with load(base) as before, load(out) as after:
        old, new = before.policy.model.state_dict(), after.policy.model.state_dict()
    assert {"visual" in name for name in old if not torch.equal(old[name], new[name])} == {False}
    assert after.profile.name == "compact"


def test_long_and_bad_rows_are_reported_and_never_cut(tiny_model, demonstrations, tmp_path):
    data = shutil.copytree(demonstrations, tmp_path / "data")
    (data / "1/image_2.png").write_bytes(b"")
    options = ["max_length=200", "trainer.max_steps=1"]
    with pytest.raises(InputError, match=r"(?s)1/image_2\.png: the file is empty.*skip_bad_rows"):
        train(tiny_model("qwen3_vl"), data, tmp_path / "out", *options)
    out = train(tiny_model("qwen3_vl"), data, tmp_path / "out", *options, "skip_bad_rows=true")
    lines = (out / "examples/training/left_out.txt").read_text().splitlines()
    assert "empty" in lines[0]
    assert any("data/2: " in line and "more than max_length" in line for line in lines)
    assert f"| Demonstrations | {8 - len(lines)} |" in (out / "README.md").read_text()
    with pytest.raises(InputError, match="no row is left"):
        train(tiny_model("qwen3_vl"), demonstrations, tmp_path / "none", "max_length=5")


DDP = ["--multi_gpu"], "mmagent"
FSDP_OPTIONS = ["--use_fsdp", "--fsdp_version=2", "--fsdp_auto_wrap_policy=TRANSFORMER_BASED_WRAP"]
FSDP_OPTIONS += ["--fsdp_state_dict_type=FULL_STATE_DICT", "--fsdp_cpu_ram_efficient_loading=false"]
FSDP = [*FSDP_OPTIONS, "--fsdp_reshard_after_forward=true"], "tests.training.fsdp_on_cpu"


@pytest.mark.parametrize("how", [DDP, FSDP], ids=["ddp", "fsdp"])
def test_two_processes_reach_the_weights_of_one(training_forks, tiny_model, demonstrations, tmp_path, how):
    model, options = tiny_model("qwen3_vl"), ["trainer.max_steps=3", "trainer.optim=sgd"]
    alone = train(model, demonstrations, tmp_path / "one", *options, "trainer.per_device_train_batch_size=4")
    options += ["--model", model, "--data", demonstrations, "--out", tmp_path / "two"]
    launch(training_forks, *how, "train", "sft", *SMALL, *options)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(alone), atol=1e-6, rtol=1e-3)


def test_changes_are_taken_up_until_there_are_weights_and_refused_after(
    tiny_model, demonstrations, tmp_path, monkeypatch
):
    monkeypatch.setattr(examples, "ROWS_IN_A_SHARD", 2)
    model, out = tiny_model("qwen3_vl"), tmp_path / "out"
    data = shutil.copytree(demonstrations, tmp_path / "data")

    def edit(old, new):
        (data / "0/trajectory.json").write_text((data / "0/trajectory.json").read_text().replace(old, new))

    (data / "7/image_2.png").write_bytes(b"")
    with pytest.raises(InputError, match="skip_bad_rows"):
        train(model, data, out, "trainer.max_steps=1")
    edit("the thing", "long " * 500)  # a row that is already tokenised
    options = ["trainer.max_steps=1", "skip_bad_rows=true", "max_length=1500"]
    train(model, data, out, *options)
    assert "data/0: " in (out / "examples/training/left_out.txt").read_text()

    for spare in ("examples", "checkpoints"):
        shutil.rmtree(out / spare)
    data = data.rename(tmp_path / "moved")
    train(model, data, out, *options, "trainer.gradient_checkpointing=false")
    edit("long", "wide")
    with pytest.raises(InputError, match=r"data\.training\.content was"):
        train(model, data, out, *options)


def test_rows_can_be_grouped_by_length(tiny_model, demonstrations, tmp_path):
    options = ("trainer.max_steps=1", "trainer.train_sampling_strategy=group_by_length")
    out = train(tiny_model("idefics3"), demonstrations, tmp_path, *options)
    assert any(weight.any() for name, weight in weights(out).items() if "lora_B" in name)


def test_a_second_run_on_one_folder_is_refused(tiny_model, demonstrations, tmp_path):
    with hold(tmp_path), pytest.raises(InputError, match="another process"):
        train(tiny_model("qwen3_vl"), demonstrations, tmp_path)


def test_running_out_of_memory_says_what_to_lower(tiny_model, demonstrations, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("MPS backend out of memory")

    monkeypatch.setattr("mmagent.training.sft.run.FeatureTrainer.training_step", fail)
    with pytest.raises(MMAgentError, match=r"ran out of memory\. Lower"):
        train(tiny_model("idefics3"), demonstrations, tmp_path / "out")


def test_four_bits_are_refused_under_fsdp(monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(InputError, match="does not go with FSDP"):
        load_trainable(Mock(), load_recipe(None, ["load_in_4bit=true"], model="m", data="d", out="o"))


@pytest.mark.parametrize("architecture", ["qwen3_vl_moe", "qwen3_5_moe"])
def test_a_mixture_of_experts_trains_and_loads(tiny_model, demonstrations, tmp_path, architecture):
    out = train(tiny_model(architecture), demonstrations, tmp_path / "out", "trainer.max_steps=1")
    assert all(weight.any() for name, weight in weights(out).items() if "o_proj.lora_B" in name)
    with load(None, adapter=out, max_turns=1, max_turn_tokens=2) as agent:
        assert agent.ask("Hello").error is None


def test_several_gpus_need_a_launcher(tmp_path, monkeypatch):
    monkeypatch.setattr("trl.SFTConfig.n_gpu", 8)
    with pytest.raises(InputError, match="accelerate launch"):
        make_config(load_recipe("qwen3-vl-8b", data="d", out="o"), tmp_path)


@pytest.mark.parametrize("name", ["gradient_checkpointing", "activation_checkpointing"])
def test_overrides_mean_what_they_say(name, tmp_path):
    recipe = load_recipe(
        "smolvlm-cpu", [f"trainer.{name}=true", "trainer.save_strategy=no"], data="d", out="o"
    )
    config = make_config(recipe, tmp_path)
    assert (config.activation_checkpointing, config.save_strategy) == (True, "no")


@pytest.mark.parametrize("name", built_in(FOLDER / "sft"))
def test_built_in_recipes_are_valid(name, tmp_path):
    recipe = load_recipe(name, ["trainer.learning_rate=3e-5"], data="d", out="o")
    assert make_config(recipe, tmp_path).learning_rate == 3e-5


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("max_lenght=5", "max_lenght.*'max_length'"),
        ("lora.rnak=5", "lora.rnak.*'rank'"),
        ("trainer.learning_rte=1", "try 'learning_rate'"),
        ("trainer.learning_rate=fast", "trainer.learning_rate: .*number"),
        ("trainer.packing=true", "set by mmagent"),
        ("trainer.lr_scheduler_type=wiggly", "wiggly"),
        ("trainer.hub_token=secret", "set by mmagent"),
        ("trainer.report_to=nowhere", "'nowhere' is not installed"),
        ("trainer.eval_strategy=steps", "needs `validation`"),
        ("trainer.num_train_epochs=0", "more than 0"),
        ("trainer.per_device_train_batch_size=0", "at least 1"),
        ("lora.rank=0", "lora.rank"),
        ("lora.rank", "an override looks like"),
    ],
)
def test_a_bad_recipe_names_the_key(override, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        make_config(load_recipe("smolvlm-cpu", [override], data="d", out="o"), tmp_path)


def test_a_folder_with_other_files_is_left_alone(tiny_model, demonstrations, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        train(tiny_model("qwen3_vl"), demonstrations, tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"


def test_training_goes_on_from_an_adapter_which_is_offered_only_its_tools(
    tiny_model, demonstrations, tmp_path
):
    first = train(tiny_model("idefics3"), demonstrations, tmp_path / "first", "trainer.max_steps=4")
    again = [*SMALL, "trainer.max_steps=1", "trainer.learning_rate=1e-4", "lora.rank=2"]
    second = train_sft(
        load_recipe(None, again, adapter=str(first), data=str(demonstrations), out=str(tmp_path / "b"))
    )
    changes = [float((weights(second)[name] - weight).abs().max()) for name, weight in weights(first).items()]
    assert 0 < max(changes) < 2e-4 and logged(second)[0] < logged(first)[0]
    with Agent.load(second, device="cpu") as agent:
        assert [tool.spec.name for tool in agent.tools] == ["crop"] and agent.profile.tiling == "crops"


def test_of_an_opening_only_the_first_turn_is_learnt(tiny_model, demonstrations, tmp_path):
    source = demonstrations / "2"
    out = train(tiny_model("idefics3"), source, tmp_path / "out", f"openings={source}", "trainer.max_steps=1")
    (whole,), (opening,) = (
        examples.read_shards([out / "examples" / name / "00000.arrow"]) for name in ("training", "openings")
    )
    assert [len(row["views"]) for row in (whole, opening)] == [3, 1]
    assert opening["labels"] == whole["labels"][: len(opening["labels"])]


def test_an_adapter_is_used_with_the_instructions_that_it_was_trained_with(tiny_model, tmp_path):
    trajectory = demonstrate([answer("x")], [noise(64, 64)])
    replace(trajectory, instructions="From the data.").save(tmp_path / "data/0")
    model, options = tiny_model(ARCHITECTURES[0]), ["trainer.max_steps=1", "instructions=From the flag."]
    out = train(model, tmp_path / "data", tmp_path / "out", *options)
    with load(model, adapter=out, max_turns=1, max_tokens=1) as agent:
        assert agent.ask("Well?").instructions == "From the flag.\n\nFrom the data."
