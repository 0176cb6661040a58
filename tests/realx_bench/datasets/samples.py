"""Small images and tables for the data set tests."""

import base64
import csv
import io
import json

from PIL import Image

from mmagent.images import load_image

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def png(colour=RED):
    file = io.BytesIO()
    Image.new("RGB", (32, 32), colour).save(file, "PNG")
    return file.getvalue()


def encoded(colour=RED):
    return base64.b64encode(png(colour)).decode()


def colours(task):
    return [load_image(image).pixels.getpixel((0, 0)) for image in task.images]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def save_rows(path, *rows):
    if path.suffix == ".jsonl":
        return save(path, "".join(json.dumps(row) + "\n" for row in rows))
    text = io.StringIO()
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, names, delimiter="\t" if path.suffix == ".tsv" else ",")
    writer.writeheader()
    writer.writerows(rows)
    return save(path, text.getvalue())


def row(**cells):
    return {"question": "What?", "answer": "that", **cells}
