import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from mmagent import InputError
from mmagent.backends.local.tokens import TokenTrace
from mmagent.methods.latent.link import DONORS, WEIGHTS, HybridLink, load_donors
from mmagent.methods.latent.recipe import LatentRecipe, load_latent_recipe
from mmagent.methods.latent.span import LatentSpan
from mmagent.methods.latent.training.batches import MarkedRows
from mmagent.methods.latent.training.objective import Objective
from mmagent.methods.latent.training.run import train_latent
from mmagent.methods.latent.training.trainer import LatentTrainer
from mmagent.training.data.demonstration import transcript
from mmagent.training.data.sources import read_demonstrations
from mmagent.training.merge import merge
from mmagent.training.recipe import built_in
from mmagent.training.sft.examples import read_shards, tokenize
from mmagent.training.sft.trainer import make_config
from mmagent.trajectory import Trajectory
from tests.methods.latent.conftest import load
from tests.methods.latent.test_decoding import full_pass
from tests.pictures import noise
from tests.tiny_models import ARCHITECTURES, build
from tests.training import test_rl
from tests.training.conftest import CROP, demonstrate
from tests.training.rl_setup import write_questions
from tests.training.test_sft import SMALL, logged, weights

pytestmark = pytest.mark.slow

LOOK = CROP.replace("<think>t", "<think>It is low down.")
READ = "<think>Aha. I see a cat.</think><answer>cat</answer>"


def train(model, data, out, *overrides):
    options = [*SMALL, "latent.link_steps=20", "latent.min_tokens=1", "latent.hide=all", *overrides]
    return train_latent(load_latent_recipe(None, options, model=str(model), data=str(data), out=str(out)))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thoughts")
    demonstrate([LOOK, READ], [noise(96, 96)]).save(folder / "0")
    demonstrate([READ], [noise(64, 128, 1)], "And this?").save(folder / "1")
    return folder


def rows(out):
    return list(read_shards(sorted((out / "examples/training").glob("*.arrow"))))


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "tied"])
def test_enough_passes_train_on_what_an_unrolled_span_gives(tiny_model, data, tmp_path, architecture):
    """With rates of nearly zero the saved weights are those that the loss was computed with."""
    options = ["trainer.max_steps=1", "trainer.learning_rate=1e-12", "latent.joint_learning_rate=1e-12"]
    options += ["latent.compress=8", "latent.passes=6", "trainer.gradient_checkpointing=true"]
    if architecture == "tied":  # as in Qwen's smaller models, whose head is their embedding table
        base = build("qwen3_vl", tmp_path / "base", tie_word_embeddings=True)
    else:
        base = tiny_model(architecture)
    out = train(base, data, tmp_path / "out", *options)
    link, surprise, weight = HybridLink.load(out).requires_grad_(False), 0, 0
    ids = link.config
    assert ids.tied == (architecture == "tied")
    with load(None, adapter=out) as agent:
        model, encoder = agent.policy.model, agent.policy.encoder
        for number, row in enumerate(rows(out)):
            text = tokenize(transcript(Trajectory.load(data / str(number)), agent.profile), encoder)
            restored = [token for token in row["input_ids"] if token not in ids.anchor_ids]
            assert encoder.decode(restored) == encoder.decode(text.ids)

            batch = MarkedRows([row], ids, -1).compressed(8)
            tokens, labels = (
                batch[name][batch["input_ids"] != -1].tolist() for name in ("input_ids", "labels")
            )
            scored = [label not in (-100, ids.slot_id) for label in labels]
            trace = TokenTrace(tokens, scored, images=text.images)
            for place in (place for place, token in enumerate(trace.ids) if token == ids.slot_id):
                trace.embeddings[place] = link(full_pass(model, trace)[1][place - 1])
            counts = 1 + (torch.tensor(trace.ids)[torch.tensor(scored)] == ids.close_id)
            surprise -= (full_pass(model, trace)[0] * counts).sum()
            weight += counts.sum()
    assert logged(out, "text_loss") == [pytest.approx(float(surprise / weight), abs=1e-4)]


