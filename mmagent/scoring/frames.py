"""Decide whether the words around an answer merely frame it.

A frame has one slot. It holds only words from a closed list and words of the question, so it can't carry
a second answer.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from mmagent.scoring.quantities import Quantity
from mmagent.scoring.text import plain
from mmagent.scoring.tokens import Token, Tokens, content, tokenize
from mmagent.scoring.units import Unit, units_named

MAX_QUESTION_CHARS = 4000
MAX_FRAME_TOKENS = 60


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _words("a an")
NEGATIONS = _words(
    "no not never neither nor none isnt arent wasnt werent doesnt dont didnt cannot cant without except "
    "不 没 非"
)
ALTERNATIVES = _words("or either versus vs 或")
_COPULAS = _words("is are was were its theres thats = 是 为")
_VERBS = _COPULAS | _words("be has have had says reads shows see equals contains costs 有")
_PREPOSITIONS = _words("in on at of by to from for as with")
_LINKS = (
    _VERBS | _PREPOSITIONS | _words("called named numbered option choice letter number word exactly answer")
)
_FRAMING = (
    ARTICLES
    | _LINKS
    | _words(
        "it there this that these they he she i my we can do does did so thus therefore hence final correct "
        "result value total image picture photo shown visible written printed displayed located based "
        "according given think believe text name sum 答 案 最 终 的 个 共"
    )
)
_RELATIVE_CLAUSE = re.compile(r" that (?:is|are) (?:shown|visible|written|printed|displayed)\b")
_QUESTION_WORDS = _words("what which who whom whose where when how")
_AUXILIARIES = _words("is are was were do does did has have can")
_COLOURS = _words("red orange yellow green blue purple pink brown black white gray grey")
_BOUNDS = _words("than least most up over under above below before after about around near next")


class Question:
    """What a frame may borrow from the question. It is read only if an answer needs that."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def text(self) -> str:
        return plain(self._text[:MAX_QUESTION_CHARS])[:MAX_QUESTION_CHARS]

    @cached_property
    def tokens(self) -> Tokens:
        return tokenize(self.text)

    @cached_property
    def words(self) -> list[str]:
        return [token.text for token in content(self.tokens)]

    @cached_property
    def units(self) -> frozenset[Unit]:
        return frozenset(units_named(self.text))

    @cached_property
    def _meanings(self) -> set[object]:
        return {_meaning(token) for token in self.tokens}

    def mentions(self, answer: Tokens) -> bool:
        """Whether each word of `answer` could be an echo."""
        return all(token.text in _FRAMING or _meaning(token) in self._meanings for token in content(answer))

    def clauses(self) -> Iterator[list[str]]:
        clause: list[str] = []
        for token in self.tokens:
            if token.kind != "break":
                clause.append(token.text)
            elif clause:
                yield clause
                clause = []
        if clause:
            yield clause


def is_frame(before: Tokens, answer: Tokens, after: Tokens, question: Question) -> bool:
    """Whether `before` and `after` add nothing to `answer`."""
    if (answer and answer[0].glued) or (after and after[0].glued):
        return False
    if len(before) + len(after) > MAX_FRAME_TOKENS:
        return False
    lead, tail = _unbroken(before), _unbroken(after)
    if not lead and not tail:
        return True
    if [token.text for token in before] in (["a"], ["an"]) and not tail:
        return bool(answer) and answer[0].kind == "word" and answer[0].text not in _FRAMING
    if len(lead) == 2 and len(lead[0].text) == 1 and lead[0].kind == "word" and lead[1].text == "=":
        return not tail  # x = 5
    if not _is_one_statement(before, after, question) or not _borders_are_clear(
        before, answer, after, question
    ):
        return False
    if not question.mentions(answer):
        return is_echo(before + after, question.words, question)
    # The answer is itself in the question, or a framing word, so its rivals may be too.
    if len(answer) == 1 and answer[0].value and not any(token.value for token in lead + tail):
        return is_echo(before + after, _subject_words(question), question)
    if tail:
        topic = [
            word
            for clause in question.clauses()
            if _QUESTION_WORDS & {*clause} and not ALTERNATIVES & {*clause} and not _holds(clause, answer)
            for word in clause
        ]
        is_subject = all(token.text in ARTICLES | {"option", "choice"} for token in lead)
        return is_subject and tail[0].text in _COPULAS and len(tail) > 1 and is_echo(after, topic, question)
    return _link(before) in _LINKS | {":"} and is_echo(before, _subject_words(question), question)


