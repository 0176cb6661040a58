"""A training run's folder, and the record that keeps other settings out of it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmagent.errors import InputError
from mmagent.files import check_writable, read_config, write_json
from mmagent.protocol.profile import Profile
from mmagent.training.recipe import Recipe

FORMAT = 1
RECORD, LOG = "training.json", "training_log.json"

# These change what is reported or kept, and not the weights.
_HARMLESS = (
    "trainer.logging_",
    "trainer.save_",
    "trainer.eval_",
    "trainer.report_to",
    "cache_features",
    "out",
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.examples = path / "examples"

    @property
    def finished(self) -> bool:
        return (self.path / LOG).is_file()

    def begin(self, recipe: Recipe, profile: Profile, rows: Mapping[str, int], processes: int) -> None:
        described = {
            "recipe": asdict(recipe),
            "profile": asdict(profile),
            "rows": rows,
            "processes": processes,
        }
        record = json.loads(json.dumps({"format": FORMAT, **described}, default=str))
        check_writable(self.path, "--out")
        if (self.path / RECORD).is_file() and any(self.examples.glob("*/*.arrow")):
            self._refuse_changes(read_config(self.path / RECORD), record)
        elif not (self.path / RECORD).is_file() and any(
            not p.name.startswith(".") for p in self.path.iterdir()
        ):
            raise InputError(f"--out {self.path}: it is not empty, and is not a training run; choose another")
        write_json(self.path / RECORD, record)

    def finish(self, history: Sequence[Mapping[str, float]]) -> None:
        write_json(self.path / LOG, {"format": FORMAT, "history": history})

    def _refuse_changes(self, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        if stored.get("format") != FORMAT:
            raise InputError(f"{self.path / RECORD}: format {stored.get('format')!r} needs a newer mmagent")
        before, now = _flatten(stored), _flatten(wanted)
        changes = [
            f"{name} was {before.get(key)!r:.40}, now {now.get(key)!r:.40}"
            for key in sorted(before.keys() | now.keys())
            if before.get(key) != now.get(key)
            and not (name := key.removeprefix("recipe.")).startswith(_HARMLESS)
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a run with other settings ({'; '.join(changes[:5])}). "
                "Restore them, or choose another --out."
            )


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
