"""Compare a prediction with one reference, word by word and number by number."""

import re
from collections.abc import Callable, Iterator

from mmagent.scoring.frames import ALTERNATIVES, ARTICLES, NEGATIONS, Question, is_echo, is_frame
from mmagent.scoring.moments import Moment
from mmagent.scoring.quantities import SCALES, Quantity
from mmagent.scoring.ruling import DIFFERENT_NUMBER, HEDGE, UNDECIDED, Ruling
from mmagent.scoring.tokens import Token, Tokens, content, tokenize

_POLARITY = {"yes": True, "yeah": True, "yep": True, "true": True, "no": False, "nope": False, "false": False}
_AFTER_THE_LETTER_A = {"major", "minor", "flat", "sharp", "positive", "negative"}
_HYPHEN = re.compile(r"(?<=[^\W\d])-(?=[^\W\d]{2})")
_DECIMAL_COMMA = re.compile(r"(?<![\d,])(\d{1,30}),(\d\d?)(?![\d,])")

Span = tuple[Tokens, Tokens, Tokens]
"""What comes before a match, the match, and what comes after it."""


def compare(reference: str, prediction: str, question: Question) -> Ruling:
    """Both texts have been through `plain`."""
    expected, said = content(tokenize(reference)), tokenize(prediction)
    if _same_text(reference, prediction):
        return Ruling(True, "It matches the reference.")
    if not expected:
        return UNDECIDED
    if len(expected) == 1 and expected[0].text in _POLARITY:
        return _compare_polarity(_POLARITY[expected[0].text], said, question)
    if "?" not in prediction or "?" in reference:
        if ruling := _find_stated(expected, said, question):
            return ruling
        joined = _HYPHEN.sub("", reference), _HYPHEN.sub("", prediction)
        if joined != (reference, prediction) and (
            ruling := _find_stated(content(tokenize(joined[0])), tokenize(joined[1]), question)
        ):
            return ruling
    ruling = _find_fault(expected, said, question)
    if ruling.right is False and _DECIMAL_COMMA.search(prediction):
        as_decimal = tokenize(_DECIMAL_COMMA.sub(r"\1.\2", prediction))
        return UNDECIDED if _find_stated(expected, as_decimal, question) else ruling
    return ruling


def _same_text(reference: str, prediction: str) -> bool:
    if reference.casefold() != prediction.casefold():
        return False
    ours, theirs = (
        {unit for token in tokenize(text) if (unit := getattr(token.value, "unit", None))}
        for text in (reference, prediction)
    )
    return not ours or not theirs or ours == theirs


def _find_stated(expected: Tokens, said: Tokens, question: Question) -> Ruling | None:
    for form in _forms(expected, question):
        for before, match, after in _spans(form, said, _equality(form, question)):
            if is_frame(before, match, after, question):
                framed = content(before + after)
                return Ruling(
                    True, "It states the reference in a sentence." if framed else "It matches the reference."
                )
    return None


def _forms(expected: Tokens, question: Question) -> Iterator[Tokens]:
    """The reference, and what is left of it without an article or the thing that was counted."""
    yield expected
    if len(expected) < 2 or expected[1].kind != "word" or expected[1].glued:
        return
    if (
        expected[0].text in ARTICLES
        and expected[1].text not in _AFTER_THE_LETTER_A
        and len(expected[1].text) > 1
    ):
        yield expected[1:]
    if expected[0].value and all(
        token.kind == "word" and token.text in question.words for token in expected[1:]
    ):
        yield expected[:1]


def _equality(expected: Tokens, question: Question) -> Callable[[Token, Token], bool]:
    is_name = expected[0].kind == "word"

    def equal(ours: Token, theirs: Token) -> bool:
        match ours.value, theirs.value:
            case Quantity() as a, Quantity() as b:
                if is_name and not a.unit and "." in a.digits and a.digits != b.digits:
                    return False  # Python 3.10 is not Python 3.1
                return a.accepts(b, question.units if a.unit != b.unit else frozenset())
            case Moment() as c, Moment() as d:
                return c.accepts(d)
        return ours.text == theirs.text

    return equal


def _spans(expected: Tokens, said: Tokens, equal: Callable[[Token, Token], bool]) -> Iterator[Span]:
    places = [index for index, token in enumerate(said) if not token.is_filler]
    for first in range(len(places) - len(expected) + 1):
        if all(equal(token, said[places[first + offset]]) for offset, token in enumerate(expected)):
            start, end = places[first], places[first + len(expected) - 1] + 1
            yield said[:start], said[start:end], said[end:]


