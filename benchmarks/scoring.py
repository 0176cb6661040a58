"""CPU time of the scorer's rules on ordinary and on hostile answers, and wall time on maths."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

from mmagent.scoring import Scorer
from mmagent.types import Task

REPEATS = 300


def ordinary(n: int) -> dict[str, tuple[Task, str]]:
    """Texts vary with `n`, so that no cache flatters the figures."""
    question = f"What is the number on the red tag beside shelf {n + 5000}?"
    number = Task(question, answers=(str(n),))
    choices = {"A": f"{n} cats", "B": f"{n} dogs", "C": f"{n} hens", "D": f"{n} cows"}
    return {
        "spelling": (number, f"**{n}.0**"),
        "wrong_number": (number, str(n + 1000)),
        "sentence": (number, f"The number on the red tag is {n}."),
        "choice": (Task(question, answers=("B",), choices=choices), f"(B) {n} dogs"),
    }


HOSTILE = [
    (Task("a " * 3000, answers=("a",)), "a " * 499),
    (Task("1 " * 3000, answers=("1",)), "1 " * 499),
    (Task("5 km " * 800, answers=("5",)), "6 km " * 199),
    (Task("*a " * 2000, answers=("x",)), "*a " * 330),
    (Task("\ufdfa" * 5000, answers=("x",)), "\ufdfa" * 100),
    (Task("What?", answers=("8",)), "9^9^9^9"),
    (Task("What?", answers=("8",)), "9" * 10_000_000),
]


def milliseconds(task: Task, prediction: str, clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    Scorer().score(task, prediction)
    return (clock() - start) * 1000


def measure() -> dict[str, float]:
    figures = {
        f"{name}_ms": statistics.median(milliseconds(*ordinary(n)[name]) for n in range(REPEATS))
        for name in ordinary(0)
    }
    figures["slowest_hostile_ms"] = max(milliseconds(*case) for case in HOSTILE)
    maths = [
        milliseconds(Task("What?", answers=(f"x^2+{n}x",)), f"x(x+{n})", time.perf_counter)
        for n in range(2, 23)
    ]
    return figures | {"first_maths_ms": maths[0], "later_maths_ms": statistics.median(maths[1:])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    as_json = parser.parse_args().json
    figures = {name: round(value, 3) for name, value in measure().items()}
    print(
        json.dumps(figures) if as_json else "\n".join(f"{name:20}{value}" for name, value in figures.items())
    )
