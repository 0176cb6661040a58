"""Plan the items of the five families. Each comes from a generator seeded by its own id."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from mmagent.realx_bench.practice.clubs import FACTS, Club, bystanders, invent_club
from mmagent.realx_bench.practice.drawing import BOXY_SHAPES, FONTS, SHAPES, Colour, Scene, Sign
from mmagent.realx_bench.practice.splits import PHOTOS, WORDINGS, choose_wording
from mmagent.realx_bench.practice.truth import FAMILY_TOOLS, GRID, Truth
from mmagent.types import Box

_FAMILIES = tuple(FAMILY_TOOLS)
COLOURS = {
    "red": (215, 30, 35),
    "orange": (250, 135, 15),
    "yellow": (250, 225, 30),
    "green": (20, 145, 55),
    "blue": (25, 80, 220),
    "purple": (125, 40, 175),
    "pink": (250, 140, 195),
}
# A scene takes at most one of each group, so that no two of its tags look alike.
_COLOUR_GROUPS = (("red", "orange"), ("yellow",), ("green",), ("blue",), ("purple", "pink"))
_PAPERS = ((250, 250, 245), (245, 235, 200), (35, 45, 40), (25, 35, 80), (215, 230, 245))
_ASPECTS = (1.0, 1.0, 5 / 4, 4 / 3, 4 / 3, 3 / 2, 4 / 5)
_SMALL_SIDES, _LARGE_SIDES = (480, 800), (1500, 2100)
# A digit's height as a share of the image's side: under 4 pixels of a 512-pixel view, and 11 of a cell's.
_SMALL_PRINT = (0.0068, 0.0076)
_FILED_SHARE = 0.2

# Wordings, operator, and each line's label and number of digits.
_SUMS = (
    (WORDINGS["product"], "*", (("", 4), ("", 3))),
    (WORDINGS["cost"], "*", (("Price ", 3), ("Quantity ", 3))),
    (WORDINGS["area"], "*", (("Width ", 3), ("Length ", 3))),
    (WORDINGS["sum"], "+", (("", 4), ("", 4), ("", 4))),
    (WORDINGS["difference"], "-", (("", 5), ("", 4))),
)


@dataclass(frozen=True)
class PracticeItem:
    truth: Truth
    answer: str
    scene: Scene
    club: Club | None

    def row(self) -> dict[str, Any]:
        """Return the item as a row in RealX's schema."""
        family = self.truth.family
        return {
            "id": self.truth.id,
            "query": self.truth.query,
            "answer": self.answer,
            "perception": int(family in ("detail", "integrated")),
            "search": int(family in ("search", "integrated")),
            "reason": int(family in ("arithmetic", "integrated")),
            "image": self.truth.image,
            "family": family,
        }


def item_numbers(count: int, family: str | None) -> range:
    """Return the numbers of a split's first `count` items, or of its first `count` in one family."""
    if family is None:
        return range(count)
    return range(_FAMILIES.index(family), count * len(_FAMILIES), len(_FAMILIES))


def plan_item(seed: int, split: str, number: int) -> PracticeItem:
    planner = _Planner(seed, split, number)
    item: PracticeItem = getattr(planner, planner.family)()
    return item


