"""Latent decoding against a plain full pass of the same model."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mmagent import InputError
from mmagent.backends.local import engine
from mmagent.methods.latent.link import CONFIG, DONORS, WEIGHTS, HybridLink, load_donors
from mmagent.trajectory import Trajectory
from tests.backends.test_local import recomputed_log_probs, sampled_log_probs, take_turn, view
from tests.loopback import Reply, serve
from tests.methods.latent.conftest import load
from tests.tiny_models import ARCHITECTURES

pytestmark = pytest.mark.slow

BOUNDS = {"latent_min": 2, "latent_max": 4}


def play(policy, number=1, **sampling):
    """Two turns inside a thought, with an image arriving between them."""
    conversation = policy.open()
    sampling = {"prefill": "<think>", "seed": number, "max_tokens": 24 + number} | sampling
    first = take_turn(conversation, view(number), "What is it?" * (number + 1), **sampling)
    second = take_turn(conversation, "A crop:", view(10 + number, (64 + 32 * number, 96)), **sampling)
    return conversation.trace, [first, second]


def spans_of(replies):
    return [span for reply in replies for span in reply.asides]


def full_pass(model, trace):
    """The sampled tokens' log-probs, and the last hidden states, with the trace's latents written in."""
    states = []

    def write(module, inputs, embeddings):
        for place, latent in trace.embeddings.items():
            embeddings[0, place] = latent

    with (
        model.get_input_embeddings().register_forward_hook(write),
        model.lm_head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0][0])),
    ):
        return recomputed_log_probs(model, trace), states[0]


def assert_equals_a_full_pass(model, trace, link=None):
    log_probs, states = full_pass(model, trace)
    torch.testing.assert_close(sampled_log_probs(trace), log_probs, atol=1e-4, rtol=0)
    for place, latent in trace.embeddings.items() if link else ():
        torch.testing.assert_close(latent, link(states[place - 1]).detach(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_cached_latent_decoding_equals_a_full_pass_alone_and_in_a_batch(linked_model, architecture):
    folder = linked_model(architecture)
    with load(folder, **BOUNDS) as agent:
        policy, link = agent.policy, HybridLink.load(folder)
        alone = [play(policy, number) for number in range(3)]
        # Holding the first pass lets the other episodes queue up, however the threads are scheduled.
        gate, rows = threading.Event(), []
        hold = policy.model.get_input_embeddings().register_forward_pre_hook(
            lambda _, inputs: gate.wait() and rows.append(len(inputs[0]))
        )
        with hold, ThreadPoolExecutor(3) as pool:
            playing = pool.map(lambda number: play(policy, number), range(3))
            threading.Timer(0.3, gate.set).start()
            together = list(playing)
        assert max(rows) > 1
        assert any(first.asides and second.asides for _, (first, second) in alone)
        for (single, _), (batched, _) in zip(alone, together, strict=True):
            assert batched.ids == single.ids
            assert_equals_a_full_pass(policy.model, single, link)
            assert_equals_a_full_pass(policy.model, batched, link)


def test_guessing_ahead_changes_nothing(linked_model):
    with load(linked_model("qwen3_vl"), **BOUNDS) as agent:
        passes = []
        agent.policy.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
        (first, _), counted = play(agent.policy), len(passes)
        for _ in range(3):  # by now it knows every word to come
            passes.clear()
            again, _ = play(agent.policy)
        assert len(first.embeddings) < len(passes) < counted
        assert again.ids == first.ids
        assert_equals_a_full_pass(agent.policy.model, again, HybridLink.load(linked_model("qwen3_vl")))


@pytest.mark.parametrize("rule", ["cosine", "head"])
def test_a_span_ends_where_its_rule_and_bounds_say(linked_model, tmp_path, rule):
    folder = shutil.copytree(linked_model("qwen3_vl"), tmp_path / "model")
    link = HybridLink.load(folder).requires_grad_(False)
    link.norm.bias += 0.55 * link.input_anchors[1]  # so that the anchor is the nearest row now and then
    link.save(folder)
    ids, endings = link.config, []
    with load(folder, latent_exit=rule, **BOUNDS) as agent:
        model, encoder = agent.policy.model, agent.policy.encoder
        words = [token for token in range(len(encoder.tokenizer)) if token not in encoder.control_ids]
        rows = [ids.close_id, *words, *agent.policy.end_ids]
        for number in range(4):
            trace, replies = play(agent.policy, number)
            states = full_pass(model, trace)[1]
            embeddings = model.get_input_embeddings().weight[rows]
            cosines = torch.cosine_similarity(link(states)[:, None], embeddings, dim=-1)
            closing = (cosines if rule == "cosine" else model.lm_head(states)[:, rows]).argmax(-1) == 0
            opened = [place for place, token in enumerate(trace.ids) if token == ids.open_id]
            for place, span in zip(opened, spans_of(replies), strict=True):
                if span.exit != "cut_off":
                    natural = next((steps for steps in (2, 3, 4) if closing[place + steps]), None)
                    assert (span.steps, span.exit) == ((natural, "natural") if natural else (4, "forced"))
                    assert trace.ids[place + 1 + span.steps] == ids.close_id
                    endings.append(span.exit)
    assert set(endings) == {"natural", "forced"}


def test_budgets_count_latent_steps_and_spans_open_only_in_a_thought(linked_model):
    with load(linked_model("qwen3_vl"), latent_min=40) as agent:
        trace, replies = play(agent.policy)
        for reply in replies:
            [span] = reply.asides
            assert (reply.truncated, reply.generated_tokens, span.exit) == (True, 25, "cut_off")
            assert reply.text.endswith("<latent>")
        assert sum(trace.sampled) + len(trace.embeddings) == 50
        assert_equals_a_full_pass(agent.policy.model, trace)
        for prefill in ("", "<think>a</think>"):
            assert not spans_of(play(agent.policy, prefill=prefill)[1])


def test_a_turn_that_ran_out_of_memory_goes_on_from_its_latents(linked_model, monkeypatch):
    with load(linked_model("qwen3_vl"), **BOUNDS) as agent:
        expected, think, failed = play(agent.policy)[0], engine.Engine._mode_step, []

        def fail_once(self, turns, states):
            if len(self._decoding) > 1 and not failed and any(turn.row.trace.embeddings for turn in turns):
                failed.append(True)
                raise torch.OutOfMemoryError
            think(self, turns, states)

        monkeypatch.setattr(engine.Engine, "_mode_step", fail_once)
        with ThreadPoolExecutor(4) as pool:
            while not failed:
                traces = [trace for trace, _ in pool.map(lambda _: play(agent.policy), range(4))]
        for trace in traces:
            assert trace.ids == expected.ids
            assert_equals_a_full_pass(agent.policy.model, trace, HybridLink.load(linked_model("qwen3_vl")))


def first_span(folder, **options):
    """What the model was fed there. The rest of the episode must follow from all that it was fed."""
    with load(folder, latent_min=4, latent_max=4, **options) as agent:
        trace, replies = play(agent.policy)
        assert_equals_a_full_pass(agent.policy.model, trace)
        marks, asked = [span.intervention for span in spans_of(replies)], options.get("intervene")
        if asked == "swap":
            assert len(marks) > 1 and marks == ["swap"] + [None] * (len(marks) - 1)
        else:
            assert set(marks) <= {asked}
        for span in spans_of(replies):
            if span.intervention == "swap" and span.exit != "cut_off":
                assert f'from an item that thought "In {span.steps} steps."' in span.describe()
        steps = replies[0].asides[0].steps if trace.embeddings else 0
        return list(trace.embeddings.values())[:steps], agent.policy.model.get_input_embeddings().weight


def test_each_intervention_feeds_what_it_says(linked_model):
    folder = linked_model("qwen3_5")
    (own, table), donors = first_span(folder), [each.latents for each in load_donors(folder, 32)]
    fed = {name: first_span(folder, intervene=name)[0] for name in ("swap", "mean", "shuffle", "snap", "ban")}
    assert any(torch.equal(torch.stack(fed["swap"]), donor) for donor in donors)
    assert all(torch.allclose(step, torch.cat(donors).mean(0)) for step in fed["mean"])
    sources = [next(i for i, step in enumerate(own) if torch.equal(step, each)) for each in fed["shuffle"]]
    assert sorted(sources) == [0, 1, 2, 3]
    assert all(source != place for place, source in enumerate(sources))
    assert torch.equal(fed["snap"][0], table[torch.cosine_similarity(own[0], table[:258]).argmax()])
    assert fed["ban"] == []


def test_a_trajectory_keeps_each_span_as_a_reading(linked_model, tmp_path):
    with load(linked_model("qwen3_5"), temperature=1, max_turns=1, max_tokens=30, **BOUNDS) as agent:
        events = list(agent.stream("What is <latent>it</latent>?", seed=1))
    trajectory = events[-1].trajectory
    [step] = Trajectory.load(trajectory.save(tmp_path)).steps
    assert step.asides == trajectory.steps[0].asides
    assert step.text.count("<latent>") == len(step.asides) > 0
    assert "<latent></latent>" in "".join(getattr(event, "text", "") for event in events)
    assert "may not be faithful" in step.asides[0].label
    assert trajectory.model["latent"] == {"exit": "cosine", "min_steps": 2, "max_steps": 4, "intervene": None}


def test_latent_options_are_refused_where_there_can_be_no_latent_steps(tiny_model, linked_model):
    with pytest.raises(InputError, match=r"--intervene: .* has no hybrid_link\.json"):
        load(tiny_model("qwen3_vl"), intervene="ban")
    with serve(lambda _: Reply({})) as server, pytest.raises(InputError, match=r"--latent-max: .*endpoint"):
        load("any", base_url=f"{server.url}/v1", latent_max=3)
    for option in ("model", "adapter", "profile"):  # a server would load the weights, and not the link
        options = {"model": "any", option: str(linked_model("qwen3_vl"))}
        with serve(lambda _: Reply({})) as server, pytest.raises(InputError, match=r"--base-url: .*latent"):
            load(**options, base_url=f"{server.url}/v1")
    with pytest.raises(InputError, match="--latent-min: 5 is more than"):
        load(linked_model("qwen3_vl"), latent_min=5, latent_max=3)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        (CONFIG, {"format": 2}, "needs a newer mmagent"),
        (CONFIG, {"max_steps": 0}, "max_steps: input should be greater than 0"),
        (CONFIG, {"width": 8}, "not this link's"),
        (CONFIG, {"slot_id": 10**6}, "another model"),
        (WEIGHTS, None, "damaged"),
        (DONORS, None, "damaged"),
    ],
)
def test_a_damaged_link_is_named(linked_model, tmp_path, file, change, cause):
    path = shutil.copytree(linked_model("qwen3_vl"), tmp_path / "model") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change) if change else "damaged")
    with pytest.raises(InputError, match=cause):
        load(path.parent, intervene="swap")


@pytest.mark.parametrize("file", [CONFIG, WEIGHTS])
def test_half_a_link_is_refused(linked_model, tmp_path, file):
    (path := shutil.copytree(linked_model("qwen3_vl"), tmp_path / "model") / file).unlink()
    with pytest.raises(InputError, match=file):
        load(path.parent)
