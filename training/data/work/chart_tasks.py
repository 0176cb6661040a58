"""Tasks on one chart: its table, a summary of it, or some of its rows."""

import shutil
import statistics
from collections.abc import Mapping, Sequence
from decimal import Decimal

from mmagent.training.data.work.charts import Chart
from mmagent.training.data.work.draft import Draft, TaskKeys, json_checks
from mmagent.training.data.work.solutions import Slip, deliver, look, misnamed, save_json, save_table

_EXPRESSIONS = {
    "sum": "sum(data.values())",
    "mean": "sum(data.values()) / len(data)",
    "max": "max(data, key=data.get)",
    "min": "min(data, key=data.get)",
}


class _ChartTask:
    """What the three kinds share: the chart is read into `data`, and a table is made from that."""

    def __init__(self, draft: Draft, chart: Chart) -> None:
        self._draft, self._values = draft, chart.values
        self.image = f"{draft.name('chart_file')}{chart.file.suffix}"
        shutil.copyfile(chart.file, draft.folder / self.image)
        self.table = f"{draft.name('output')}.csv"
        self.names = {"label": draft.name("label"), "value": draft.name("value")}
        self.columns = list(self.names.values())
        self.is_whole = (
            all(value == int(value) for value in chart.values.values()) and draft.rng.random() < 0.5
        )

    def keys(self, instruction: str, rows: Mapping[str, Decimal], counted: bool) -> TaskKeys:
        """Return the task that asks for `rows`. If they are `counted`, a visible check knows how many."""
        label, value = self.columns
        rule = {"type": "integer" if self.is_whole else "number"} | self._draft.rng.choice(({}, {"min": 0}))
        shape = {"table": self.table, "columns": {label: {"unique": True}, value: rule}}
        expected = self._draft.write_table("expected.csv", self.columns, rows.items())
        return {
            "instruction": instruction,
            "inputs": self.image,
            "deliverables": [self.table],
            "checks": [
                shape | ({"rows": len(rows)} if counted else {}),
                {"values": self.table, "equal": expected, "key": label},
            ],
            "tags": {"form": "multi-step"},
        }

    def solve(self, saving: str, names: Sequence[str], counted: bool) -> None:
        def written(values: Mapping[str, Decimal]) -> tuple[str, str]:
            thought = "It says: " + " | ".join(f"{label} = {value}" for label, value in values.items())
            pairs = ", ".join(f"{label!r}: {value}" for label, value in values.items())
            return thought, f"data = {{{pairs}}}\n{saving}"

        rng, values = self._draft.rng, self._values
        slips = [misnamed(*written(values), [self.table, *self.columns, *names], rng)]
        if counted:
            cause, lost = f"It needs {len(values)} rows.", rng.choice(list(values))
            fewer = {label: value for label, value in values.items() if label != lost}
            more = {**values, rng.choice(("Total", "Source", f"{lost}s")): rng.choice(list(values.values()))}
            slips += [Slip(*written(each), cause) for each in (fewer, fewer, more)]
        look(self._draft)
        deliver(self._draft, *written(values), slips)


def table(draft: Draft, chart: Chart) -> TaskKeys:
    task = _ChartTask(draft, chart)
    task.solve(save_table(task.table, task.columns, "data.items()"), (), counted=True)
    return task.keys(draft.word("table", **task.names), chart.values, counted=True)


def summary(draft: Draft, chart: Chart) -> TaskKeys:
    task, rng, values = _ChartTask(draft, chart), draft.rng, chart.values
    numbers, file = list(values.values()), f"{draft.name('second_output')}.json"
    total = int(sum(numbers)) if task.is_whole else float(sum(numbers))
    truths: dict[str, str | float] = {"sum": total, "mean": float(statistics.mean(numbers))}
    for kind, extreme in (("max", max), ("min", min)):
        if numbers.count(extreme(numbers)) == 1:
            truths[kind] = extreme(values, key=values.__getitem__)
    extremes = [kind for kind in truths if kind in ("max", "min")]
    kinds = [rng.choice(("sum", "sum", "mean")), rng.choice(extremes)] if extremes else ["sum", "mean"]
    if rng.random() < 0.25:
        kinds.reverse()
    keys = {kind: draft.name(f"{kind}_key", **task.names) for kind in kinds}
    first, second = (
        draft.word(f"{kind}_label" if kind in extremes else kind, **task.names) for kind in kinds
    )
    saving = save_json(file, {key: _EXPRESSIONS[kind] for kind, key in keys.items()})
    task.solve(
        f"{save_table(task.table, task.columns, 'data.items()')}\n{saving}", [file, *keys.values()], True
    )
    instruction = f"{draft.word('table', **task.names)} {draft.word('summary', first=first, second=second)}"
    made = task.keys(instruction, values, counted=True)
    made["deliverables"].append(file)
    made["checks"] += json_checks(file, {key: truths[kind] for kind, key in keys.items()}, 0.005)
    return made


def selection(draft: Draft, chart: Chart) -> TaskKeys:
    task, is_floor = _ChartTask(draft, chart), draft.rng.random() < 0.6
    limit = statistics.median_low(chart.values.values())
    rows = {
        name: value
        for name, value in chart.values.items()
        if (value >= limit if is_floor else value <= limit)
    }
    choosing = f"rows = [row for row in data.items() if row[1] {'>=' if is_floor else '<='} {limit}]"
    task.solve(f"{choosing}\n{save_table(task.table, task.columns)}", (), counted=False)
    bound = draft.word("at_least" if is_floor else "at_most", limit=limit)
    return task.keys(draft.word("filter", bound=bound, **task.names), rows, counted=False)
