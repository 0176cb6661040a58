"""The folder of a cross-play run, and the reports at its top."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from markupsafe import Markup

from mmagent.errors import InputError
from mmagent.files import read_config, write_atomically, write_json
from mmagent.fingerprints import flatten
from mmagent.folders import locked, require_unused
from mmagent.realx_bench.crossplay.results import FORMAT, Game, Results
from mmagent.realx_bench.report.templating import asset, template
from mmagent.realx_bench.run import REPORT, SUMMARY

FILE_NAME = "crossplay.json"


@contextmanager
def hold(folder: Path, game: Game) -> Iterator[None]:
    """Old reports go first, so that a kill never leaves one that disagrees with the cells."""
    if (marker := folder / FILE_NAME).is_file():
        before = read_config(marker)
        if before.get("format") != FORMAT:
            raise InputError(f"{marker}: damaged, or it needs a newer mmagent")
        if before.get("game") != game:
            raise InputError(f"--out {folder}: it holds cross-play of another kind; choose a new folder")
    else:
        require_unused(folder, "a cross-play run")
    with locked(folder):
        write_json(marker, {"format": FORMAT, "game": game})
        for name in (SUMMARY, REPORT):
            (folder / name).unlink(missing_ok=True)
        yield


def write_reports(folder: Path, results: Results) -> None:
    style = Markup(asset("report.css") + asset("crossplay.css"))
    write_atomically(
        folder / REPORT, template("crossplay.html").render(results=results, style=style, flatten=flatten)
    )
    write_json(folder / SUMMARY, asdict(results))
