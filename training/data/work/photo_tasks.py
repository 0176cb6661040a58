"""Tasks on the practice set's drawn signs, of the kinds that `mmagent data tasks` shows, in other words."""

from collections.abc import Iterator
from itertools import islice

from mmagent.images import shrink
from mmagent.realx_bench.example_tasks.making import write_catalogue_checks
from mmagent.realx_bench.practice.drawing import draw_scene
from mmagent.realx_bench.practice.items import COLOURS, PracticeItem, item_numbers, plan_item
from mmagent.realx_bench.practice.script import answer_turn
from mmagent.realx_bench.practice.splits import WORDINGS
from mmagent.training.data.work.draft import Draft, TaskKeys
from mmagent.training.data.work.solutions import code_turn, deliver, misnamed, save_table
from mmagent.training.data.work.workflows import tabulate

_REDACTED_SIDE = 640  # the model sees 512 pixels of it, and a larger photo is slow to save and check
# The starter reads these photos already. Tasks share them, since each one costs a second to encode.
_POOLS = {"arithmetic": 80, "detail": 14, "glance": 150}


def orders(draft: Draft) -> TaskKeys:
    folder, costs = draft.name("folder"), {}
    items = (item for item in _items(draft, "arithmetic") if item.scene.signs[0].lines[0].startswith("Price"))
    for number, item in enumerate(islice(items, 2), 1):
        costs[name := _place_photo(draft, item, f"{folder}/{number}.jpg")] = item.answer
        price, quantity = item.truth.seen
        calculating = code_turn(f"I read {price} and {quantity}.", f"print({price} * {quantity})")
        draft.cells[name] = [calculating, answer_turn("That is the result.", item.answer)]
    return tabulate(draft, folder, item.truth.query, costs, "integer")


def redact(draft: Draft) -> TaskKeys:
    """Make a task whose solution finds the tag by its colour, since a small model's boxes are rough."""
    item = next(_items(draft, "detail"))
    image, file, tag = f"{draft.name('photo_file')}.jpg", f"{draft.name('output')}.png", item.scene.signs[0]
    photo = shrink(draw_scene(item.scene), _REDACTED_SIDE)
    photo.save(draft.folder / image, quality=88)
    (x, y), across, down = tag.centre, 0.45 * tag.text_height * len(tag.lines[0]), 0.5 * tag.text_height
    printed, whole = (
        [round(edge * photo.width / item.scene.size[0]) for edge in box]
        for box in ((x - across, y - down, x + across, y + down), tag.box)
    )
    colour = item.truth.thing.split()[0]
    thought = f"I can find the {item.truth.thing} by its colour."
    code = (
        f"near = abs(np.int16(image_1) - {COLOURS[colour]}).max(2) < 20\n"
        "y, x = np.median(np.nonzero(near), 1).astype(int)\n"
        "r = image_1.width // 32\n"
        "image_1.paste(0, (x - r, y - r, x + r, y + r))\n"
        f"image_1.save({file!r})"
    )
    deliver(draft, thought, code, [misnamed(thought, code, [file], draft.rng)])
    return {
        "instruction": draft.word("redact", thing=item.truth.thing),
        "inputs": image,
        "deliverables": file,
        "checks": [
            {"image": file, "format": "png", "size": photo.size},
            {"image": file, "covered": printed, "same_as": image, "apart_from": whole, "hidden": True},
        ],
        "tags": {"form": "atomic-action"},
    }


def catalogue(draft: Draft) -> TaskKeys:
    rng, source, folder = draft.rng, draft.name("folder"), draft.name("second_output")
    index, columns = f"{draft.name('output')}.csv", [draft.name("label"), draft.name("photo_file")]
    listing, log = f"{draft.name('output')}.txt", f"{draft.name('second_output')}.txt"
    by_word = {item.answer: item for item in islice(_items(draft, "glance"), 30) if item.answer.isupper()}
    originals = {}
    for number, (word, item) in enumerate(islice(by_word.items(), rng.choice((3, 4, 4, 5))), 1):
        _place_photo(draft, item, f"{source}/{number}.jpg")
        originals[word.lower()] = f"{number}.jpg"
    thought = "They say: " + " | ".join(f"image_{n} = {word.upper()}" for n, word in enumerate(originals, 1))
    filing = (
        f"import os, shutil\nrows = {list(originals.items())}\nos.makedirs({folder!r}, exist_ok=True)\n"
        f"for word, name in rows: shutil.copy('inputs/{source}/' + name, f'{folder}/{{word}}.jpg')\n"
        f"{save_table(index, columns)}"
    )
    deliver(draft, thought, filing, [misnamed(thought, filing, [index, *columns], rng)])
    withdrawn = rng.choice(list(originals))
    (draft.folder / listing).write_text(f"{withdrawn}\n", "utf-8")
    withdrawing = (
        f"words = open('inputs/{listing}').read().split()\n"
        f"with open({log!r}, 'w') as f:\n"
        "    for word, name in rows:\n"
        f"        if word in words: os.remove(f'{folder}/{{word}}.jpg'); print(word, name, file=f)\n"
        f"{save_table(index, columns, '[row for row in rows if row[0] not in words]')}"
    )
    deliver(draft, "I still have the rows.", withdrawing)
    logged = [withdrawn, originals.pop(withdrawn)]
    rules = {columns[0]: {"pattern": "[a-z]+", "unique": True}, columns[1]: {"pattern": r"\d+\.jpg"}}
    expected = draft.write_table("expected.csv", columns, originals.items())
    names = {"source": source, "folder": folder, "index": index, "listing": listing, "log": log}
    function = write_catalogue_checks(draft.folder, **names, word=columns[0], original=columns[1])
    return {
        "inputs": [f"{source}/", listing],
        "stages": [
            {
                "instruction": draft.word("catalogue", example=rng.choice(WORDINGS["words"]), **names),
                "deliverables": [f"{folder}/", index],
                "checks": {"table": index, "columns": rules},
            },
            {
                "instruction": draft.word("withdraw", **names),
                "deliverables": log,
                "checks": [
                    {"file": log, "contains": logged, "hidden": True},
                    {"values": index, "equal": expected, "key": columns[0]},
                    {"function": function, "hidden": True},
                ],
            },
        ],
        "tags": {"form": "workspace"},
    }


def replace_with_a_photo(draft: Draft, name: str) -> None:
    """Put a photo of a sign in the place of the input `name`."""
    _place_photo(draft, next(_items(draft, "glance")), name)


def _place_photo(draft: Draft, item: PracticeItem, name: str) -> str:
    (file := draft.folder / name).parent.mkdir(exist_ok=True)
    draw_scene(item.scene).save(file, quality=88, compress_level=1)
    return name


def _items(draft: Draft, family: str) -> Iterator[PracticeItem]:
    (number,) = item_numbers(1, family)
    seeds = draft.rng.sample(range(_POOLS[family]), _POOLS[family])
    return (plan_item(seed, draft.split, number) for seed in seeds)
