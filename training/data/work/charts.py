"""Bar and pie charts with every value printed, drawn in many styles."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Any

from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure

from mmagent.realx_bench.practice.splits import WORDINGS
from mmagent.utils.package_data import read_package_data

_PRINTED = read_package_data(__package__, "printed.yaml")


@dataclass(frozen=True)
class Chart:
    file: Path
    values: Mapping[str, Decimal]
    """By label, in reading order: from the top, from the left, or clockwise."""


def draw_chart(file: Path, rng: Random) -> Chart:
    """Save a chart of made-up figures as `file`."""
    kind = rng.choice(("bar", "bar", "barh", "barh", "pie"))
    names = _names(rng, rng.choice((3, 3, 4, 4, 5, 5, 6) if kind == "pie" else (3, 4, 4, 5, 5, 6, 6, 7, 8)))
    numbers, captions = _numbers(rng, len(names), is_share=kind == "pie")
    is_narrow = kind == "pie" and rng.random() < 0.4
    size = (rng.uniform(3.6, 4.6), 6.0) if is_narrow else (rng.uniform(7, 8.8), rng.uniform(5, 6.2))
    with rc_context({"font.family": rng.choice(_PRINTED["fonts"]), "font.size": rng.uniform(8, 12)}):
        figure = Figure(size, 100)
        palette = colormaps[rng.choice(("tab10", "Dark2", "Set1", "Set2", "tab20b"))]
        colours = [palette(number) for number in rng.sample(range(8), len(names))]
        heights = list(map(float, numbers))
        if kind == "pie":
            _draw_pie(figure, names, heights, captions, colours, is_narrow)
        else:
            _draw_bars(figure, kind, names, heights, captions, rng.choice((colours, colours[:1])), rng)
        _write_margins(figure, rng)
        figure.savefig(file, pil_kwargs={"compress_level": 1})
    return Chart(file, dict(zip(names, numbers, strict=True)))


def _names(rng: Random, count: int) -> list[str]:
    source = rng.choice(("places", "places", "answers", "sectors", "words", "words", "years", "months"))
    if source == "years":
        first, spanning = rng.randint(1985, 2018), rng.random() < 0.3
        years = range(first, first + count)
        return [f"{year}/{(year + 1) % 100:02}" if spanning else str(year) for year in years]
    if source == "months":
        return list(_PRINTED["months"][rng.randint(0, 12 - count) :][:count])
    if source != "words":
        return rng.sample(_PRINTED[source], count)
    # Some are made up, so that labels are read and not guessed.
    words = WORDINGS["words"]
    firsts = (
        word if rng.random() < 0.5 else word + rng.choice(words)[-3:] for word in rng.sample(words, count)
    )
    return [" ".join([first, *rng.sample(words, rng.choice((0, 0, 1, 2)))]).capitalize() for first in firsts]


def _numbers(rng: Random, count: int, is_share: bool) -> tuple[list[Decimal], list[str]]:
    """Return the values, and each as it is printed."""
    scales = (
        ((60, 0), (60, 1)) if is_share else ((99, 0), (999, 0), (99, 1), (999, 1), (9, 2), (99, 2), (0, 0))
    )
    largest, places = rng.choice(scales)
    unit = "{}%" if is_share else rng.choice(_PRINTED["units"])
    if not largest:
        largest, unit = rng.choice((9_999, 99_999, 999_999)), "{}"
    top = largest * 10**places
    numbers = [Decimal(rng.randint(top // 8, top)) / 10**places for _ in range(count)]
    if rng.random() < 0.15:
        numbers[-1] = numbers[-2]
    if rng.random() < 0.6:
        numbers.sort(reverse=rng.random() < 0.8)
    separator = rng.choice(", ")
    return numbers, [unit.format(f"{number:,}".replace(",", separator)) for number in numbers]


def _draw_pie(
    figure: Figure, names: list[str], heights: list[float], captions: list[str], colours: Any, inside: bool
) -> None:
    axes = figure.add_axes((0.02, 0.12, 0.96, 0.68) if inside else (0.2, 0.16, 0.6, 0.62))
    pairs = zip(names, captions, strict=True)
    axes.pie(
        heights,
        labels=[
            f"{textwrap.fill(n, 11, break_long_words=False)}\n{c}" if inside else f"{n} {c}" for n, c in pairs
        ],
        colors=colours,
        startangle=90,
        counterclock=False,
        labeldistance=0.68 if inside else 1.15,
        textprops={"ha": "center"} if inside else {},
    )


def _draw_bars(
    figure: Figure,
    kind: str,
    names: list[str],
    heights: list[float],
    captions: list[str],
    colours: Any,
    rng: Random,
) -> None:
    longest, weight = max(map(len, names)), rng.choice(("normal", "bold"))
    if kind == "barh":
        left = min(0.36, 0.04 + 0.0145 * longest)
        axes = figure.add_axes((left, 0.13, 0.95 - left, 0.7))
        bars = axes.barh(range(len(names)), heights, color=colours)
        axes.set_yticks(range(len(names)), names, weight=weight)
        axes.set(xmargin=0.2, ymargin=0.01)
        axes.invert_yaxis()
    else:
        slanted = longest * len(names) > 50 or rng.random() < 0.1
        axes = figure.add_axes((0.12, 0.27, 0.82, 0.57) if slanted else (0.12, 0.14, 0.82, 0.7))
        bars = axes.bar(range(len(names)), heights, color=colours)
        axes.set_xticks(range(len(names)), names, rotation=40 * slanted, ha="right" if slanted else "center")
        axes.set(ymargin=0.12, ylabel=rng.choice(_PRINTED["measures"]))
    axes.bar_label(bars, captions, padding=3, weight=rng.choice(("normal", "bold")))
    axes.locator_params("x" if kind == "barh" else "y", nbins=5)
    axes.set_facecolor(rng.choice(("white", "white", "whitesmoke", "aliceblue")))
    axes.spines[:].set_visible(rng.random() < 0.35)


def _write_margins(figure: Figure, rng: Random) -> None:
    """Add a title and small print, which hold words and numbers that are not data."""
    words, width = WORDINGS["words"], round(figure.get_figwidth() * 10)
    if rng.random() < 0.75:
        title = f"{rng.choice(_PRINTED['measures'])} by {rng.choice(words)}, {rng.randint(1960, 2022)}"
        figure.text(0.02, 0.98, title[:width], va="top", size="x-large")
    if rng.random() < 0.5:
        note = " ".join(rng.sample(words, rng.randint(5, 12))).capitalize()
        figure.text(0.02, 0.915, textwrap.fill(note, width), va="top", color="dimgray")
    if rng.random() < 0.75:
        figure.text(
            0.02, 0.02, f"Source: {rng.choice(words).title()} survey {rng.randint(2005, 2022)}", color="gray"
        )
