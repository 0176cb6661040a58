"""Tables to measure on: the images as they are, and wordings that are never trained on."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from mmagent.realx_bench.practice.script import place_of
from mmagent.tools.ocr import TextLine
from mmagent.training.data.starter.sources import SourceImage
from mmagent.training.data.starter.wordings import WORDINGS

STREET_SIZE = (1280, 720)


def receipt_questions(receipts: Sequence[SourceImage], split: str) -> Iterator[dict[str, Any]]:
    """Yield questions about receipts in shuffled order, so that any prefix is a fair sample."""
    rng = Random(f"receipts/{split}")
    for receipt in rng.sample(receipts, len(receipts)):
        for name in ("total", "date", "company"):
            if answer := receipt.fields.get(name):
                question = rng.choice(WORDINGS["fields"][name][split])
                yield {"question": question, "answer": answer, "image": str(receipt.image), "category": name}


def street_questions(streets: Sequence[SourceImage], split: str) -> Iterator[dict[str, Any]]:
    """Yield questions about street photos. Any word that fits a question is a right answer.

    A training question's tallest answer comes first. Its `bbox` is that word's if the question names
    the place, and otherwise the whole photo.
    """
    rng = Random("streets")
    for street in rng.sample(streets, len(streets)):
        words = street.lines
        if not words:
            continue
        tallest = max(map(height, words))
        largest = [word for word in words if height(word) >= 0.8 * tallest]
        asked: list[tuple[str, dict[str, str], list[TextLine]]] = [("largest", {}, largest)]
        placed = [(place_of(word.box, STREET_SIZE), word) for word in words]
        places = sorted({place for place, _ in placed})
        for place in rng.sample(places, min(2, len(places))):
            asked.append(("place", {"place": place}, [word for at, word in placed if at == place]))
        if pairs := neighbours(words):
            first = rng.choice(pairs)[0].text
            following = [after for before, after in pairs if before.text == first]
            asked.append(("next", {"word": first}, following))
        for kind, blanks, right in asked:
            wording = WORDINGS["streets"][kind][split]
            labels: dict[str, Any] = {"answers": sorted({word.text for word in right})}
            if split == "train":
                wording, right = rng.choice(wording), sorted(right, key=height, reverse=True)
                box = right[0].box if kind == "place" else (0, 0, *STREET_SIZE)
                labels = {"answers": list(dict.fromkeys(word.text for word in right)), "bbox": box}
            question = wording.format(**blanks)
            yield {"question": question, **labels, "image": str(street.image), "category": kind}


def unanswerable_questions(images: Sequence[str], split: str) -> Iterator[dict[str, Any]]:
    """Ask for a receipt's total and date in `images`, which show no receipt."""
    rng = Random(f"unanswerable/{split}")
    for image in images:
        for name in ("total", "total", "date"):
            question = rng.choice(WORDINGS["fields"][name][split])
            yield {"question": question, "answer": "", "answerable": False, "image": image}


def height(word: TextLine) -> int:
    return word.box[3] - word.box[1]


def neighbours(words: Sequence[TextLine]) -> list[tuple[TextLine, TextLine]]:
    """List the pairs of words of which the second follows the first on its line."""
    return [
        (first, second)
        for first in words
        for second in words
        if first is not second
        and abs(second.box[0] - first.box[2]) < 0.8 * height(first)
        and abs(second.box[1] + second.box[3] - first.box[1] - first.box[3]) < 0.8 * height(first)
        and second.box[0] > first.box[0]
    ]
