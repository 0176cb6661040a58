import json

import pytest

from mmagent.errors import InputError, ServiceError, ToolError
from mmagent.settings import Settings
from mmagent.tools.search import image_search_tool
from tests.loopback import serve
from tests.tools.search.support import FOUND, call, episode, noise

TASK = "fvqa_train_67"


@pytest.fixture
def write_cache(tmp_path):
    (tmp_path / "set/cached_images").mkdir(parents=True)
    noise(30, 20).save(tmp_path / "set/cached_images/a.png")

    def write(*files, encoding="utf-8"):
        entry = {
            "tool_returned_web_title": [f"Café {n}" for n in range(len(files))],
            "cached_images_path": files,
        }
        path = tmp_path / "set/cache.json"
        path.write_text(json.dumps({TASK: entry, "other": {}}, ensure_ascii=False), encoding)
        return path

    return write


def search(path, task=TASK, **arguments):
    tool = image_search_tool(Settings(deepeyes_cache=path))
    return call(tool, episode(noise(), noise(9, 9), task_id=task), **arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_gives_the_recorded_results_that_have_a_file(encoding, write_cache):
    files = None, "./cached_images/a.png", "cached_images/gone.png", "cached_images\\a.png"
    result = search(write_cache(*files, encoding=encoding))
    assert [(hit.title, hit.image) for hit in result.hits] == [("Café 1", "image_3"), ("Café 3", "image_4")]


def test_an_entry_without_results_is_no_match(write_cache):
    assert search(write_cache(None)).text == "No match."


def test_a_crop_or_an_unknown_task_never_gets_the_originals_results(write_cache):
    path = write_cache("cached_images/a.png")
    with pytest.raises(ToolError, match="whole of image_1"):
        search(path, image="image_2")
    with pytest.raises(ServiceError, match="no entry for task 'realx_1'"):
        search(path, task="realx_1")


def test_a_provider_answers_what_the_cache_cannot(write_cache, tool_for):
    context = episode(noise(), noise(9, 9), task_id=TASK)
    with serve(lambda _: FOUND["vision"]) as server:
        tool = tool_for("vision", server.url, deepeyes_cache=write_cache("cached_images/a.png"))
        titles = [call(tool, context, image=image).hits[0].title for image in ("image_1", "image_2")]
    assert (titles, len(server.requests)) == (["Café 0", "Vase"], 1)


def test_files_outside_its_folder_are_not_read(write_cache, tmp_path):
    noise().save(tmp_path / "private.png")
    with pytest.raises(ServiceError, match="Unpack the images"):
        search(write_cache("../private.png", str(tmp_path / "private.png")))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.json", '{\n"a": ', "line 2: not valid JSON"),
        ("c.json", "[]", "one entry for each task id"),
        ("c.json", '{"a": {"title": []}}', "'a': expected the lists"),
        pytest.param("c.json", "[" * 99_999, "nested too deeply", id="nested"),
        ("c.pkl", "", "pickle"),
    ],
)
def test_a_bad_file_is_refused_at_the_start(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        image_search_tool(Settings(deepeyes_cache=tmp_path / name))
