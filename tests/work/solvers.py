"""Scripted players of the example tasks. They are told what eyes would give, and do the rest in Python."""

import csv
import hashlib
from pathlib import Path

import yaml

from tests.scripted import answer, call, code, text_of

DONE = answer("done")


def player(folder: Path, manner: str = "right"):
    """A function from the user's messages so far to the next reply.

    `right` solves the task, and `wrong` delivers files that pass every visible check but hold an error.
    `idle` says that it cannot, and `boastful` says that it is done.
    """
    if manner in ("idle", "boastful"):
        return lambda messages: answer("Cannot do it.") if manner == "idle" else DONE
    task = yaml.safe_load((folder / "task.yaml").read_text())
    expected = []
    if (folder / "expected.csv").exists():
        expected = list(csv.reader((folder / "expected.csv").read_text().splitlines()))[1:]
    turns = _TURNS[folder.name.partition("-")[0]](task, expected, manner == "wrong")
    seen = {_digest(folder / row[0]): row[1] for row in expected if row[0].endswith(".jpg")}

    def reply(messages):
        said = [message for message in messages if message.role == "user"]
        views = [part for part in said[0].parts if not isinstance(part, str)]
        if views and (value := seen.get(hashlib.sha256(views[0].picture.to_file()).digest())):
            if "tag" in text_of(said[0]) and len(said) == 1:
                return call("crop", bbox=[0, 0, 500, 500])
            return answer(value[:-1] + str((int(value[-1]) + (manner == "wrong")) % 10))
        turn = turns[len(said) - 1]
        return turn(forgot="variables" in text_of(said[-1])) if callable(turn) else turn

    return reply


def _digest(file):
    return hashlib.sha256(file.read_bytes()).digest()


def _sign(task, expected, slip):
    return [answer("77777" if slip else task["checks"][0]["answer"])]


def _redact(task, expected, slip):
    left, top, right, bottom = task["checks"][1]["covered"]
    box = ((left + right) // 2 if slip else left - 4, top - 4, right + 4, bottom + 4)
    source = f"photo = Image.open('inputs/photo.jpg')\nphoto.paste(0, {box})\n"
    return [code(source + "photo.save('redacted.png', compress_level=1)"), DONE]


def _chart(task, expected, slip):
    """It appends, so a repeated step shows; and it keeps a variable, so it must hear of a restart."""
    read = f"rows = {[(month, int(count) + slip) for month, count in expected]}\n"
    append = "with open('visitors.csv', 'a') as f: f.writelines(f'{m},{n}\\n' for m, n in rows[%s])"
    summary = "{'total': sum(n for _, n in rows), 'best_month': max(rows, key=lambda row: row[1])[0]}"

    def using_rows(source):
        return lambda forgot: code(read * forgot + source)

    return [
        call("crop", bbox=[0, 0, 500, 500]),
        code(read + "with open('visitors.csv', 'a') as f: f.write('month,visitors\\n')"),
        using_rows(append % ":3"),
        using_rows(append % "3:"),
        using_rows(f"import json\nwith open('summary.json', 'w') as f: json.dump({summary}, f)"),
        DONE,
    ]


def _orders(task, expected, slip):
    total = "int(pd.read_csv('costs.csv').cost.sum())"
    return [code(f"with open('total.json', 'w') as f: f.write('{{\"total\": %d}}' % {total})"), DONE]


def _catalogue(task, expected, slip):
    withdrawn, original = task["stages"][1]["checks"][0]["contains"]
    rows = [(word + "s" * slip, name) for word, name in expected] + [(withdrawn, original)]
    build = f"""import os, shutil
os.mkdir('catalogue')
for word, name in {rows}: shutil.copy(f'inputs/signs/{{name}}', f'catalogue/{{word}}.jpg')
pd.DataFrame({rows}, columns=['word', 'original']).to_csv('index.csv', index=False)"""
    withdraw = """import os
index, word = pd.read_csv('index.csv'), open('inputs/withdrawn.txt').read().strip()
os.remove(f'catalogue/{word}.jpg')
with open('changes.txt', 'a') as f: print(word, index[index.word == word].original.item(), file=f)
index[index.word != word].to_csv('index.csv', index=False)"""
    return [code(build), DONE, code(withdraw), DONE]


_TURNS = {
    "sign": _sign,
    "redact": _redact,
    "chart": _chart,
    "tags": lambda *_: [],
    "orders": _orders,
    "catalogue": _catalogue,
}


def files_in(workspace: Path) -> dict[str, str]:
    files = (path for path in workspace.rglob("*") if path.is_file())
    return {str(path.relative_to(workspace)): _digest(path).hex() for path in files}
