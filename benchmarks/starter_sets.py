"""The sets of questions that the starter and its descendants are scored on, and the settings for each."""

import json
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from mmagent.realx_bench.practice.drawing import photo_file
from mmagent.settings import DEFAULT_TOOLS, Settings

# Each set's first rows, which are in shuffled order; None for all of them.
SAMPLES = {
    "receipts": 102,
    "receipts-ocr": 102,
    "streets": 100,
    "charts": None,
    "ordinary": None,
    "unanswerable": 36,
    "practice": 100,
}
OCR_MODEL = str(files("rapidocr") / "models")


def write_rows(path: Path, rows: list[dict]) -> Path:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def ordinary_questions(folder: Path) -> Path:
    rows = []
    for line in Path(__file__).with_name("ordinary_questions.txt").read_text().splitlines():
        if not line.startswith("#"):
            name, question, answers = line.split(" | ")
            places = (
                photo_file(name),
                files("mmagent.examples") / f"{name}.jpg",
                files("skimage.data") / f"{name}.png",
            )
            image = next(str(place) for place in places if place.is_file())
            rows.append({"question": question, "answer": answers.split("/"), "image": image})
    return write_rows(folder / "ordinary.jsonl", rows)


def chart_questions(data: Path, folder: Path) -> Path:
    rows = [
        {
            "question": row["query"],
            "answer": row["label"],
            "image": str(data / "chartqa/png" / row["imgname"]),
        }
        for row in json.loads((data / "chartqa/test_human.json").read_text())
    ]
    return write_rows(folder / "charts.jsonl", rows)


def receipt_questions(table: Path, folder: Path) -> Path:
    """The table from its end. Errors on its first 102 rows were read while the training data was designed."""
    rows = [json.loads(line) for line in reversed(table.read_text().splitlines())]
    return write_rows(folder / "receipts.jsonl", rows)


def question_sets(folder: Path, data: Path) -> dict[str, Path]:
    """`folder` is the starter pipeline's, and `data` holds chartqa/."""
    tables, scores = folder / "tables", folder / "scores"
    scores.mkdir(exist_ok=True)
    receipts = receipt_questions(tables / "test-receipts.jsonl", scores)
    return {
        "receipts": receipts,
        "receipts-ocr": receipts,
        "streets": tables / "test-streets.jsonl",
        "charts": chart_questions(data, scores),
        "ordinary": ordinary_questions(scores),
        "unanswerable": tables / "test-unanswerable.jsonl",
        "practice": folder / "practice",
    }


def settings_for(name: str, adapter: str, ocr_model: str = OCR_MODEL) -> Settings:
    if name.startswith("practice"):  # it searches its own index
        return Settings(adapter=adapter, max_turn_tokens=128)
    settings = Settings(adapter=adapter, replay=True)  # a stray search must not reach the web
    if name == "receipts-ocr":
        return replace(settings, tools=(*DEFAULT_TOOLS[:3], "visit", "ocr"), ocr_model=ocr_model)
    return settings
