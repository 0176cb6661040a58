"""Each kind of example draws its inputs, writes its truth, and gives the blanks of its template."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from random import Random
from string import Template

from mmagent.realx_bench.practice.drawing import draw_scene
from mmagent.realx_bench.practice.items import PracticeItem, item_numbers, plan_item
from mmagent.types import Progress
from mmagent.utils.files import check_writable, replacing
from mmagent.utils.folders import require_unused

_TEMPLATES = Path(__file__).with_name("templates")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun")
_PHOTOS = 4

Blanks = dict[str, object]


def write_examples(out: Path, seed: int = 0, each: int = 1, progress: Progress | None = None) -> list[Path]:
    """A folder for each task, which appears whole or not at all."""
    require_unused(out, "a place for new examples")
    check_writable(out, "--out")
    names = [(kind, number) for number in range(1, each + 1) for kind in KINDS]
    folders = [out / (kind if each == 1 else f"{kind}-{number:03}") for kind, number in names]
    for done, ((kind, number), folder) in enumerate(zip(names, folders, strict=True), 1):
        with replacing(folder) as partial:
            partial.mkdir()
            blanks = KINDS[kind](partial, Random(f"{seed}/{kind}/{number}"))
            template = Template((_TEMPLATES / f"{kind}.yaml").read_text("utf-8"))
            (partial / "task.yaml").write_text(template.substitute(blanks), "utf-8")
        if progress:
            progress("Drawing", done, len(folders))
    return folders


def _sign(folder: Path, rng: Random) -> Blanks:
    item = next(_items(rng, "glance"))
    _draw(item, folder / "sign.jpg")
    return {"question": item.truth.query, "answer": item.answer}


def _redact(folder: Path, rng: Random) -> Blanks:
    item = next(_items(rng, "detail"))
    _draw(item, folder / "photo.jpg")
    tag = item.scene.signs[0]
    (x, y), height = tag.centre, tag.text_height
    across, down = round(0.45 * height * len(tag.lines[0])), round(0.5 * height)
    return {
        "thing": item.truth.thing,
        "size": list(item.scene.size),
        "print_box": [x - across, y - down, x + across, y + down],
        "tag_box": list(tag.box),
    }


def _chart(folder: Path, rng: Random) -> Blanks:
    from matplotlib.figure import Figure

    visitors = dict(zip(_MONTHS, rng.sample(range(120, 990), len(_MONTHS)), strict=True))
    figure = Figure((6.4, 4.8), 120)
    axes = figure.subplots()
    axes.bar_label(axes.bar(list(visitors), list(visitors.values())), fontsize=13)
    axes.set(title="Visitors by month", ylabel="visitors", ymargin=0.1)
    figure.savefig(folder / "chart.png")
    _expect(folder, ("month", "visitors"), visitors.items())
    return {"total": sum(visitors.values()), "best_month": max(visitors, key=visitors.__getitem__)}


def _tags(folder: Path, rng: Random) -> Blanks:
    colour = rng.choice(("yellow", "green", "blue"))
    items = (i for i in _items(rng, "detail") if i.truth.thing.startswith(colour) and i.answer.isdecimal())
    _expect(folder, ("file", "number"), _album(folder, "photos", items).items())
    return {"colour": colour}


def _orders(folder: Path, rng: Random) -> Blanks:
    items = (item for item in _items(rng, "arithmetic") if item.scene.signs[0].lines[0].startswith("Price"))
    costs = _album(folder, "orders", items)
    _expect(folder, ("file", "cost"), costs.items())
    return {"total": sum(map(int, costs.values()))}


def _catalogue(folder: Path, rng: Random) -> Blanks:
    by_word = {item.answer: item for item in islice(_items(rng, "glance"), 200) if item.answer.isupper()}
    words = _album(folder, "signs", iter(by_word.values()))
    originals = {word.lower(): Path(name).name for name, word in words.items()}
    withdrawn = rng.choice(list(originals))
    blanks: Blanks = {"withdrawn": json.dumps(withdrawn), "withdrawn_original": originals.pop(withdrawn)}
    (folder / "withdrawn.txt").write_text(f"{withdrawn}\n")
    write_catalogue_checks(
        folder, source="signs", folder="catalogue", index="index.csv", word="word", original="original"
    )
    _expect(folder, ("word", "original"), originals.items())
    return blanks


def write_catalogue_checks(task: Path, /, **names: str) -> str:
    """Write the function that compares a catalogue's index with its folder, and return its name."""
    code = Template((_TEMPLATES / "catalogue_checks.txt").read_text("utf-8")).substitute(names)
    (task / "checks.py").write_text(code, "utf-8")
    return "checks.py:index_matches_the_folder"


KINDS: dict[str, Callable[[Path, Random], Blanks]] = {
    "sign": _sign,
    "redact": _redact,
    "chart": _chart,
    "tags": _tags,
    "orders": _orders,
    "catalogue": _catalogue,
}


def _items(rng: Random, family: str) -> Iterator[PracticeItem]:
    """On the test split's photos, which the starter was not trained on."""
    (number,) = item_numbers(1, family)
    return (plan_item(seed, "test", number) for seed in count(rng.getrandbits(48)))


def _album(folder: Path, name: str, items: Iterator[PracticeItem]) -> dict[str, str]:
    """Each photo's answer, by its name."""
    answers = {}
    for number, item in enumerate(islice(items, _PHOTOS), 1):
        _draw(item, folder / name / f"{number}.jpg")
        answers[f"{name}/{number}.jpg"] = item.answer
    return answers


def _draw(item: PracticeItem, file: Path) -> None:
    file.parent.mkdir(exist_ok=True)
    draw_scene(item.scene).save(file, quality=88)


def _expect(folder: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (folder / "expected.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *rows])
