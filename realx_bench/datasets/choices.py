"""Multiple-choice questions: their options, and which of them the answer names."""

import re
from collections.abc import Mapping
from string import ascii_uppercase

from mmagent.errors import InputError
from mmagent.realx_bench.datasets.cells import as_list, as_text, quoted
from mmagent.tables import Row

_COLUMN_LETTERS = "ABCDEFGHIJ"
COLUMNS = {
    "options": ("choices",),
    **{letter: (f"option_{letter}", f"choice_{letter}") for letter in _COLUMN_LETTERS.lower()},
}

_LETTERED = re.compile(r"\(?([A-Za-z])(?:[.):]\s*(.*))?", re.DOTALL)
_LISTED_OPTION = re.compile(r"^[ \t]*\(?([A-Z])[.):][ \t]+(\S.*)$", re.MULTILINE)


def read_choices(row: Row) -> dict[str, str]:
    """From a list of options, or from columns A, B, C and so on. Empty ones are left out."""
    values = row.values
    if isinstance(options := values.get("options"), dict):
        labelled = {str(key).strip().upper(): cell for key, cell in options.items()}
        if not all(len(key) == 1 and key in ascii_uppercase for key in labelled):
            raise InputError("the options must be a list, or be keyed by single letters")
    elif options is not None:
        labelled = _letter_list(options)
    elif _has_option_columns(row):
        labelled = {letter: values.get(letter.lower()) for letter in _COLUMN_LETTERS}
    else:
        return {}
    return {letter: text for letter, cell in labelled.items() if (text := as_text(cell, "option"))}


def choices_in(question: str) -> dict[str, str]:
    """The options that a question already lists, one to a line, from A on."""
    listed = _LISTED_OPTION.findall(question)
    in_order = len(listed) > 1 and ascii_uppercase.startswith("".join(letter for letter, _ in listed))
    return {letter: text.strip() for letter, text in listed} if in_order else {}


def with_choices(question: str, choices: Mapping[str, str]) -> str:
    if choices_in(question) == choices:
        return question
    lines = "\n".join(f"{letter}. {text}" for letter, text in choices.items())
    return f"{question}\n{lines}\nAnswer with the letter of the right option."


def letter_of(answer: str, choices: Mapping[str, str]) -> str:
    """`answer` may be a letter, an option's text, or both."""
    if answer in choices:
        return answer
    for fold in (str, str.casefold):
        matching = [letter for letter, text in choices.items() if fold(text) == fold(answer)]
        if len(matching) == 1:
            return matching[0]
    if match := _LETTERED.fullmatch(answer):
        letter, text = match[1].upper(), match[2]
        if letter in choices and (not text or text.casefold() == choices[letter].casefold()):
            return letter
    advice = "; give its letter, since a position may count from 0 or from 1" if answer.isdigit() else ""
    raise InputError(f"the answer {quoted(answer)} is not one of the options {', '.join(choices)}{advice}")


def _has_option_columns(row: Row) -> bool:
    return {"a", "b"} <= {re.sub(r"^(option|choice)_?", "", name) for name in row.columns}


def _letter_list(options: object) -> dict[str, object]:
    items = as_list(options)
    if items == [options]:
        items = list(re.split(r"[|;\n]", as_text(options, "options")))
    if len(items) == 1 or len(items) > len(ascii_uppercase):
        raise InputError('there must be 2 to 26 options, as a list or written like "red | green | blue"')
    texts = [as_text(item, "option") for item in items]
    lettered = choices_in("\n".join(texts))
    return dict(
        lettered.items() if len(lettered) == len(texts) else zip(ascii_uppercase, texts, strict=False)
    )