def _find_fault(expected: Tokens, said: Tokens, question: Question) -> Ruling:
    """Wrong for certain, or undecided."""
    equal = _equality(expected, question)
    mentions = [span for form in _forms(expected, question) for span in _spans(form, said, equal)]
    neighbours = [(_nearest(before[::-1]), _nearest(after)) for before, _, after in mentions]
    if neighbours and all(ALTERNATIVES & {*pair} for pair in neighbours):
        return HEDGE
    if (
        neighbours
        and all(before in NEGATIONS - {"no"} for before, _ in neighbours)
        and not NEGATIONS & {*question.words}
    ):
        return Ruling(False, "It denies the reference.")
    values = [token for token in said if token.value]
    if len(expected) == 1 and expected[0].value:
        if mentions:
            rest = tuple(token for token in content(said) if not token.value and token.text not in "-/|")
            is_list = is_echo(rest, (), question) and all(token.kind == "word" for token in rest)
            rivals = [
                token
                for token in values
                if not equal(expected[0], token) and token.text not in question.words
            ]
            others = len(values) == len(content(said)) or rivals
            return (
                HEDGE
                if is_list and others and not all(equal(expected[0], token) for token in values)
                else UNDECIDED
            )
        if len(content(said)) > 1:
            # "No one" and "the second row" may be no answer at all.
            values = [token for token in values if token.text not in ("one", "一", *question.words)] or (
                values if is_echo(tuple(token for token in said if not token.value), (), question) else []
            )
        return (
            DIFFERENT_NUMBER
            if values and all(_differs(expected[0], token, question) for token in values)
            else UNDECIDED
        )
    for before, match, after in _spans(
        expected, said, lambda a, b: bool(a.value and b.value) or a.text == b.text
    ):
        differs = any(_differs(a, b, question) for a, b in zip(expected, content(match), strict=True))
        same_numbers = sorted(t.text for t in expected) == sorted(t.text for t in content(match))
        if differs and not same_numbers and is_frame(before, match, after, question):
            return DIFFERENT_NUMBER
    letters = [token.text for token in expected + content(said)]
    if len(letters) == 2 and all(len(text) == 1 and "a" <= text <= "z" for text in letters) and not mentions:
        return Ruling(False, "It gives another letter.")
    return UNDECIDED


def _differs(ours: Token, theirs: Token, question: Question) -> bool:
    match ours.value, theirs.value:
        case Quantity() as a, Quantity() as b:
            if a.accepts(b, question.units):
                return False
            if a.value == b.value:
                return bool(a.unit and b.unit)
            # "In millions", or a bare reference whose unit only the question gives.
            scales = [size for name, size in SCALES.items() if name in question.text.lower()]
            if b.unit and not a.unit:
                return not any(
                    a.value * unit.size == b.value * b.unit.size
                    for unit in question.units
                    if unit.dimension == b.unit.dimension
                ) and not any(a.value * scale == b.value for scale in scales)
            return not any(a.value * scale == b.value or b.value * scale == a.value for scale in scales)
        case Moment() as c, Moment() as d:
            return c.contradicts(d)
    return False


def _nearest(tokens: Tokens) -> str:
    return next((token.text for token in tokens if token.kind != "break" and token.text not in ARTICLES), "")


def _compare_polarity(expected: bool, said: Tokens, question: Question) -> Ruling:
    # In "no dogs" and "no idea", the word is not an answer.
    places = [
        index
        for index, token in enumerate(said)
        if token.text in _POLARITY
        and (
            token.text != "no"
            or all(
                t.kind != "word" or t.text in ("and", "or", *_POLARITY) for t in said[index + 1 : index + 2]
            )
        )
    ]
    stated = {_POLARITY[said[index].text] for index in places}
    if len(stated) > 1:
        return HEDGE
    if not stated or any(token.text == "?" for token in said):
        return UNDECIDED
    before, after = said[: places[0]], said[places[0] + 1 :]
    if not is_frame(before, said[places[0] : places[0] + 1], (), question):
        return UNDECIDED
    if stated != {expected}:
        return Ruling(False, "It gives the opposite answer.")
    rest = tuple(token for token in after if token.text not in NEGATIONS)
    denials = len(after) - len(rest)
    agrees = denials == (0 if expected or not content(after) else 1)
    if agrees and is_echo(rest, question.words, question):
        return Ruling(True, "It gives the same yes or no as the reference.")
    return UNDECIDED
