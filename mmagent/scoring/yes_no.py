"""Answers of yes or no, which often go on to restate the question."""

from mmagent.scoring.frames import NEGATIONS, Question, is_echo, is_frame
from mmagent.scoring.ruling import HEDGE, UNDECIDED, Ruling
from mmagent.scoring.tokens import Tokens, content

POLARITY = dict.fromkeys(["yes", "yeah", "yep", "true"], True) | dict.fromkeys(["no", "nope", "false"], False)


def compare_polarity(expected: bool, said: Tokens, question: Question) -> Ruling:
    places = [index for index in range(len(said)) if _is_answer(said, index)]
    stated = {POLARITY[said[index].text] for index in places}
    if len(stated) > 1:
        return HEDGE
    if not stated or any(token.text == "?" for token in said):
        return UNDECIDED
    first = places[0]
    if not is_frame(said[:first], said[first : first + 1], (), question):
        return UNDECIDED
    if stated != {expected}:
        return Ruling(False, "It gives the opposite answer.")
    after = said[first + 1 :]
    affirmed = tuple(token for token in after if token.text not in NEGATIONS)
    denials_due = 1 if content(after) and not expected else 0  # "No, it is open" contradicts itself
    if len(after) - len(affirmed) == denials_due and is_echo(affirmed, question.words, question):
        return Ruling(True, "It gives the same yes or no as the reference.")
    return UNDECIDED


def _is_answer(said: Tokens, index: int) -> bool:
    """In "no dogs" and "no idea", the word is not an answer."""
    if said[index].text != "no":
        return said[index].text in POLARITY
    following = said[index + 1 : index + 2]
    return all(token.kind != "word" or token.text in ("and", "or", *POLARITY) for token in following)
