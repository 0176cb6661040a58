import json

import pytest

from mmagent import InputError
from mmagent.cli import app
from mmagent.training.pipeline import load_pipeline
from mmagent.training.recipe import built_in
from tests.scripted import answer, endpoint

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


@pytest.mark.parametrize("name", built_in("pipelines"))
def test_every_built_in_stage_is_a_command_that_exists(name, tmp_path):
    from typer.main import get_command

    for stage in load_pipeline(name, ["demonstrations=d", "questions=q"] * (name == "qwen"), tmp_path):
        command, arguments = get_command(app), list(stage.arguments)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert command.make_context(stage.name, arguments).params


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (PIPELINE, [], r"it needs url=\.\.\."),
        (PIPELINE, ["uri=x"], "with a key of url, second"),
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
