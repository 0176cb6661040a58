import json
import shutil

import pytest

from mmagent import InputError
from mmagent.cli import app
from mmagent.errors import MMAgentError
from mmagent.training.pipeline import PipelineStage, load_pipeline, run_pipeline
from mmagent.training.recipe import FOLDER, built_in
from tests.scripted import answer, endpoint

pytestmark = pytest.mark.slow

PIPELINE = """
variables: {url: null, second: "a b; c.jsonl"}
stages:
  first: eval first.jsonl --base-url {url} --model m --tools none --out {out}/first
  second: eval {second} --base-url {url} --model m --tools none --out {out}/second
  comparison: compare {out}/first {out}/second
"""


def test_it_resumes_at_the_stage_that_failed(mmagent, tmp_path):
    row = json.dumps({"id": "1", "question": "What is it?", "answer": "cat"})
    (tmp_path / "first.jsonl").write_text(row)
    (tmp_path / "mine.yaml").write_text(PIPELINE)
    with endpoint(lambda _: answer("cat")) as server:
        command = ("train", "pipeline", "mine.yaml", "--out", "out", f"url={server.base_url}")
        failed = mmagent(*command)
        assert failed.returncode == 2
        assert "stage second failed" in failed.stderr
        (tmp_path / "a b; c.jsonl").write_text(row)
        resumed, again = mmagent(*command), mmagent(*command)
    assert (resumed.returncode, resumed.stderr.count("done before")) == (0, 1), resumed.stderr
    assert (again.stdout, again.stderr.count("done before")) == (resumed.stdout, 3)
    assert "100" in (tmp_path / "out/reports/comparison.txt").read_text()


def test_a_stage_runs_again_if_its_result_is_gone_and_no_password_is_kept(tmp_path):
    (data := tmp_path / "data.csv").write_text("question,answer\nWhat is it?,cat\n")
    said, out = [], tmp_path / "out"
    with endpoint(lambda _: answer("cat")) as server:
        options = f"--base-url {server.base_url} --model m --tools none --search-url http://me:hush@127.0.0.1"
        stages = [PipelineStage("score", ("eval", str(data), *options.split(), "--out", str(out / "score")))]
        run_pipeline(stages, out, 1, said.append)
        shutil.rmtree(out / "score")
        run_pipeline(stages, out, 1, said.append)
    assert (out / "score/summary.json").is_file()
    assert "hush" not in str(said) + (out / "pipeline.json").read_text()


def test_what_a_failing_stage_found_is_shown(tmp_path, capsys):
    (data := tmp_path / "data.jsonl").write_text('{"messages": 1}')
    with pytest.raises(MMAgentError, match="stage check failed"):
        run_pipeline([PipelineStage("check", ("data", "check", str(data)))], tmp_path / "out", 1, str)
    assert "data.jsonl" in capsys.readouterr().out


def test_a_damaged_record_is_refused(tmp_path):
    (tmp_path / "pipeline.json").write_text('{"format": 1, "stages": [1]}')
    with pytest.raises(InputError, match="damaged"):
        run_pipeline([PipelineStage("help", ("--help",))], tmp_path, 1, str)


@pytest.mark.parametrize("name", built_in(FOLDER / "pipelines"))
def test_every_built_in_stage_is_a_command_that_exists(name, tmp_path):
    from typer.main import get_command

    needed = {
        "qwen": ["demonstrations=d", "questions=q"],
        "ablation": ["starter=s"],
        "starter": ["data=d", "ocr=o"],
        "work": ["data=d"],
    }
    root = get_command(app)
    for stage in load_pipeline(name, needed[name], tmp_path):
        command, arguments = root, list(stage.arguments)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert command.make_context(stage.name, arguments).params


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (PIPELINE, [], r"it needs url=\.\.\."),
        (PIPELINE, ["uri=x"], "with a key of url, second"),
        ("{variables: {1: a}, stages: {a: doctor}}", ["2=b"], "with a key of 1"),
        ("stages: {a: 'eval {data}'}", [], "stage a: there is no variable 'data'"),
        ("stages: {../a: doctor}", [], "needs a plain name"),
        ("stages: {a: 'ask \"what'}", [], "stage a: No closing quotation"),
        ("stage: {a: doctor}", [], "unknown key 'stage'; try 'stages'"),
        ("stages: [doctor]", [], "must map names to commands"),
    ],
)
def test_a_bad_pipeline_is_refused(tmp_path, text, overrides, message):
    (file := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_pipeline(str(file), overrides, tmp_path)
