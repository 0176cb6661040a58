"""The turns of a solution: write the files, and sometimes slip, be sent back, and repair the work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from mmagent.realx_bench.practice.script import answer_turn, call_turn
from mmagent.training.data.work.draft import Draft

# Without its heading an image is shown in 4 tiles, and whole in up to 17.
LOOK_CLOSER = call_turn("Let me look closer.", "crop", bbox=[0, 105, 1000, 1000])
DONE = answer_turn("It is saved.", "done")

_SLIP_CHANCE = 0.3
_SECOND_SLIP_CHANCE = 0.2


@dataclass(frozen=True)
class Slip:
    """A version of the work that a visible check refuses."""

    thought: str
    code: str
    cause: str
    """What the repair says was wrong."""


def code_turn(thought: str, code: str) -> str:
    return f"<think>{thought}</think><code>\n```python\n{code}\n```\n</code>"


def save_json(file: str, expressions: Mapping[str, str]) -> str:
    """Return code that saves an object, whose values are `expressions`."""
    pairs = ", ".join(f"{key!r}: {expression}" for key, expression in expressions.items())
    return f"import json\nwith open({file!r}, 'w') as f: json.dump({{{pairs}}}, f)"


def save_table(file: str, columns: Sequence[str], rows: str = "rows") -> str:
    return f"pd.DataFrame({rows}, columns={list(columns)}).to_csv({file!r}, index=False)"


def misnamed(thought: str, code: str, names: Sequence[str], rng: Random) -> Slip:
    """Return a slip that gets one of `names` wrong. Each is a file, a column or a key in `code`."""
    name = rng.choice(names)
    stem, dot, suffix = name.partition(".")
    wrong = (
        rng.choice((stem[:-1], f"{stem}s", rng.choice(("file", "text", "output", "entry")))) + dot + suffix
    )
    return Slip(thought, code.replace(repr(name), repr(wrong)), f"The name must be {name}.")


def look(draft: Draft) -> None:
    if draft.closely:
        draft.turns.append(LOOK_CLOSER)


def deliver(draft: Draft, thought: str, code: str, slips: Sequence[Slip] = ()) -> None:
    """Add the turns that run `code` and say so. In training, one of `slips` may come first."""
    rng, turns = draft.rng, draft.turns
    if draft.split != "train" or not slips or rng.random() >= _SLIP_CHANCE:
        turns += [code_turn(thought, code), DONE]
        return
    slip = rng.choice(slips)
    if rng.random() < 0.15:  # a turn that raises is read in training, but not imitated
        turns += [
            code_turn(thought, code.replace(")", "", 1)),
            code_turn("That raised an error.", code),
            DONE,
        ]
        return
    turns += [code_turn(slip.thought, slip.code), DONE]
    if rng.random() < _SECOND_SLIP_CHANCE:
        # A second failure always ends in giving up, so that the model never claims work that it knows is bad.
        giving_up = answer_turn("It failed again.", "Cannot: my work still fails the checks.")
        turns += [code_turn(f"{slip.cause} {slip.thought}", slip.code), DONE, giving_up]
    else:
        turns += [code_turn(f"{slip.cause} {thought}", code), DONE]


def refuse(draft: Draft, reason: str) -> None:
    """Replace the solution with one that gives up, and holds to that when it is sent back twice."""
    draft.turns = [answer_turn(f"{reason.capitalize()}.", f"Cannot: {reason}.")] * 3
