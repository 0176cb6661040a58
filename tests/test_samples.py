"""Files that earlier releases wrote still open, and a newer release's are refused. See samples/make.py."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from mmagent import Agent, InputError, Task, Trajectory
from mmagent.methods.latent.recipe import load_latent_recipe
from mmagent.methods.speculation.thresholds import CalibratedPair, read_threshold
from mmagent.prompting.profile import load_profile
from mmagent.realx_bench import Run, compare, open_dataset, rejudge, render_trajectory
from mmagent.realx_bench.practice import expert_agent
from mmagent.scoring import Judge
from mmagent.settings import Settings
from mmagent.tools.index import open_index
from mmagent.tools.registry import make_tools
from mmagent.training.data.demonstration import ModelTurn, transcript
from mmagent.training.data.sources import read_demonstrations
from mmagent.training.folder import RunFolder
from tests.samples import jobs
from tests.scripted import ScriptedPolicy

ROOT = Path(__file__).parents[1]
# A release may hold only the formats that it added, which have tests of their own.
RELEASES = sorted(folder.parent for folder in (ROOT / "tests/samples").glob("[0-9]*/trajectory"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, autouse=True)
def release(request, tmp_path, monkeypatch):
    """The untouched samples. Each test runs in a copy of them."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy", symlinks=True))
    return request.param


def read(path):
    lines = (text := Path(path).read_text()).splitlines()
    return list(map(json.loads, lines)) if str(path).endswith(".jsonl") else json.loads(text)


