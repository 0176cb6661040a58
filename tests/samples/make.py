"""Have the product write a sample of each stored format: `python -m tests.samples.make FOLDER`.

Run it for a release that changes a format, into a folder named for that release. Never change an older one.
"""

import os
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import asdict, replace
from pathlib import Path

from mmagent import Agent, Task
from mmagent.images import encode, load_image, shrink
from mmagent.methods.handoff.record import HandOff, Region
from mmagent.methods.latent.recipe import load_latent_recipe
from mmagent.methods.latent.span import LatentSpan
from mmagent.methods.latent.training.run import train_latent
from mmagent.methods.speculation.calibration.run import calibrate
from mmagent.methods.speculation.draft import Draft
from mmagent.policy import Reply
from mmagent.prompting.profile import load_profile
from mmagent.realx_bench import compare, open_dataset
from mmagent.scoring import Judge
from mmagent.settings import Settings
from mmagent.stop import Stop
from mmagent.tools.index import build_index
from mmagent.tools.search.cache import ResultCache
from mmagent.tools.search.results import SearchResult, SearchResults
from mmagent.types import Resumption
from mmagent.utils.files import write_atomically, write_json
from tests import tiny_models
from tests.methods.speculation.support import by_turn, large_model, purpose
from tests.pictures import quadrants
from tests.samples.jobs import JOBS, PHOTO, scripted_agent
from tests.scripted import ScriptedPolicy, answer, call, code, endpoint, with_log_probs

WRITTEN_BY_USERS = {
    "questions/questions.csv": """\
id,question,answer,image,category
left,Which colour is at the top left?,red,photo.png,easy
right,Which colour is at the top right?,green,photo.png,hard
below,Which colour is below red?,blue,photo.png,hard
blank,What has no answer?,,photo.png,hard
""",
    "options.yaml": """\
profile: profile
tools: [search, image_search, visit]
image-search: serpapi
cache: cache
replay: true
""",
    "pipeline.yaml": """\
variables: {flag: --version}
stages:
  version: "{flag}"
""",
    "task/task.yaml": """\
format: 1
id: colours
inputs: ../questions/photo.png
repairs: 1
max_mib: 1
tags: {form: workflow, persistence: session, openness: closed, capability: [perception]}
stages:
  - each: photo.png
    ask:
      colour: Which colour is at the top right?
    table: colours.csv
    checks:
      - table: colours.csv
        columns: {file: {unique: true}, colour: {one_of: [red, green]}}
        rows: 1
      - file: colours.csv
        contains: photo.png
      - values: colours.csv
        equal: [{file: photo.png, colour: green}]
        key: file
  - instruction: Name that colour.
    show: photo.png
    checks:
      - answer: green
""",
    "collection/otters.md": "# Otters\n\nOtters hold hands while they sleep.\n",
    "collection/captions.csv": "file,title,url\ncat.jpg,A tabby cat,https://example.org/cat\n",
}
# These are made again on demand, or are in other projects' formats.
LEFT_OUT = (
    *("**/.lock", "**/*.html", "collection", "calibration/trial-*"),
    *("practice/index", "practice/images", "practice/corpus/*.png"),
    *(
        "training/checkpoints",
        "training/*.bin",
        "training/*.jinja",
        "training/tokenizer*",
        "training/*processor*",
    ),
)


def inputs():
    for name, text in WRITTEN_BY_USERS.items():
        write_atomically(Path(name), text)
    quadrants(48, 32).save(PHOTO)
    load_profile("compact").save(Path("profile"))
    write_atomically(Path("batch/files/damaged.png"), "not a picture")
    quadrants(24, 16).save("batch/files/scan.tif", save_all=True, append_images=[quadrants(16, 24)])


def index():
    cat = load_image(Path(__file__).parents[2] / "mmagent/examples/cat.jpg")
    shrink(cat.pixels, 96).save("collection/cat.jpg")
    build_index("collection", "index")