def is_echo(frame: Tokens, allowed: Iterable[str], question: Question) -> bool:
    """Whether `frame` holds only framing words and words in `allowed`, none more often than there."""
    spare = Counter(_stem(word) for word in allowed)
    spare["and"] = sum(token.text == "and" for token in question.tokens)
    for index, token in enumerate(frame):
        if token.text in NEGATIONS | ALTERNATIVES:
            return False
        if token.kind == "break" or token.text in _FRAMING:
            continue
        spare[_stem(token.text)] -= 1
        if spare[_stem(token.text)] < 0 or _is_out_of_context(frame, index, question):
            return False
    return True


def _is_one_statement(before: Tokens, after: Tokens, question: Question) -> bool:
    words = [token.text for token in _unbroken(before + after)]
    copulas = sum(word in _COPULAS for word in words) - len(_RELATIVE_CLAUSE.findall(" ".join(words)))
    if copulas > max(1, sum(word in _COPULAS for word in question.words)):
        return False
    for index, token in enumerate(before):
        if (
            token.text in (".", ";", "!", "\n")
            and _unbroken(before[:index])
            and _link(before[:index]) not in (":", "answer")
        ):
            return False
    breaks = [index for index, token in enumerate(after) if token.text in (".", ";", "!", "\n", ",", "(")]
    return not breaks or all(token.text in _FRAMING - ARTICLES for token in _unbroken(after[breaks[0] :]))


def _borders_are_clear(before: Tokens, answer: Tokens, after: Tokens, question: Question) -> bool:
    """The words next to the answer must not qualify it, as in "over 5", "dark red" or "vitamin A"."""
    lead, tail = _unbroken(before), _unbroken(after)
    link = _link(before)
    if link and link not in _LINKS | {":"}:
        is_opening = all(token.text in _FRAMING for token in lead) and link in (
            ",",
            "so",
            "therefore",
            "thus",
        )
        is_verb = {"do", "does", "did"} & {*question.words} and _stem(link) == _stem(question.words[-1])
        if not is_opening and not is_verb:
            return False
    if link in _PREPOSITIONS and any(token.text in _BOUNDS for token in lead[-3:]):
        return False
    if not tail:
        return True
    if tail[-1].text in ARTICLES | _PREPOSITIONS | {"i", "and"}:
        return False
    if tail[0].text in _VERBS | _PREPOSITIONS | {"total", "visible", "shown"}:
        return True
    if tail[0].kind != "word" or tail[0].text in _BOUNDS | ARTICLES | {"and", "more", "less", "fewer"}:
        return False
    asked_about = {
        b for a, b in zip(question.words, question.words[1:], strict=False) if a in _QUESTION_WORDS
    }
    is_noun = bool({"color", "colour"} & asked_about) and tail[0].text == question.words[-1]
    return bool(answer and answer[-1].value) or tail[0].text in asked_about or is_noun


def _subject_words(question: Question) -> Iterator[str]:
    """The words of the asking clauses, less those that stand as alternatives."""
    for clause in question.clauses():
        if _QUESTION_WORDS & {*clause} or clause[0] in _AUXILIARIES:
            cut = next((index - 1 for index, word in enumerate(clause) if word in ALTERNATIVES), len(clause))
            yield from clause[: max(cut, 0)]


def _is_out_of_context(frame: Tokens, index: int, question: Question) -> bool:
    """A number or colour could be a second answer, unless it keeps the neighbour it has in the question."""
    token = frame[index]
    if not token.value and (token.text not in _COLOURS or token.text == question.words[-1]):
        return False
    pairs = set(zip(question.words, question.words[1:], strict=False))
    before = frame[index - 1].text if index else ""
    after = frame[index + 1].text if index + 1 < len(frame) else ""
    keeps_before = token.value and before not in _VERBS and (before, token.text) in pairs
    return not keeps_before and (token.text, after) not in pairs


def _link(before: Tokens) -> str:
    """The word or mark that introduces the answer."""
    for token in reversed(before):
        if token.text not in ARTICLES and (token.kind != "break" or token.text in ":,.;"):
            return token.text
    return ""


def _holds(clause: list[str], answer: Tokens) -> bool:
    return any(token.text in clause for token in answer if token.text not in ARTICLES)


def _unbroken(tokens: Tokens) -> list[Token]:
    return [token for token in tokens if token.kind != "break"]


def _meaning(token: Token) -> object:
    return token.value.value if isinstance(token.value, Quantity) else token.value or _stem(token.text)


def _stem(word: str) -> str:
    return word.removesuffix("s").replace("colour", "color") if len(word) > 3 else word
