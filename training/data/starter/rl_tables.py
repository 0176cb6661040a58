"""The questions of the starter's RL stage, and those that validate it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from random import Random
from typing import Any

from mmagent.training.data.places import find_text
from mmagent.training.data.starter import measuring, sources
from mmagent.training.data.starter.sources import SourceImage
from mmagent.training.data.starter.wordings import field_question, reword

Row = dict[str, Any]

# A few shops made most of the receipts. Their names would be remembered, and a date has little left to teach.
_QUESTIONS_A_SHOP = {"total": 5, "company": 1, "date": 1}
# Reading a street closely takes 13 views, so the tables ask all their questions of few images.
_STREETS, _RECEIPT_QUESTIONS, _UNANSWERABLE = 40, 66, 8
_VALIDATION_IMAGES, _VALIDATION_UNANSWERABLE = 16, 2


def rl_tables(
    receipts: Sequence[SourceImage], streets: Sequence[SourceImage], made: Mapping[str, Sequence[Row]]
) -> dict[str, list[Row]]:
    """Return the tables `rl` and `rl-validation`.

    Args:
        receipts, streets: The training splits. Streets have no validation split, so some are held out.
        made: The other tables, whose images the cold start has seen.
    """
    rng = Random("rl")
    seen = {row["image"] for rows in made.values() for row in rows}
    unseen = [street for street in streets if street.lines and str(street.image) not in seen]
    held = rng.sample(unseen, min(_VALIDATION_IMAGES, len(unseen) // 3))
    rest = [street for street in rng.sample(streets, len(streets)) if street.lines and street not in held]
    rest = sorted(rest, key=lambda street: street not in unseen)[:_STREETS]
    training = [
        *islice(_receipt_questions(receipts, rng), _RECEIPT_QUESTIONS),
        *measuring.street_questions(rest, "train"),
    ]
    for street in rest[:_UNANSWERABLE]:
        question = field_question(rng.choice(("total", "date")), rng)
        training.append({"question": question, "answer": "", "answerable": False, "image": str(street.image)})
    blind = [str(street.image) for street in held[:_VALIDATION_UNANSWERABLE]]
    validation = [
        *made["validation-receipts"][: len(_QUESTIONS_A_SHOP) * _VALIDATION_IMAGES],
        *measuring.street_questions(held, "validation"),
        *measuring.unanswerable_questions(blind, "validation"),
    ]
    return {
        "rl": [_alike(row | {"question": reword(row["question"], rng)}) for row in training],
        "rl-validation": list(map(_alike, validation)),
    }


def _receipt_questions(receipts: Sequence[SourceImage], rng: Random) -> Iterator[Row]:
    asked = Counter[tuple[str, str]]()
    for receipt in rng.sample(receipts, len(receipts)):
        for name, most in _QUESTIONS_A_SHOP.items():
            answer, key = receipt.fields.get(name, ""), (receipt.fields["company"][:12], name)
            if asked[key] < most and (rows := find_text(answer, receipt.lines)):
                asked[key] += 1
                row = sources.row_of(name, rows)
                labels = {"answer": answer, "bbox": row.box, "quote": row.text, "category": name}
                yield {"question": field_question(name, rng), "image": str(receipt.image), **labels}


def _alike(row: Row) -> Row:
    """Give a row the same columns for its answers and subset as the others in its table."""
    row = {"category": "unanswerable"} | row
    answer = row.pop("answer", "")
    return {"answers": [answer] if answer else []} | row
