"""vLLM needs a GPU. This loopback server speaks the format that TRL's client documents; it is not vLLM."""

import base64
import io
import json
from contextlib import closing, contextmanager
from functools import partial

import pytest
import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from PIL import Image
from transformers import AutoTokenizer
from trl.generation import vllm_client, vllm_generation

from mmagent import Agent, InputError
from mmagent.backends.local.checkpoint import find_checkpoint
from mmagent.backends.local.policy import LocalPolicy
from mmagent.policy import complete
from mmagent.settings import Settings
from mmagent.training.rl.rollouts import RolloutEnvironment
from mmagent.training.rl.rounding import with_unbiased_merges
from mmagent.training.rl.vllm import VllmEngine, open_server
from tests.loopback import Reply, serve
from tests.pictures import noise
from tests.scripted import answer, call
from tests.training.rl_setup import write_questions
from tests.training.test_rl import history, losses, train  # noqa: F401

pytestmark = pytest.mark.slow

LOG_PROB = -0.25


@contextmanager
def vllm(model, patch=32, markers=0, extra_ids=(), opening="", **settings):
    tokenizer, generated = AutoTokenizer.from_pretrained(model), []

    def render(body):
        urls = [part["image_url"]["url"] for part in body["messages"][0]["content"]]
        images = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]
        masks = [[False] * markers + [True] * (image.width * image.height // patch**2) for image in images]
        spans = [{"offset": 3, "length": len(mask), "is_embed": mask if markers else None} for mask in masks]
        hashes = {"image": [str(hash(url)) for url in urls]}
        return {"features": {"mm_placeholders": {"image": spans}, "mm_hashes": hashes, "mm_metadata": None}}

    def generate(body):
        generated.append(body)
        seed, cropped = body["sampling_params"]["seed"], "bbox" in tokenizer.decode(body["token_ids"])
        text = answer(("cat", "dog")[seed % 2]) if cropped else call("crop", bbox=[0, 0, 90, 90])
        ids = tokenizer.encode(f"{opening}{text} and it runs on", add_special_tokens=False)
        ids = ids[: config["model_config"]["max_model_len"] - len(body["token_ids"])]
        content = [{"token": f"token_id:{token}", "logprob": LOG_PROB, "top_logprobs": []} for token in ids]
        return {"choices": [{"token_ids": ids, "logprobs": {"content": content}}]}

    def complete(body):
        (ids,) = body["prompt"]
        (choice,) = generate({"token_ids": ids, "sampling_params": body})["choices"]
        return {"choices": [{**choice, "prompt_token_ids": [*extra_ids, *ids]}]}

    model_config = {
        "logprobs_mode": "processed_logprobs",
        "return_sampling_mask": False,
        "max_model_len": 4096,
    }
    config = {"model_config": model_config | settings, "weight_transfer_config": {"backend": "nccl"}}
    routes = {
        "/v1/models": lambda _: {"data": [{"id": "tiny"}]},
        "/server_info": lambda _: {"vllm_config": config},
        "/v1/chat/completions/render": render,
        "/inference/v1/generate": generate,
        "/v1/completions": complete,
    }

    def respond(request):
        route = routes.get(request.path.partition("?")[0], lambda _: {})
        return Reply(body=json.dumps(route(request.body and json.loads(request.body))).encode())

    with serve(respond) as server:
        yield ("trainer.use_vllm=true", f"trainer.vllm_server_base_url={server.url}"), generated


@pytest.fixture
def synced(monkeypatch):
    """Weights travel by NCCL, which needs GPUs; this notes what TRL would send."""
    sent = []
    for module in (vllm_client, vllm_generation):
        monkeypatch.setattr(module, "is_vllm_available", lambda min_version=None: min_version is None)
    monkeypatch.setattr(vllm_client.VLLMClient, "init_communicator", lambda *_, **__: None)
    monkeypatch.setattr(
        vllm_client.VLLMClient,
        "update_named_params",
        lambda _, __, weights: sent.append(sum(float(weight.double().abs().sum()) for _, weight in weights)),
    )
    return sent


@pytest.mark.parametrize("beta", [0, 0.04])
def test_rollouts_come_from_the_server_and_weights_go_to_it(
    beta,
    tiny_model,
    tmp_path,
    synced,
    losses,  # noqa: F811
    monkeypatch,
):
    model, meetings, play = tiny_model("qwen3_vl"), [], RolloutEnvironment.play
    monkeypatch.setattr(Accelerator, "wait_for_everyone", lambda _: meetings.append(len(synced)))

    def play_once_every_process_knows_of_the_weights(*arguments):
        assert meetings[-1] == len(synced)
        return play(*arguments)

    monkeypatch.setattr(RolloutEnvironment, "play", play_once_every_process_knows_of_the_weights)
    rendered, render = [], vllm_client.VLLMClient.image_features
    monkeypatch.setattr(
        vllm_client.VLLMClient,
        "image_features",
        lambda client, images: rendered.extend(*images) or render(client, images),
    )
    with vllm(model) as (options, generated):
        options += ("trainer.max_steps=2", f"trainer.beta={beta}")
        out = train(model, write_questions(tmp_path), tmp_path / "out", *options)
    assert len(synced) == len(set(synced)) == 2
    assert (history(out)[-1].get("kl", 0) > 0) == bool(beta)
    assert losses[0]["trainer"].vllm_importance_sampling_mode == "token_truncate"
    assert (len(generated), len(rendered)) == (32, 8)  # four questions, each with an image and a crop
    assert [entry["tools/crop"] for entry in history(out)] == [1, 1]
    trained = [each for batch in losses for each in batch["rollouts"] if each.trace]
    assert trained
    for rollout in trained:
        ids = rollout.trace.ids
        assert sum(body["token_ids"] == ids[: len(body["token_ids"])] for body in generated) >= 2
        assert set(rollout.trace.log_probs) == {0, LOG_PROB}
        assert not any("runs on" in step.text for step in rollout.trajectory.steps)
    image_token = AutoTokenizer.from_pretrained(model).convert_tokens_to_ids("<|image_pad|>")
    for body in generated:
        spans = body["features"]["mm_placeholders"]["image"]
        assert len(set(body["features"]["mm_hashes"]["image"])) == len(spans)
        covered = [at for span in spans for at in range(span["offset"], span["offset"] + span["length"])]
        assert covered == [at for at, token in enumerate(body["token_ids"]) if token == image_token]


def test_a_server_that_sizes_images_differently_is_refused(tiny_model, tmp_path, synced):
    model = tiny_model("qwen3_vl")
    with vllm(model, patch=16) as (options, _), pytest.raises(InputError, match="vLLM turns the images into"):
        train(model, write_questions(tmp_path), tmp_path / "out", *options)


def test_markers_in_an_images_span_are_not_image_tokens(tiny_model, synced):
    checkpoint = find_checkpoint(Settings(model=str(tiny_model("idefics3")), device="cpu"))
    with vllm(checkpoint.name, markers=3) as ((_, option), generated):
        server = open_server(option.partition("=")[2], 0)
        engine = partial(VllmEngine, server, checkpoint.config.image_token_id)
        policy = LocalPolicy(checkpoint.load_model(), checkpoint.family, {"name": "idefics3"}, engine)
        with closing(policy):
            assert not Agent(policy, settings=Settings(max_turns=1)).ask("?", [noise(64, 64)]).error
    assert [span["length"] for span in generated[0]["features"]["mm_placeholders"]["image"]] == [4]


def test_a_server_that_reads_other_prompt_ids_is_refused(tiny_model, tmp_path, synced):
    model, questions = tiny_model("qwen3_vl"), tmp_path / "questions.csv"
    questions.write_text("question,answer\nWhat purrs?,cat\nWhat barks?,dog\n")
    with vllm(model, extra_ids=[7]) as (options, _), pytest.raises(InputError, match="other prompt ids"):
        train(model, questions, tmp_path / "out", *options)


def test_an_image_token_from_the_server_never_enters_the_trace(tiny_model, synced):
    checkpoint = find_checkpoint(Settings(model=str(tiny_model("qwen3_vl")), device="cpu"))
    with vllm(checkpoint.name, opening="Look<|image_pad|>") as ((_, option), _):
        image_token = checkpoint.config.image_token_id
        engine = partial(VllmEngine, open_server(option.partition("=")[2], 0), image_token)
        policy = LocalPolicy(checkpoint.load_model(), checkpoint.family, checkpoint.fingerprint, engine)
        with closing(policy):
            assert complete(policy, "Hi").text == "Look"


def test_a_turn_ends_where_the_servers_context_does(tiny_model, synced):
    checkpoint = find_checkpoint(Settings(model=str(tiny_model("qwen3_vl")), device="cpu"))
    with vllm(checkpoint.name, max_model_len=40) as ((_, option), generated):
        engine = partial(
            VllmEngine, open_server(option.partition("=")[2], 0), checkpoint.config.image_token_id
        )
        policy = LocalPolicy(checkpoint.load_model(), checkpoint.family, checkpoint.fingerprint, engine)
        with closing(policy):
            reply = complete(policy, "Hi")
            assert (reply.truncated, reply.prompt_tokens + reply.generated_tokens) == (True, 40)
            assert generated[0]["sampling_params"]["max_tokens"] == reply.generated_tokens
            assert Agent(policy).ask("A long question. " * 9).stop_reason == "context_full"
    assert len(generated) == 1


def test_a_server_that_cannot_serve_training_is_refused_at_once(tiny_model, synced):
    with vllm(tiny_model("qwen3_vl"), logprobs_mode="raw_logprobs") as ((_, option), _):
        url = option.partition("=")[2]
        with pytest.raises(InputError, match="--logprobs-mode processed_logprobs"):
            open_server(url, 0)
        with pytest.raises(InputError, match="the server's root"):
            open_server(f"{url}/v1", 0)


def test_without_vllm_the_message_says_how_to_get_it(tiny_model, tmp_path):
    with pytest.raises(InputError, match=r"pip install .trl\[vllm\]"):
        train(tiny_model("qwen3_vl"), write_questions(tmp_path), tmp_path / "out", "trainer.use_vllm=true")


def test_a_small_update_survives_the_merge_into_bfloat16():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024, dtype=torch.bfloat16))
    layer = get_peft_model(model, LoraConfig(target_modules=["0"])).get_base_model()[0]
    torch.nn.init.normal_(layer.lora_B["default"].weight, std=1e-4)
    base, update = layer.base_layer.weight, layer.get_delta_weight("default").detach()
    nearest = vllm_generation._merge_lora(layer, base)
    ((_, ours),) = with_unbiased_merges([("0.weight", nearest)], model)

    def share_kept(merged):
        return float(((merged.float() - base.float()) * update).sum().detach() / update.square().sum())

    assert share_kept(nearest) < 0.5
    assert share_kept(ours) == pytest.approx(1, abs=0.05)
