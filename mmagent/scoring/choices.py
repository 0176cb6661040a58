"""Multiple choice: which one option, if any, does a prediction pick?"""

import re
from collections.abc import Mapping

from mmagent.scoring.frames import Question, is_frame
from mmagent.scoring.matching import compare
from mmagent.scoring.ruling import HEDGE, UNDECIDED, Ruling
from mmagent.scoring.tokens import Token, content, tokenize

_LETTER = re.compile(r"(?<![\w'.-])([A-Za-z])(?![\w'+#]|[-.]\w)")
_CONFIRMATION = re.compile(
    r"(?:is )?(?:the )?(?:correct|right|best)(?: answer| option| choice)?|is the answer"
)
_STATEMENT = re.compile(r"\b(?:answer|option|choice)(?: is:?|:)", re.IGNORECASE)
_CONCLUSION = re.compile(
    r"(?:[.!\n] *|[,;] (?=so |therefore|thus|hence))(?P<last>[^.!\n,;]{0,20},?[^.!\n,;]{0,30}"
    r"(?:answer|option|choice)\b.*)",
    re.IGNORECASE,
)
_TRAILING_LETTER = re.compile(r"(?P<text>.+) \((?:[Oo]ption )?(?P<letter>[A-Z])\)\.?")
_JOINERS = {"or", "either", "maybe", "/", "|", "-"}
_AFTER_LETTER = re.compile(r"\A[.:,;)\]\"']*\s*(?:- )?")


def letters_of(reference: str, options: Mapping[str, str]) -> set[str]:
    """The options that a reference stands for: it may be a letter, an option's text or both."""
    question = Question("")
    letter, rest = _split_letter(reference, options, question)
    if letter and (not rest or compare(options[letter], rest, question).right):
        return {letter}
    return _by_text(reference, options, question)


def compare_choice(
    right: set[str], prediction: str, options: Mapping[str, str], question: Question
) -> Ruling:
    letter, rest = _split_letter(prediction, options, question)
    if letter is None and not _by_text(prediction, options, question):
        letter, rest = _closing_letter(prediction, options, question)
    if letter is None:
        picked = _by_text(prediction, options, question)
        if picked and {options[each] for each in picked} <= {options[each] for each in right}:
            return Ruling(True, "It gives the right option's text.")
        if picked:
            return HEDGE if picked & right else Ruling(False, f"It gives the text of option {min(picked)}.")
        hedges = any(compare(options[letter], prediction, question) == HEDGE for letter in right)
        return HEDGE if hedges or _lists_letters(prediction, options) else UNDECIDED
    named = _by_text(rest, options, question) if rest else set()
    if letter not in named and _lists_letters(f"{letter} {rest}", options):
        return HEDGE
    if letter not in right:
        return Ruling(False, f"It picks option {letter}.")
    if not rest or letter in named or _CONFIRMATION.fullmatch(rest.lower()):
        return Ruling(True, f"It picks option {letter}, the right one.")
    if named:
        return Ruling(False, f"It gives the letter {letter} with the text of option {min(named)}.")
    others = {other.upper() for other in re.findall(r"(?<![\w.])([A-Za-z])[.)] ", rest)} & options.keys()
    return HEDGE if len(others - {letter}) > 1 else UNDECIDED


def _split_letter(text: str, options: Mapping[str, str], question: Question) -> tuple[str | None, str]:
    """The option letter that `text` leads with, after any frame, and what follows it."""
    for found in _LETTER.finditer(text):
        letter, after = found[1].upper(), text[found.end() :]
        rest = _AFTER_LETTER.sub("", after).rstrip(" \n.!")
        is_word = letter in "AI" and re.match(r" [\w$]", after) and not _CONFIRMATION.fullmatch(rest.lower())
        if letter not in options or is_word:
            continue
        if is_frame(tokenize(text[: found.start()]), (Token("word", "a"),), (), question):
            return letter, rest
        break
    return None, ""


def _closing_letter(text: str, options: Mapping[str, str], question: Question) -> tuple[str | None, str]:
    """As `_split_letter`, for "blue (B)", and for reasons that end in their only "the answer is B"."""
    found = _TRAILING_LETTER.fullmatch(text)
    if found and found["letter"] in options and _by_text(found["text"], options, question):
        return found["letter"], found["text"]
    if (
        len(_STATEMENT.findall(text)) == 1
        and (found := _CONCLUSION.search(text))
        and found.end() == len(text)
    ):
        return _split_letter(found["last"], options, question)
    return None, ""


def _by_text(text: str, options: Mapping[str, str], question: Question) -> set[str]:
    exact = {letter for letter, option in options.items() if option.rstrip(".") == text.rstrip(".")}
    return exact or {letter for letter, option in options.items() if compare(option, text, question).right}


def _lists_letters(text: str, options: Mapping[str, str]) -> bool:
    words = [token.text for token in content(tokenize(text)) if token.text not in _JOINERS]
    letters = "".join(words).upper()
    is_run = all(len(word) == 1 for word in words) or text.isupper()
    return is_run and len(set(letters)) > 1 and set(letters) <= options.keys()
