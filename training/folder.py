"""A training run's folder, and the record that keeps other settings out of it."""

import json
import logging
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, cast

from mmagent.errors import InputError
from mmagent.prompting.profile import Profile
from mmagent.training.recipe import CommonRecipe
from mmagent.utils.files import write_atomically, write_json
from mmagent.utils.fingerprints import flatten
from mmagent.utils.folders import read_marker
from mmagent.utils.formats import read_stored

log = logging.getLogger(__name__)

FORMAT = 1
RECORD, LOG = "training.json", "training_log.json"

# These change what is reported or kept, or how it fits in memory, and not the weights. Paths are among
# them because what they hold is recorded instead.
_HARMLESS = re.compile(
    r"recipe\.(model|adapter|data|openings|validation|profile|out|cache_features|concurrency|sample_steps)$|"
    r"profile\.restart_follow_ups$|recipe\.agent\.|recipe\.trainer\.(logging_|save_|eval_|"
    r"report_to|run_name|disable_tqdm|dataloader_(num_workers|pin_memory)|vllm_server_|"
    r"per_device_eval_|\w+_checkpointing)"
)
_SEAL = "whole"
_NOT_NEEDED = (_SEAL, "README.md")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.examples = path / "examples"

    @property
    def finished(self) -> bool:
        return (self.path / LOG).is_file()

    @property
    def last_checkpoint(self) -> str | None:
        """The newest one that is whole."""
        sealed = [marker.parent for marker in self.checkpoints.glob(f"checkpoint-*/{_SEAL}")]
        for checkpoint in sorted(sealed, key=lambda path: -int(re.sub(r"\D", "", path.name))):
            if set((checkpoint / _SEAL).read_bytes().splitlines()) <= set(_sizes(checkpoint)):
                return str(checkpoint)
            log.warning("%s is passed over, as a file in it is missing or damaged.", checkpoint)
        return None

    def seal(self, step: int, profile: Profile) -> None:
        """Mark a checkpoint as whole, and make it runnable as it is."""
        profile.save(checkpoint := self.checkpoints / f"checkpoint-{step}")
        write_atomically(checkpoint / _SEAL, b"\n".join(_sizes(checkpoint)))

    def check_usable(self) -> None:
        read_marker(self.path / RECORD, FORMAT, "a training run")

    def begin(self, recipe: CommonRecipe, profile: Profile, **facts: object) -> None:
        """Until there are weights to lose, settings may change, as after a bad row or too large a batch."""
        described = {
            "format": FORMAT,
            "stage": recipe.stage,
            "recipe": asdict(recipe),
            "profile": asdict(profile),
            **facts,
        }
        record = json.loads(json.dumps(described, default=str))
        changes = self._changes(record, recipe, profile) if (self.path / RECORD).is_file() else {}
        if changes and (self.finished or self.last_checkpoint):
            raise InputError(
                f"{self.path} holds a run with other settings ({'; '.join(list(changes.values())[:5])}). "
                "Restore them, or choose another --out."
            )
        keeps_examples = re.compile(rf"recipe\.({recipe.after_tokenising})|processes")
        if self.examples.exists() and not all(map(keeps_examples.match, changes)):
            shutil.rmtree(self.examples)
        if not self.finished:
            for checkpoint in self.checkpoints.glob("checkpoint-*/"):
                if not (checkpoint / _SEAL).exists():  # a kill or a full disk left it half written
                    shutil.rmtree(checkpoint)
            write_json(self.path / RECORD, record)

    def finish(self, history: Sequence[Mapping[str, float]]) -> None:
        write_json(self.path / LOG, {"format": FORMAT, "history": history})

    def _changes(self, wanted: Mapping[str, Any], recipe: CommonRecipe, profile: Profile) -> dict[str, str]:
        """In words, by key."""
        stored = dict(read_stored(self.path / RECORD, FORMAT))
        for name, settings in (("recipe", recipe), ("profile", profile)):
            stored[name] = _with_defaults(stored.get(name), settings)
        # Naming a default changes nothing. That is how a run resumes after its built-in recipe changed.
        defaults = flatten(recipe.trainer_defaults, "recipe.trainer.", ".")
        before, now = (defaults | flatten(each, separator=".") for each in (stored, wanted))
        return {
            key: f"{key.removeprefix('recipe.')} was {before.get(key)!r:.40}, now {now.get(key)!r:.40}"
            for key in sorted(before.keys() | now.keys())
            if before.get(key) != now.get(key) and not _HARMLESS.match(key)
        }


def _with_defaults(stored: object, settings: Any) -> object:
    """An earlier release ran as if each key that it did not know had its default."""
    if not (isinstance(stored, dict) and is_dataclass(settings)):
        return stored
    defaults = {
        field.name: asdict(cast(Any, field.default)) if is_dataclass(field.default) else field.default
        for field in fields(settings)
        if field.default is not MISSING
    }
    return defaults | {
        key: _with_defaults(value, getattr(settings, key, None)) for key, value in stored.items()
    }


def _sizes(checkpoint: Path) -> list[bytes]:
    """A line for each file that resuming needs."""
    files = (path for path in checkpoint.rglob("[!.]*") if path.is_file() and path.name not in _NOT_NEEDED)
    return sorted(
        f"{file.stat().st_size} {file.relative_to(checkpoint).as_posix()}".encode() for file in files
    )