class _Planner:
    """The planner of one item. Each family has a method of the same name."""

    def __init__(self, seed: int, split: str, number: int) -> None:
        self._seed, self._split, self._id = seed, split, f"{split}-{number:05d}"
        self._rng = rng = Random(f"{seed}/{self._id}")
        self._round, turn = divmod(number, len(_FAMILIES))
        self.family = _FAMILIES[turn]
        side = rng.uniform(*(_LARGE_SIDES if "crop" in FAMILY_TOOLS[self.family] else _SMALL_SIDES))
        stretch = math.sqrt(rng.choice(_ASPECTS))
        self._size = (round(side * stretch), round(side / stretch))

    def glance(self) -> PracticeItem:
        rng = self._rng
        colour, noun = rng.choice(list(COLOURS)), rng.choice(WORDINGS["sign_nouns"])
        what = rng.choice(("number", "word"))
        text = self._digits(rng.randint(2, 4)) if what == "number" else rng.choice(WORDINGS["words"]).upper()
        sign = self._large_sign(rng.uniform(0.55, 0.85), rng.uniform(0.3, 0.5), self._shade(colour), SHAPES)
        sign = replace(sign, lines=(text,), text_height=sign.size[1] * rng.uniform(0.25, 0.4))
        if rng.random() < 0.15:
            return self._item(self._word(WORDINGS["colour"], thing=noun), colour, [sign], seen=(colour,))
        query = self._word(WORDINGS["read"], what=what, thing=rng.choice((noun, f"{colour} {noun}")))
        return self._item(query, text, [sign], seen=(text,))

    def detail(self) -> PracticeItem:
        rng = self._rng
        what = rng.choice(("number", "number", "number", "code"))

        def text() -> str:
            if what == "code":
                return rng.choice("AEFHKMNPRTWXY") + self._digits(3)
            return self._digits(rng.randint(4, 5))

        thing, tags, others = self._tags((0.5, 0.7), (0.4, 0.6), SHAPES)
        tags = [replace(tag, lines=(text(),)) for tag in tags]
        query = self._word(WORDINGS["read"], what=what, thing=thing)
        return self._item(query, tags[0].lines[0], tags, thing=thing, others=others, seen=tags[0].lines)

    def arithmetic(self) -> PracticeItem:
        rng = self._rng
        options, operator, lines = rng.choice(_SUMS)
        values = tuple(self._digits(digits) for _, digits in lines)
        sign = self._large_sign(rng.uniform(0.7, 0.88), rng.uniform(0.55, 0.75), rng.choice(_PAPERS))
        printed = tuple(label + value for (label, _), value in zip(lines, values, strict=True))
        sign = replace(sign, lines=printed, text_height=sign.size[1] * rng.uniform(0.12, 0.16))
        query = self._word(options, thing=rng.choice(WORDINGS["sign_nouns"]))
        return self._item(query, _calculate(operator, values), [sign], seen=values, operator=operator)

    def search(self) -> PracticeItem:
        rng = self._rng
        fact = rng.choice(list(FACTS))
        club = invent_club(self._seed, self._split, 2 * self._round, fact, filed=rng.random() < _FILED_SHARE)
        side = rng.uniform(0.55, 0.85) * min(self._size)
        colour = self._shade(rng.choice(list(COLOURS))) if rng.random() < 0.5 else rng.choice(_PAPERS)
        sign = replace(
            self._large_sign(side / self._size[0], side / self._size[1], colour), emblem=club.emblem
        )
        described = self._word(WORDINGS["club"], club=rng.choice(WORDINGS["club_nouns"]))
        query = self._word(WORDINGS["ask_fact"][fact], club=described)
        return self._item(query, club.facts[fact], [sign], club, fact=fact)

    def integrated(self) -> PracticeItem:
        rng = self._rng
        fact, operator = rng.choice(list(WORDINGS["fact_nouns"])), rng.choice("**+")
        thing, tags, others = self._tags((0.7, 0.8), (0.7, 0.8), BOXY_SHAPES)
        club = invent_club(self._seed, self._split, 2 * self._round + 1, fact)
        owners = [club, *rng.sample(bystanders(self._seed, self._split), len(tags) - 1)]
        tags = [
            replace(tag, lines=(self._digits(4),), emblem=owner.emblem, plate=True)
            for tag, owner in zip(tags, owners, strict=True)
        ]
        nouns = {"fact": WORDINGS["fact_nouns"][fact], "club": rng.choice(WORDINGS["club_nouns"])}
        query = self._word(WORDINGS["combine"][operator], thing=thing, **nouns)
        seen = tags[0].lines
        answer = _calculate(operator, (*seen, club.facts[fact]))
        return self._item(
            query, answer, tags, club, thing=thing, others=others, seen=seen, operator=operator, fact=fact
        )

    def _item(
        self, query: str, answer: str, signs: Sequence[Sign], club: Club | None = None, **known: Any
    ) -> PracticeItem:
        """Put `signs` on a photo. The question is about the first of them."""
        rng = self._rng
        scene = Scene(
            size=self._size,
            photo=rng.choice(PHOTOS[self._split]),
            zoom=rng.uniform(1, 1.5),
            pan=(rng.random(), rng.random()),
            mirrored=rng.random() < 0.5,
            saturation=rng.uniform(0.4, 0.8),  # a blue sky must not pass for the blue tag
            signs=tuple(signs),
        )
        truth = Truth(
            id=self._id, family=self.family, query=query, size=self._size, box=signs[0].box, **known
        )
        return PracticeItem(truth, answer, scene, club)

    def _large_sign(
        self, across: float, down: float, colour: Colour, shapes: Sequence[str] = BOXY_SHAPES
    ) -> Sign:
        return self._sign((0, 0), self._size, (across, down), colour, shapes)

    def _tags(
        self, across: tuple[float, float], down: tuple[float, float], shapes: Sequence[str]
    ) -> tuple[str, list[Sign], tuple[tuple[str, Box], ...]]:
        """Return the first tag's name, the tags (each inside one cell), and the others' colours and boxes."""
        rng, count = self._rng, self._rng.choice((3, 3, 4))
        colours = [rng.choice(group) for group in rng.sample(_COLOUR_GROUPS, count)]
        cell = (self._size[0] // GRID, self._size[1] // GRID)
        tags = []
        for colour, place in zip(colours, rng.sample(range(GRID * GRID), count), strict=True):
            corner = (place % GRID * cell[0], place // GRID * cell[1])
            tag = self._sign(
                corner, cell, (rng.uniform(*across), rng.uniform(*down)), self._shade(colour), shapes
            )
            height = rng.uniform(*_SMALL_PRINT) * math.sqrt(math.prod(self._size))
            tags.append(replace(tag, text_height=height, plate=rng.random() < 0.6))
        others = tuple(sorted((colour, tag.box) for colour, tag in zip(colours[1:], tags[1:], strict=True)))
        return f"{colours[0]} {rng.choice(WORDINGS['tag_nouns'])}", tags, others

    def _sign(
        self,
        corner: tuple[int, int],
        room: tuple[int, int],
        shares: tuple[float, float],
        colour: Colour,
        shapes: Sequence[str],
    ) -> Sign:
        """Place a blank sign that takes these `shares` of the `room` at `corner`, clear of its edges."""
        rng = self._rng
        sign = Sign(
            centre=(0, 0),
            size=(round(room[0] * shares[0]), round(room[1] * shares[1])),
            shape=rng.choice(shapes),
            colour=colour,
            tilt=rng.uniform(-4, 4),
            font=rng.choice(FONTS),
        )
        x, y = (
            round(start + side / 2 + rng.uniform(-0.6, 0.6) * (side / 2 - reach))
            for start, side, reach in zip(corner, room, sign.box[2:], strict=True)
        )
        return replace(sign, centre=(x, y))

    def _shade(self, colour: str) -> Colour:
        red, green, blue = (min(255, part + self._rng.randint(-12, 12)) for part in COLOURS[colour])
        return red, green, blue

    def _digits(self, count: int) -> str:
        return str(self._rng.randrange(10 ** (count - 1), 10**count))

    def _word(self, options: Sequence[str], **blanks: str) -> str:
        return choose_wording(self._rng, self._split, options).format(**blanks)


def _calculate(operator: str, values: Sequence[str]) -> str:
    first, *rest = map(int, values)
    return str({"*": first * math.prod(rest), "+": first + sum(rest), "-": first - sum(rest)}[operator])