def assert_kept(old, new, where=""):
    """Keys may be added at any depth, and what is written for people may be reworded."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            if key not in ("format", "version", "notes", "explanation", "title", "check"):
                assert_kept(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), where
        for pair in zip(old, new, strict=True):
            assert_kept(*pair, f"{where}[]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), where


def resume(job, release, *outputs):
    """The job must ask the model nothing, and write `outputs` again as they were."""
    for name in outputs:
        Path(name).unlink()
    result = job(agent := jobs.scripted_agent())
    assert not any(conversation.samplings for conversation in agent.policy.conversations)
    for name in outputs:
        assert_kept(read(release / name), read(name), name)
    return result


def test_a_trajectory_loads_whole_and_can_be_shown_and_learnt_from():
    trajectory = Trajectory.load("trajectory")
    assert_kept(read("trajectory/trajectory.json"), trajectory.to_dict())
    kinds = [aside.kind for aside in trajectory.earlier[0].steps[0].asides]
    assert kinds == ["draft", "hand_off", "latent_span", "resumption"]
    assert trajectory.images["image_2"].pixels.getcolors() == [(24 * 16, (255, 0, 0))]
    assert "They hold hands." in render_trajectory(trajectory)
    turns = [each for each in transcript(trajectory, load_profile()) if isinstance(each, ModelTurn)]
    assert [turn.learn for turn in turns] == [True, False, True, False, True, True, True, True, True]


def test_an_evaluation_resumes_compares_and_can_be_scored_again(release):
    run = resume(jobs.evaluation, release, "evaluation/results.jsonl", "evaluation/summary.json")
    assert [record.outcome for record in run if not record.baseline] == ["wrong", "correct", "wrong", "error"]
    assert_kept(read("comparison.json"), asdict(compare("evaluation")))
    assert [each.load().answer for each in read_demonstrations("evaluation")] == ["green"]
    assert sum(record.correct for record in rejudge(open_dataset("questions"), "evaluation")) == 2


def test_curation_resumes(release):
    counts = resume(jobs.curation, release, "curation/rl.jsonl", "curation/cold_start.jsonl")
    assert (counts.easy, counts.rl, counts.cold_start) == (1, 1, 1)
    assert [task.id for task in open_dataset(release / "curation/rl.jsonl")] == ["right"]


def test_a_rehearsal_resumes(release):
    assert resume(jobs.rehearsal, release) == 1
    assert [each.load().answer for each in read_demonstrations("rehearsal")] == ["red"]


def test_work_is_checked_again_and_its_journal_replays(release):
    assert resume(jobs.work, release, "workspace.journal/result.json").outcome == "verified"

    journal = Path("workspace.journal/journal.jsonl")
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    Path("workspace/colours.csv").unlink()
    verdict = resume(jobs.work, release)
    assert (verdict.outcome, verdict.effort.calls) == ("verified", {"mirror": 2})


def test_cross_play_resumes(release):
    assert resume(jobs.crossplay, release, "crossplay/summary.json").matrices[0].self_play


def test_a_pipeline_skips_what_it_has_done(release, capsys):
    assert resume(jobs.pipeline, release) == ["[1/1] version: done before"]
    assert capsys.readouterr().out == f"mmagent {release.name}\n"


def test_a_practice_set_is_finished_with_the_same_items(release):
    resume(jobs.practice, release, "practice/test.jsonl")
    (task,) = open_dataset("practice")
    with expert_agent("practice", Settings(tools=("search", "image_search", "visit"))) as expert:
        assert expert.ask(task.question, task.images).answer == task.answers[0]


def test_an_index_finds_words_and_pictures():
    index = open_index("index")
    assert [entry.title for entry in index.search_text("sleeping otter")] == ["Otters"]
    assert "hold hands" in index.read("local://otters.md").text
    assert [entry.title for entry in index.search_image(ROOT / "mmagent/examples/cat.jpg")] == ["A tabby cat"]


def test_a_config_file_replays_the_search_cache():
    settings, stored = Settings.resolve("options.yaml"), Trajectory.load("trajectory")
    agent = Agent(ScriptedPolicy([step.text for step in stored.steps]), make_tools(settings), None, settings)
    replayed = agent.ask(stored.question, [jobs.PHOTO])
    hits = [step.observation.results[0].hits[0] for step in replayed.steps[:-1]]
    assert [hit.title for hit in hits] == ["Otters", "A flag", "Otters"]
    assert replayed.images[hits[1].image].size == (16, 16)


def test_a_verdict_is_recalled():
    judge = Judge(ScriptedPolicy([]), "cache")
    assert judge.score(Task("Which animal?", answers=("otter",)), "Lutra lutra").value == 1


def open_calibration(_=None):
    pairing = CalibratedPair(**read("calibration/calibration.json")["pairing"])
    return {method: read_threshold(Path("calibration"), method, pairing) for method in ("dualspec", "gate")}


def test_a_calibration_gives_its_thresholds():
    assert open_calibration() == {"dualspec": 3, "gate": pytest.approx(0.6065, abs=1e-4)}
    assert [record.correct for record in Run.open("calibration/large")] == [True]


def begin_training(_=None):
    record, folder = read("training/training.json"), RunFolder(Path("training"))
    recipe = load_latent_recipe(None, **record["recipe"])
    facts = {key: record[key] for key in ("model", "data", "processes")}
    folder.begin(recipe, load_profile("training"), **facts)
    return folder


def test_a_training_run_is_known_as_the_same_and_keeps_its_examples_and_features():
    from torch import nn

    from mmagent.backends.local.features import FeatureCache
    from mmagent.training.sft.examples import read_shards

    folder = begin_training()
    assert folder.finished
    (row,) = read_shards(sorted(folder.examples.glob("training/*.arrow")))
    assert len(row["input_ids"]) == len(row["labels"]) > 0

    (view,), (stored,), tower = row["views"], Path("cache").glob("features-1/*"), nn.Identity()
    tower.device = "cpu"
    assert FeatureCache(tower, stored).find(view["key"], pytest.fail).shape[-1] == 32


def test_a_setting_that_a_run_did_not_know_counts_at_its_default():
    file, record = Path("training/training.json"), read("training/training.json")
    del record["recipe"]["latent"]["joint_learning_rate"], record["recipe"]["cache_features"]
    file.write_text(json.dumps(record))
    assert begin_training().finished

    file.write_text(json.dumps(record))
    record["recipe"]["latent"]["joint_learning_rate"] = 0.1
    other = load_latent_recipe(None, **record["recipe"])
    facts = {key: record[key] for key in ("model", "data", "processes")}
    with pytest.raises(InputError, match=r"joint_learning_rate was 5e-05, now 0\.1"):
        RunFolder(Path("training")).begin(other, load_profile("training"), **facts)


def test_an_adapter_brings_its_profile_and_link(tiny_model):
    options = {"adapter": "training", "tools": "none", "device": "cpu", "max_turns": 1, "intervene": "swap"}
    with Agent.load(tiny_model("qwen3_vl"), max_turn_tokens=4, **options) as agent:
        assert agent.ask("What?", [jobs.PHOTO]).usage.generated_tokens
    saved = read("training/mmagent_profile.json")
    assert_kept(
        saved, {"format": 1, **asdict(replace(agent.profile, max_turn_tokens=saved["max_turn_tokens"]))}
    )
    assert agent.policy.fingerprint["latent"]["max_steps"] == read("training/hybrid_link.json")["max_steps"]


def open_link(_):
    from mmagent.methods.latent.link import HybridLink

    HybridLink.load(Path("training"))


READERS = {
    "trajectory/trajectory.json": lambda _: Trajectory.load("trajectory"),
    "evaluation/run.json": jobs.evaluation,
    "curation/curation.json": jobs.curation,
    "rehearsal/rehearsal.json": jobs.rehearsal,
    "workspace.journal/work.json": jobs.work,
    "task/task.yaml": jobs.work,
    "crossplay/crossplay.json": jobs.crossplay,
    "crossplay/free/scripted/0.json": jobs.crossplay,
    "pipeline/pipeline.json": jobs.pipeline,
    "practice/practice.json": jobs.practice,
    "calibration/calibration.json": open_calibration,
    "training/training.json": begin_training,
    "training/mmagent_profile.json": lambda _: load_profile("training"),
    "training/hybrid_link.json": open_link,
    "index/index.sqlite": lambda _: open_index("index"),
}


@pytest.mark.parametrize("name", READERS)
def test_a_newer_format_is_refused_by_name_and_left_alone(name):
    file = Path(name)
    if file.suffix == ".sqlite":
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA user_version = 99")
    elif file.suffix == ".yaml":
        file.write_text(file.read_text().replace("format: 1", "format: 99"))
    else:
        file.write_text(json.dumps(read(file) | {"format": 99}))
    before = file.read_bytes()
    with pytest.raises(InputError, match=rf"{file.parent.name}.*format 99.*newer mmagent"):
        READERS[name](jobs.scripted_agent())
    assert file.read_bytes() == before
