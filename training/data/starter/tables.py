"""Choose the training images, word the questions about them, and write the tables."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import permutations
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from PIL import Image, ImageFilter

from mmagent.images import encode, load_image
from mmagent.realx_bench.practice.drawing import photo_file
from mmagent.realx_bench.practice.script import place_of
from mmagent.realx_bench.practice.splits import PHOTOS
from mmagent.tools.ocr import TextLine
from mmagent.training.data.places import enclosing, find_text, holds, overlap, window_around, windows
from mmagent.training.data.starter import augment, drawn, measuring, sources, till
from mmagent.training.data.starter.rl_tables import rl_tables
from mmagent.training.data.starter.sources import SourceImage
from mmagent.training.data.starter.wordings import WORDINGS, field_question, reword
from mmagent.types import Box, Progress
from mmagent.utils.files import write_atomically, write_json
from mmagent.utils.folders import held

FORMAT = 1
RECORD = "tables.json"

# A few shops made most of the receipts, and the model would learn their layouts by heart.
_RECEIPTS_A_SHOP, _NAMES_A_SHOP = 7, 2
_DRAWN_RECEIPTS, _RECEIPTS_READ_CLOSELY = 90, 24
# A date can be anywhere, so the look that misses it is the one to learn from.
_SLIP_CHANCES = {("date", "bottom"): 1, ("total", "top"): 1, ("date", "top"): 0.25}
_ABOUT_TEXT = WORDINGS["sign"] + WORDINGS["about_text"]
_NAMED_VALUE = re.compile(r"([A-Z][A-Z .#]{2,18}?) ?: ?([^:\s][^:]{1,24})", re.IGNORECASE)
_NAMED_AMOUNT = re.compile(
    r"(cash|change|sub.?total|discount|rounding|tax|vat|gst|sales tax)(?: \d+%)?"
    r"[ :]*(?:RM|[$£])? ?(\d+\.\d\d)",
    re.IGNORECASE,
)


class Label(NamedTuple):
    question: str
    answer: str
    """Empty if the image does not hold one."""
    box: Box | None = None
    quote: str = ""


def _quoted(question: str, answer: str, row: TextLine) -> Label:
    return Label(question, answer, row.box, row.text)


def write_tables(root: Path, out: Path, progress: Progress) -> dict[str, int]:
    """Write the tables from the data sets in `root`, and return each one's number of rows."""
    with held(out / RECORD, FORMAT, "a folder of the starter's tables"):
        write_json(out / RECORD, {"format": FORMAT})
        maker = _Maker(out, progress)
        maker.add_tests(root)
        receipts, streets = sources.receipts(root, "train"), sources.streets(root, "train")
        maker.add_receipts(receipts)
        maker.add_streets(streets)
        maker.add_goods(sources.groceries(root))
        maker.add_drawings()
        maker.tables.update(rl_tables(receipts, streets, maker.tables))
        for name, rows in maker.tables.items():
            write_atomically(out / f"{name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    return {name: len(rows) for name, rows in maker.tables.items()}


class _Maker:
    """The builder of the tables `looks`, `slips` (a wrong place lacks the answer), `ocr` and `openings`.

    A close look at a whole image costs 9 to 17 views, so few images get one, and each answers many questions.
    """

    def __init__(self, out: Path, progress: Progress) -> None:
        self._out, self._progress, self._rng, self._images = out, progress, Random(0), 0
        self._read_closely = 0
        self.tables: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)

    def add_tests(self, root: Path) -> None:
        for split in ("validation", "test"):
            receipts = sources.receipts(root, split)
            self.tables[f"{split}-receipts"] += measuring.receipt_questions(receipts, split)
        self.tables["test-streets"] += measuring.street_questions(sources.streets(root, "test"), "test")
        streets = list(dict.fromkeys(row["image"] for row in self.tables["test-streets"]))
        blanks = (Image.new("RGB", (1240, 1754), "white"), Image.new("RGB", (800, 1800), "ivory"))
        pages = [self._save(blank) for blank in blanks]
        self.tables["test-unanswerable"] += measuring.unanswerable_questions([*pages, *streets], "test")

    def add_receipts(self, receipts: Sequence[SourceImage]) -> None:
        rng, shops = self._rng, Counter[str]()
        for receipt in rng.sample(receipts, len(receipts)):
            shop = receipt.fields["company"][:12]
            shops[shop] += 1
            if shops[shop] <= _RECEIPTS_A_SHOP:
                fields = dict(receipt.fields)
                if shops[shop] > _NAMES_A_SHOP:
                    del fields["company"]
                self._add_receipt(load_image(receipt.image).pixels, receipt.lines, fields)
        for _ in range(_DRAWN_RECEIPTS):
            self._add_receipt(*till.draw_receipt(rng))

    def _add_receipt(self, scan: Image.Image, rows: Sequence[TextLine], fields: dict[str, str]) -> None:
        rng = self._rng
        draw = rng.random()
        if draw < 0.45:
            image, rows = augment.photographed(scan, rows, rng, far=draw < 0.06)
        else:
            image, rows = augment.resized(scan, rows, rng.randint(1000, 2400))
        file, whole = self._save(image), (0, 0, *image.size)
        found = {name: find_text(value, rows) for name, value in fields.items()}
        main = {}
        for name, places in found.items():
            if places and (name != "address" or rng.random() < 0.1):
                main[name] = _quoted(self._ask(name), fields[name], sources.row_of(name, places))
        others = self._named_values(rows)
        left, _, right, _ = enclosing(row.box for row in rows)
        if right - left > 0.6 * image.width and len(windows(image.size)) == 2:
            self._add_bands(file, image.size, main, others, found)
            if rng.random() < 0.5:
                questions = [*WORDINGS["about_paper"], *(each.question for each in others)]
                self._open(file, whole, [rng.choice(questions)])
        else:
            self._open(file, whole, [each.question for each in self._some(list(main.values()), 2)])
            if self._read_closely < _RECEIPTS_READ_CLOSELY:
                self._read_closely += 1
                labels = self._mixed(list(main.values()))
                labels += self._mixed([*self._some(others, 4), self._absent()])
                self._add("looks", file, [label._replace(box=label.box and whole) for label in labels])
        if rng.random() < 0.8:
            again = [label._replace(question=self._ask(name)) for name, label in main.items()]
            first = rng.choice((1, 3))  # how many of the usual fields open the conversation
            again = self._mixed(again)
            rest = again[first:] + self._some(others, 2) + [self._absent()] * (rng.random() < 0.2)
            self._add("ocr", file, again[:first] + self._mixed(rest))

    def _add_bands(
        self,
        file: str,
        size: tuple[int, int],
        main: dict[str, Label],
        others: Sequence[Label],
        found: dict[str, list[TextLine]],
    ) -> None:
        """Add a conversation for each band: a usual field opens it, and others from that band follow."""
        rng = self._rng
        for band, other in permutations(windows(size)):
            here = [
                name for name, label in main.items() if label.box and window_around(label.box, size) is band
            ]
            if not here:
                continue
            name = rng.choice(here)
            shown = [label for label in others if label.box and holds(band.box(size), label.box)]
            rest = [main[each] for each in here if each != name] + self._some(shown, 2)
            chance = _SLIP_CHANCES.get((name, band.place), 0.08)
            can_miss = not any(overlap(other.box(size), row.box) for row in found[name])
            table = "slips" if can_miss and rng.random() < chance else "looks"
            self._add(table, file, [main[name], *self._mixed(rest)])

    def add_streets(self, streets: Sequence[SourceImage]) -> None:
        rng, whole = self._rng, (0, 0, *measuring.STREET_SIZE)
        for number, street in enumerate(self._some([each for each in streets if len(each.lines) >= 3], 70)):
            file, words = str(street.image), sorted(street.lines, key=measuring.height, reverse=True)
            after = dict(measuring.neighbours(words))
            sign = [next((first for first, second in after.items() if second is words[0]), words[0])]
            while sign[-1] in after:
                sign.append(after[sign[-1]])
            placed = {place_of(word.box, measuring.STREET_SIZE): word for word in reversed(words)}
            by_place = [
                Label(rng.choice(WORDINGS["at_place"]).format(place=at), word.text, word.box)
                for at, word in placed.items()
            ]
            anywhere = [Label(rng.choice(WORDINGS["sign"]), " ".join(word.text for word in sign), whole)]
            anywhere += [
                Label(rng.choice(WORDINGS["next_word"]).format(word=first.text), second.text, whole)
                for first, second in self._some(list(after.items()), 3)
            ]
            if number < 16:
                rest = self._mixed([*anywhere[1:], *by_place, self._no_receipt()])
                self._add("looks", file, [anywhere[0], *rest])
                rest = self._mixed(anywhere + by_place[:2])
                self._add("slips" if number % 3 == 0 else "looks", file, [self._no_receipt(), *rest])
                self._add("looks", file, [self._no_receipt(), anywhere[0], self._no_receipt()])
            elif number < 40:
                for label in self._some(by_place, 2):
                    self._add("looks", file, [label])
            elif number < 62:
                self._save(load_image(street.image).pixels, "with-text" if number < 55 else "ordinary")
            if number % 3 == 0:
                self._add("ocr", file, self._mixed([*anywhere[:2], self._no_receipt()]))
            self._open(
                file, whole, [rng.choice(anywhere)[0], rng.choice((*_ABOUT_TEXT, self._no_receipt()[0]))]
            )

    def add_goods(self, goods: Sequence[SourceImage]) -> None:
        rng, groups = self._rng, {"Fruit": "fruit", "Vegetables": "vegetable"}
        packages = self._some([each for each in goods if each.fields["group"] == "Packages"], 36)
        for number, package in enumerate(packages):
            image = load_image(package.image).pixels
            self._open(str(package.image), (0, 0, *image.size), self._some(_ABOUT_TEXT, 2))
            if number < 13:
                self._save(image, "with-text" if number < 6 else "ordinary")
        produce = self._some([each for each in goods if each.fields["group"] in groups], 36)
        for number, each in enumerate(produce):
            group, name = groups[each.fields["group"]], each.fields["name"].replace("-", " ").lower()
            other = rng.choice(("dog", "car", "person's face", "boat", "building"))
            what = rng.choice((f"What {group} is this?", f"Which {group} is shown?", "What is on sale?"))
            labels = [
                Label(what, name),
                Label(f"Is there a {other} in the picture?", "no"),
                Label(rng.choice(("Is this food?", "Can it be eaten?", f"Is it a {group}?")), "yes"),
                Label("Is it a fruit or a vegetable?", group),
            ]
            self._add("looks", str(each.image), self._some(labels, 3))
            if number < 8:
                self._save(load_image(each.image).pixels, "ordinary")
        for number, name in enumerate(PHOTOS["train"]):
            photo = load_image(photo_file(name)).pixels
            self._save(photo, "ordinary")
            if number in (2, 10, 14):
                strip = self._save(photo.crop((0, 0, photo.width, photo.width // 2 - 8)))
                self._add("slips" if number == 2 else "looks", strip, [self._no_receipt(), self._absent()])
                self._add("ocr", strip, [self._no_receipt()])

    def add_drawings(self) -> None:
        rng = self._rng
        for draw, count, closely in ((drawn.chart, 50, 28), (drawn.form, 24, 6)):
            for number in range(count):
                image, questions = draw(rng)
                file = self._save(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.5))))
                whole = (0, 0, *image.size)
                labels = [Label(question, answer, whole) for question, answer in questions]
                if number < closely:
                    self._add("looks", file, labels[:6])
                    self._add("looks", file, labels[6:])
                elif number < closely + 2:
                    self._save(image, "with-text")
                elif draw is drawn.form and number < 18:
                    self._add("ocr", file, [*labels[:4], self._absent()])
                self._open(file, whole, [label[0] for label in labels[:3]])
        for size, colour in (((700, 1500), "white"), ((900, 2100), "whitesmoke"), ((1500, 700), "gainsboro")):
            page = self._save(Image.new("RGB", size, colour))
            for table in ("looks", "slips", "slips", "ocr"):
                self._add(table, page, [self._no_receipt()])

    def _add(self, table: str, file: str, labels: Sequence[Label]) -> None:
        """Add one conversation to a table."""
        rows = [
            {"question": reword(question, self._rng), "answer": answer, "bbox": box, "quote": quote}
            for question, answer, box, quote in labels
        ]
        if rows:
            last = rows[-1] | {"answerable": bool(labels[-1][1]), "image": file, "earlier": rows[:-1]}
            self.tables[table].append(last)

    def _open(self, file: str, whole: Box, questions: Iterable[str]) -> None:
        for question in questions:
            self._add("openings", file, [Label(question, "unlabelled", whole)])

    def _named_values(self, rows: Sequence[TextLine]) -> list[Label]:
        """Ask about rows such as "Cashier: Ana" and "Change 2.50", whose name stands only once."""
        found = defaultdict(list)
        for row in rows:
            if match := _NAMED_AMOUNT.fullmatch(row.text) or _NAMED_VALUE.fullmatch(row.text):
                found[match[1].strip(" .").lower()].append((match[2], row))
        return [
            _quoted(self._rng.choice(WORDINGS["named_field"]).format(key=key), *places[0])
            for key, places in found.items()
            if len(places) == 1 and not re.search(r"date|(?<!sub)(?<!sub.)total|due|amount|amt|pay|net", key)
        ]

    def _ask(self, name: str) -> str:
        return field_question(name, self._rng)

    def _no_receipt(self) -> Label:
        return Label(self._ask(self._rng.choice(("total", "total", "date"))), "")

    def _absent(self) -> Label:
        template = self._rng.choice(WORDINGS["named_field"])
        return Label(template.format(key=self._rng.choice(WORDINGS["absent_from_paper"])), "")

    def _some(self, items: Sequence[Any], most: int) -> list[Any]:
        return self._rng.sample(items, min(most, len(items)))

    def _mixed(self, labels: Sequence[Label]) -> list[Label]:
        return self._some(labels, len(labels))

    def _save(self, image: Image.Image, folder: str = "images") -> str:
        """Save an image, and return its path from the tables."""
        self._images += 1
        name = f"{folder}/{self._images:04}.jpg"
        write_atomically(self._out / name, encode(image, "JPEG", 88))
        self._progress("Making images", self._images, None)
        return name
