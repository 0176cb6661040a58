"""Tasks that ask about each image of a folder, and then work from the table of answers."""

import statistics
from collections.abc import Mapping
from decimal import Decimal

from mmagent.training.data.work.draft import Draft, TaskKeys, json_checks
from mmagent.training.data.work.solutions import code_turn, deliver, misnamed, save_json


def tabulate(draft: Draft, folder: str, question: str, answers: Mapping[str, str], kind: str) -> TaskKeys:
    """Return a task that asks `question` of each image in `folder`, and then for one statistic.

    Args:
        answers: The truth, by the name of each image.
        kind: The type of the table's column, `integer` or `number`.
    """
    rng, column = draft.rng, draft.name("total")
    table, file = f"{draft.name('output')}.csv", f"{draft.name('second_output')}.json"
    expected = draft.write_table("expected.csv", ("file", column), answers.items())
    statistic = rng.choice(("sum", "sum", "sum", "mean", "max", "min"))
    key = draft.name(f"{statistic}_key", label=column)
    numbers = list(map(Decimal, answers.values()))
    truth = {"sum": sum(numbers), "mean": statistics.mean(numbers), "max": max(numbers), "min": min(numbers)}
    things = rng.choice(("amounts", "figures", "values", "costs", "totals"))
    instruction = draft.word("statistic", what=draft.word(statistic), things=things, key=key)
    if statistic == "sum" and draft.split == "train" and rng.random() < 0.3:
        instruction = (
            f'{rng.choice(("Add", "Sum", "Count"))} up the {things}, and save that as {{"{key}": N}}.'
        )
    shape, values = json_checks(file, {key: float(truth[statistic])}, 0.005)
    is_shaped = rng.random() < 0.6

    draft.turns.append(code_turn("Let me see the table.", f"table = pd.read_csv({table!r})\nprint(table)"))
    thought, code = (
        f"The column is {column}.",
        save_json(file, {key: f"float(table[{column!r}].{statistic}())"}),
    )
    deliver(draft, thought, code, [misnamed(thought, code, [file, *[key] * is_shaped], rng)])
    checks = [
        {"table": table, "columns": {"file": "text", column: kind}},
        {"values": table, "equal": expected, "key": "file"},
    ]
    return {
        "inputs": f"{folder}/",
        "stages": [
            {"each": f"{folder}/", "ask": {column: question}, "table": table, "checks": checks},
            {"instruction": instruction, "deliverables": file, "checks": [*[shape] * is_shaped, values]},
        ],
        "tags": {"form": "workflow"},
    }
