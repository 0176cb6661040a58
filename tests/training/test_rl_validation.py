import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from mmagent.backends.local import features
from mmagent.realx_bench import open_dataset
from mmagent.scoring import Scorer
from mmagent.settings import Settings
from mmagent.training.recipe import load_rl_recipe
from mmagent.training.rl.rollouts import RolloutEnvironment
from mmagent.training.rl.run import train_rl
from tests.training.rl_setup import AGENT, SMALL, skip_curves, steer, write_questions

pytestmark = pytest.mark.slow

OVERRIDES = [*SMALL, "trainer.max_steps=3", "trainer.save_steps=1", "concurrency=1"]


@pytest.fixture
def train(tiny_model, tmp_path, monkeypatch):
    """Train for three steps. Validation is really played, and then given the numbers right in `rights`."""
    steer(monkeypatch.setattr)
    skip_curves(monkeypatch.setattr)
    rows = write_questions(tmp_path).read_text().splitlines()
    for name, part in (("few", rows[:2]), ("held", rows[2:6])):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(part))
    attempt = RolloutEnvironment.attempt

    def run(out, rights):
        def rigged(environment, model, tasks):
            right = rights.pop(0)
            return [
                replace(each, reward=replace(each.reward, parts={"accuracy": float(number < right)}))
                for number, each in enumerate(attempt(environment, model, tasks))
            ]

        monkeypatch.setattr(RolloutEnvironment, "attempt", rigged)
        recipe = load_rl_recipe(None, OVERRIDES, data="few.jsonl", out=str(out))
        few, held = (open_dataset(tmp_path / f"{name}.jsonl") for name in ("few", "held"))
        settings = Settings.resolve(model=tiny_model("idefics3"), **AGENT)
        train_rl(recipe, settings, [few], Scorer(), validation_sets=[held])
        assert not rights
        return json.loads((out / "validation.json").read_text())

    return run


@pytest.fixture
def is_offered(mmagent, tiny_model):
    """Run the command, and return whether it offers the result for use."""

    def run(out, *overrides):
        options = [f"agent.{key}={value}" for key, value in AGENT.items()]
        options += ["--data=few.jsonl", "--validation=held.jsonl", f"--model={tiny_model('idefics3')}"]
        done = mmagent("train", "rl", *OVERRIDES, *overrides, *options, "--out", out.name)
        assert done.returncode == 0, done.stderr
        offered = f"--adapter {out.name}" in done.stderr
        assert offered != ("did not help" in done.stderr)
        return offered

    return run


def same_weights(*folders):
    first, second = (load_file(folder / "adapter_model.safetensors") for folder in folders)
    return all(torch.equal(weight, second[name]) for name, weight in first.items())


def test_the_best_step_is_the_result_also_after_a_kill(train, is_offered, tmp_path, monkeypatch):
    encode, encoded = features.encode_image, []
    monkeypatch.setattr(features, "encode_image", lambda *args: encoded.append(args[1].key) or encode(*args))
    out = tmp_path / "out"
    record = train(out, [1, 4, 2, 3])
    assert (record["best_step"], [each["step"] for each in record["scores"]]) == (1, [0, 1, 2, 3])
    assert same_weights(out, out / "checkpoints/checkpoint-1")  # kept, though only two are
    assert not same_weights(out, out / "checkpoints/checkpoint-3")
    assert "Step 1 of 3" in (out / "README.md").read_text()
    assert is_offered(out)
    assert len(encoded) == len(set(encoded))  # over all steps and validations

    again = shutil.copytree(out, tmp_path / "again")
    for name in ("training_log.json", "adapter_model.safetensors"):
        (again / name).unlink()
    (again / "validation.json").write_text(json.dumps(record | {"scores": record["scores"][:3]}))
    assert train(again, [3])["best_step"] == 1
    assert same_weights(again, out)


def test_a_run_that_only_loses_says_so_and_leaves_its_start(train, is_offered, tmp_path, caplog):
    out = tmp_path / "out"
    assert train(out, [3, 2, 1, 2])["best_step"] == 0
    result, last = (
        load_file(at / "adapter_model.safetensors") for at in (out, out / "checkpoints/checkpoint-3")
    )
    assert not any(weight.any() for name, weight in result.items() if "lora_B" in name)
    assert any(weight.any() for name, weight in last.items() if "lora_B" in name)
    (warning,) = (each.getMessage() for each in caplog.records if "did not help" in each.getMessage())
    assert warning.removeprefix("The result: ") in (out / "README.md").read_text()
    assert not is_offered(out)

    # Killed before its first checkpoint, it may begin again without validation. The old verdict must go.
    shutil.rmtree(out / "checkpoints")
    (out / "training_log.json").unlink()
    assert is_offered(out, "validation_items=0", "trainer.max_steps=1", "agent.max_turn_tokens=2")