def caches():
    settings, link = Settings(cache=Path("cache")), "https://example.org/otters"
    hit = SearchResult("Otters", link, "They hold hands.", "2020-01-02")
    match = SearchResult("A flag", link, thumbnail=encode(quadrants(16, 16), "JPEG"))
    for source, scope, request, item in [
        ("ddgs", "", "otters", hit),
        ("visit", "", link, replace(hit, text="Otters hold hands while they sleep.")),
        ("serpapi", "https://serpapi.com", f"image {load_image(PHOTO).digest}", match),
    ]:
        ResultCache(settings, source, scope).get(request, lambda item=item: SearchResults((item,)), Stop())
    judge = Judge(ScriptedPolicy(["They mean the same.\nVERDICT: CORRECT"]), "cache")
    judge.score(Task("Which animal?", answers=("otter",)), "Lutra lutra")


def trajectory():
    """Two questions, with every tool, a malformed turn, an error, and each kind of aside."""
    region = Region("image_1", (0, 0, 500, 500), "relative", (1000, 1000))
    asides = (
        Draft(answer("no"), "small", False, "doubted", -1.0, 0.0),
        HandOff("typed", "confirmed", ("There.",), region=region),
        LatentSpan("top left", 2),
        Resumption("The work was interrupted here."),
    )
    script = [
        Reply(call("crop", bbox=[0, 0, 500, 500]), asides=asides),
        "<tool_call>{</tool_call>",
        code("print(image_2.size)"),
        call("crop", bbox=[0, 0, 0, 0]),
        answer("red"),
        call("search", query="otters"),
        call("image_search"),
        call("visit", url="https://example.org/otters"),
        answer("They hold hands."),
    ]
    with endpoint([]) as server:
        tools = "crop,python,search,image_search,visit"
        loaded = Agent.load("scripted", config="options.yaml", tools=tools, base_url=server.base_url)
    with loaded, Agent(ScriptedPolicy(script), loaded.tools, loaded.profile).chat() as chat:
        chat.ask("Which colour is at the top left?", [PHOTO])
        chat.ask("What do otters do?").save("trajectory")


def calibration():
    solve = by_turn(call("crop", bbox=[0, 0, 500, 500]), answer("red"))

    def draft(body):
        sure = with_log_probs({"<answer>": 0.0}, {"red": -0.5}, {"</answer>": 0.0})
        return sure if purpose(body) == "quick" else solve(body)

    with endpoint(large_model(solve, solve), ["large"]) as large, endpoint(draft, ["small"]) as small:
        settings = Settings.resolve(base_url=large.base_url, draft_base_url=small.base_url, tools=("crop",))
        calibrate(settings, open_dataset("questions"), Path("calibration"), limit=1)


def training(base):
    """One step on a tiny random model. A latent run's folder holds all that the other stages' do."""
    overrides = [
        *("profile=profile", "max_pixels=4096", "lora.rank=1", "latent.link_steps=20"),
        *("latent.min_tokens=1", "latent.hide=all", "trainer.max_steps=1", "trainer.logging_steps=1"),
        *("trainer.use_cpu=true", "trainer.bf16=false", "trainer.report_to=none"),
    ]
    os.environ["MMAGENT_CACHE"] = "cache"
    train_latent(load_latent_recipe(None, overrides, model=str(base), data="rehearsal", out="training"))
    for file in Path("training").glob("*.json"):  # an adapter names its base by its whole path
        file.write_text(file.read_text().replace(str(base), base.name))


def main(out):
    out.mkdir()
    with chdir(out), tempfile.TemporaryDirectory() as scratch:
        for step in (inputs, index, caches, trajectory, calibration):
            step()
        for job in JOBS:
            job(scripted_agent())
        write_json(Path("comparison.json"), asdict(compare("evaluation")))
        training(tiny_models.build("qwen3_vl", Path(scratch, "tiny-qwen3-vl").resolve()))
        for path in [path for pattern in LEFT_OUT for path in Path().glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for file in (path for path in Path().rglob("*") if path.is_file()):
            content = file.read_bytes()
            assert not any(os.fsencode(each) in content for each in (out, scratch, sys.prefix)), file


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