def test_compression_doubles_by_stages_before_the_link_takes_over(tiny_model, data, tmp_path, monkeypatch):
    sizes, cross_entropy = [], Objective.cross_entropy

    def watched(objective, batch, *arguments):
        sizes.append(int((batch["words"] != -100).sum(1).max()))
        return cross_entropy(objective, batch, *arguments)

    monkeypatch.setattr(Objective, "cross_entropy", watched)
    options = ["trainer.max_steps=8", "latent.format_share=0.75", "latent.compress=6"]
    out = train(tiny_model("qwen3_vl"), data, tmp_path / "out", *options)
    assert sizes == [1, 1, 1, 2, 4, 6, 6, 6]
    assert len(logged(out, "link_loss")) == 2
    assert HybridLink.load(out).config.max_steps == 3  # 17 bytes, at the last size

    record = json.loads((out / "training.json").read_text())
    del record["compression"]  # as 0.1.0 wrote it, which compressed from the first step
    (out / "training.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="compression"):
        train(tiny_model("qwen3_vl"), data, out, *options)


def test_each_donor_of_a_batch_has_its_own_first_span(tiny_model, data, tmp_path):
    options = ["trainer.max_steps=1", "latent.compress=4", "trainer.per_device_train_batch_size=2"]
    donors = load_donors(train(tiny_model("qwen3_vl"), data, tmp_path, *options), 32)
    assert {donor.words: len(donor.latents) for donor in donors} == {
        "It is low down.": 4,
        "Aha. I see a cat.": 5,
    }


def test_a_trained_model_thinks_in_latent_steps_and_still_does_when_merged(tiny_model, data, tmp_path):
    options = ["trainer.max_steps=80", "latent.link_steps=150", "latent.link_learning_rate=0.02"]
    options += ["latent.compress=4", "latent.passes=3", "latent.format_share=0.75"]
    options += ["trainer.gradient_checkpointing=false", "trainer.logging_steps=10"]
    out = train(tiny_model("qwen3_vl"), data / "1", tmp_path / "adapter", *options)
    merge(str(out), tmp_path / "merged")
    for agent in (load(None, adapter=out, latent_min=1, latent_max=9), load(tmp_path / "merged")):
        with agent:
            [step] = agent.ask("And this?", [noise(64, 128, 1)]).steps
        assert step.text == "<think><latent></latent></think><answer>cat</answer>"
        assert [(span.steps, span.exit) for span in step.asides] == [(5, "natural")]
    assert [donor.words for donor in load_donors(out, 32)] == ["Aha. I see a cat."]
    assert "Last link loss" in (out / "README.md").read_text()


def test_the_stages_train_what_they_should_and_a_killed_run_resumes(tiny_model, data, tmp_path, monkeypatch):
    options = [
        "trainer.max_steps=4",
        "trainer.save_steps=1",
        "trainer.save_total_limit=4",
        f"validation={data}",
    ]
    whole = train(tiny_model("qwen2_5_vl"), data, tmp_path / "whole", *options)
    links = [load_file(whole / f"checkpoints/checkpoint-{step}" / WEIGHTS) for step in (1, 2, 3)]
    changed = [{name for name in a if not torch.equal(a[name], b[name])} for a, b in (links[:2], links[1:])]
    assert changed == [{"anchors"}, set(links[0])]
    assert links[0]["norm.weight"][0] == pytest.approx(0.2, abs=0.02)  # the embeddings' size

    step, kills = LatentTrainer.training_step, {2, 3}

    def dying(trainer, *arguments):
        if trainer.state.global_step in kills:
            kills.remove(trainer.state.global_step)
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    monkeypatch.setattr(LatentTrainer, "training_step", dying)
    for _ in range(2):  # just before stage 2, and inside stage 3
        with pytest.raises(KeyboardInterrupt):
            train(tiny_model("qwen2_5_vl"), data, tmp_path / "cut", *options)
    resumed = train(tiny_model("qwen2_5_vl"), data, tmp_path / "cut", *options)
    for file in ("adapter_model.safetensors", WEIGHTS, DONORS):
        torch.testing.assert_close(load_file(resumed / file), load_file(whole / file), atol=0, rtol=0)


def test_the_sentence_that_the_base_model_finds_most_predictable_goes_latent(tiny_model, tmp_path):
    expected = []
    with load(tiny_model("qwen3_vl"), profile="compact") as agent:
        model, encoder = agent.policy.model, agent.policy.encoder
        for number in range(4):
            sentences = [f"Aha{'a' * number}.", f" I see {'the ' * number}cat.", " So be it."][
                :: (-1) ** number
            ]
            sentences[0], sentences[-1] = sentences[0].strip(), f" {sentences[-1].strip()}"
            turn = f"<think>{''.join(sentences)}</think><answer>cat</answer>"
            (trajectory := demonstrate([turn], [noise(64, 64, number)])).save(tmp_path / f"data/{number}")
            trace = tokenize(transcript(trajectory, agent.profile), encoder)
            entropies = torch.distributions.Categorical(
                logits=model.lm_head(full_pass(model, trace)[1])
            ).entropy()
            lengths = [len(encoder.encode(sentence)) for sentence in sentences]
            parts = entropies[trace.sampled.index(True) :][: sum(lengths)].split(lengths)
            easiest = min(zip((part.mean() for part in parts), sentences, strict=True))[1]
            expected.append([turn.replace(easiest, f"<latent>{easiest}</latent>")])
    out = train(
        tiny_model("qwen3_vl"), tmp_path / "data", tmp_path / "out", "trainer.max_steps=1", "latent.hide=0.3"
    )
    assert list(map(json.loads, (out / "examples/marked.jsonl").read_text().splitlines())) == expected
    assert len({turn[: turn.index("<latent>")].count(".") for [turn] in expected}) > 1


def test_a_row_with_no_span_trains_and_is_not_logged_as_a_perfect_link(tiny_model, tmp_path):
    demonstrate([READ], []).save(tmp_path / "data/0")
    demonstrate(["<answer><latent></answer>"], [], "Write <latent>.").save(tmp_path / "data/1")
    options = ["trainer.max_steps=2", "trainer.per_device_train_batch_size=1", "latent.format_share=0"]
    out = train(tiny_model("qwen3_vl"), tmp_path / "data", tmp_path / "out", *options)
    [link_loss] = logged(out, "link_loss")
    assert len(logged(out, "text_loss")) == 2
    assert f"Last link loss | {link_loss:.4f}" in (out / "README.md").read_text()


def test_data_that_cannot_teach_latent_steps_is_refused(tiny_model, data, tmp_path):
    model = tiny_model("qwen3_vl")
    with pytest.raises(InputError, match="no thought in the data went latent"):
        train(model, data, tmp_path / "out", "latent.min_tokens=99")
    demonstrate(["<think><latent>Aha.</think><answer>x</answer>"], []).save(tmp_path / "unclosed")
    with pytest.raises(InputError, match="unclosed: in a thought, each <latent> needs"):
        train(model, tmp_path / "unclosed", tmp_path / "out")
    trajectory = demonstrate([READ], [])
    replace(trajectory, steps=(replace(trajectory.steps[0], asides=(LatentSpan(""),)),)).save(
        tmp_path / "own"
    )
    with pytest.raises(InputError, match="own: its latent steps hold no words"):
        train(model, tmp_path / "own", tmp_path / "out")
    with pytest.raises(InputError, match="own: its latent steps hold no words"):
        next(read_demonstrations(tmp_path / "own")).load()  # as `data check` and `data export` do


@pytest.mark.parametrize("name", built_in(LatentRecipe.folder))
def test_recipes_are_checked(name, tmp_path):
    given = {"model": "m", "data": "d", "out": "o"}
    assert make_config(load_latent_recipe(name, **given), tmp_path).num_train_epochs == 2
    mistakes = {"latent.compres=2": "try 'compress'", "latent.hide=2": "all, or a share", "lora=null": "lora"}
    for override, cause in mistakes.items():
        with pytest.raises(InputError, match=cause):
            load_latent_recipe(name, [override], **given)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_rl_replays_the_latents_and_scores_only_sampled_text(
    linked_model, tmp_path, monkeypatch, architecture
):
    seen, forward = [], test_rl.RolloutTrainer._forward

    def watched(trainer, model, rollouts, *arguments):
        output = forward(trainer, model, rollouts, *arguments)
        seen.append(([each.trace for each in rollouts], output.log_probs[0].detach()))
        return output

    monkeypatch.setattr(test_rl.RolloutTrainer, "_forward", watched)
    (tmp_path / "reward.py").write_text(
        "def varied(task, trajectory): return hash(trajectory.steps[0].text) % 997"
    )
    (tmp_path / "profile.yaml").write_text("base: compact\nprefill: <think>\nmax_turn_tokens: 20\n")
    options = [f"reward.function={tmp_path}/reward.py:varied", "trainer.gradient_accumulation_steps=1"]
    options += ["trainer.temperature=0.8", "trainer.gradient_checkpointing=true", "trainer.save_steps=1"]
    folder, questions = linked_model(architecture), write_questions(tmp_path)
    settings = {"profile": str(tmp_path / "profile.yaml"), "max_turns": 2, "latent_max": 3}
    out = test_rl.train(folder, questions, tmp_path / "out", *options, **settings)

    [(traces, replayed)] = seen
    assert any(trace.embeddings for trace in traces)
    sampled = torch.cat([torch.tensor(trace.log_probs)[torch.tensor(trace.sampled)] for trace in traces])
    torch.testing.assert_close(replayed, sampled, atol=1e-4, rtol=0)
    ids = HybridLink.load(folder).config
    scored = {token for trace in traces for token, own in zip(trace.ids, trace.sampled, strict=True) if own}
    assert scored & {*ids.anchor_ids, ids.slot_id} == {ids.open_id}
    assert any(weight.any() for name, weight in weights(out).items() if "lora_B" in name)
    for saved in (out, out / "checkpoints/checkpoint-1"):
        assert (saved / WEIGHTS).read_bytes() == (folder / WEIGHTS).read_bytes()


def test_rl_refuses_what_would_not_be_the_models_own_thoughts(linked_model, tmp_path):
    folder, questions = linked_model("qwen3_vl"), write_questions(tmp_path)
    with pytest.raises(InputError, match="--intervene"):
        test_rl.train(folder, questions, tmp_path / "out", intervene="swap")
    with pytest.raises(InputError, match="vLLM cannot take"):
        test_rl.train(folder, questions, tmp_path / "out", "trainer.use_vllm=true")
