"""Demonstrations as the token ids that the loop would produce, in a table on disk."""

import logging
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import datasets
import pyarrow as pa
from pyarrow.compute import list_value_length

from mmagent.backends.choose import choice_of
from mmagent.backends.local.checkpoint import find_checkpoint
from mmagent.backends.local.families import Family
from mmagent.backends.local.tokens import ChatEncoder, TokenTrace
from mmagent.errors import InputError
from mmagent.policy import Message, View
from mmagent.prompting.profile import Profile
from mmagent.settings import Settings
from mmagent.training.batches import token_columns
from mmagent.training.data.demonstration import Demonstration, ModelTurn, Transcript, transcript
from mmagent.training.recipe import Recipe
from mmagent.trajectory import Trajectory
from mmagent.types import ToolSpec
from mmagent.utils.files import replacing, write_atomically

log = logging.getLogger(__name__)

ROWS_IN_A_SHARD = 256

_VIEW = pa.struct(
    {
        "file": pa.string(),
        "key": pa.string(),
        "size": pa.list_(pa.int32()),
        "tiled": pa.bool_(),
        "tiles": pa.int32(),
    }
)


def tokenize(entries: Transcript, encoder: ChatEncoder) -> TokenTrace:
    trace = TokenTrace()
    unread: list[Message] = []
    for entry in entries:
        if isinstance(entry, ModelTurn):
            prompt = encoder.extend(trace, unread, entry.prefill, entry.template_options)
            encoder.recite(trace, prompt, entry.text, entry.learn)
            unread = []
        else:
            unread.append(entry)
    return trace


def token_counter(settings: Settings) -> Callable[[Trajectory], int]:
    """Needs the model's processor, but not its weights."""
    checkpoint = find_checkpoint(settings)
    profile, encoder = choice_of(checkpoint).profile(settings, training=True), ChatEncoder(checkpoint.family)
    return lambda trajectory: len(tokenize(transcript(trajectory, profile), encoder).ids)


@dataclass(frozen=True)
class ExampleWriter:
    model: Any
    family: Family
    encoder: ChatEncoder
    profile: Profile
    recipe: Recipe
    first_turn_only: bool = field(default=False, kw_only=True)

    schema: ClassVar[pa.Schema] = pa.schema(
        {
            "input_ids": pa.list_(pa.int32()),
            "labels": pa.list_(pa.int32()),
            "positions": pa.list_(pa.list_(pa.int32())),
            "views": pa.list_(_VIEW),
            "tools": pa.list_(pa.string()),
        }
    )

    def write(self, demonstrations: Iterator[Demonstration], folder: Path) -> list[Path]:
        """The usable rows, in Arrow shards. Shards that are already there are kept, so this resumes."""
        shards: list[Path] = []
        left_out = []
        for first in demonstrations:
            shard = folder / f"{len(shards):05}.arrow"
            batch = chain([first], islice(demonstrations, ROWS_IN_A_SHARD - 1))
            if _is_whole(shard, self.schema):
                deque(batch, maxlen=0)
            else:
                self._write_shard(batch, shard)
            shards.append(shard)
            left_out += shard.with_suffix(".txt").read_text(encoding="utf-8").splitlines()
        write_atomically(report := folder / "left_out.txt", "".join(f"{line}\n" for line in left_out))
        if left_out:
            log.warning("Left out %d rows, which %s lists. The first: %s", len(left_out), report, left_out[0])
        if not len(read_shards(shards)):
            raise InputError(f"no row is left for {folder.name}; {report} says why")
        return shards

    def _write_shard(self, demonstrations: Iterator[Demonstration], shard: Path) -> None:
        rows, left_out = [], []
        for demonstration in demonstrations:
            try:
                row = self._row(demonstration, shard.parents[1] / "images")
            except InputError as error:
                if not self.recipe.skip_bad_rows:
                    raise InputError(f"{error}\nFix it, or pass skip_bad_rows=true.") from None
                left_out.append(str(error))
                continue
            if isinstance(row, str):
                left_out.append(f"{demonstration.where}: {row}")
            else:
                rows.append(row)
        write_atomically(shard.with_suffix(".txt"), "".join(f"{line}\n" for line in left_out))
        with replacing(shard) as partial, pa.ipc.new_stream(str(partial), self.schema) as writer:
            writer.write_table(pa.Table.from_pylist(rows, self.schema))

    def _tools(self, trajectory: Trajectory) -> Sequence[ToolSpec]:
        """Users switch tools off, so the model should meet prompts that lack those it does not need."""
        if not self.recipe.vary_tools:
            return trajectory.tools
        used = {call.name for step in trajectory.all_steps for call in step.calls}
        dice = random.Random(f"{trajectory.task_id} {trajectory.question}")
        return [spec for spec in trajectory.tools if spec.name in used or dice.random() < 0.7]

    def _row(self, demonstration: Demonstration, images: Path) -> dict[str, Any] | str:
        """Or why the demonstration, though sound, is left out."""
        trajectory = demonstration.load()
        entries = transcript(trajectory, self.profile, self._tools(trajectory))
        if self.first_turn_only:
            entries = entries[: [isinstance(entry, ModelTurn) for entry in entries].index(True) + 1]
        trace = tokenize(entries, self.encoder)
        if len(trace.ids) > self.recipe.max_length:
            return f"{len(trace.ids):,} tokens is more than max_length"
        messages = [entry for entry in entries if isinstance(entry, Message)]
        shown = [part for message in messages for part in message.parts if isinstance(part, View)]
        views = [
            {
                "file": view.picture.store(images).name,
                "key": image.key,
                "size": view.size,
                "tiled": view.tiled,
                "tiles": view.tiles,
            }
            for view, image in zip(shown, trace.images, strict=True)
        ]
        try:
            return self.columns(trace, views) | {"tools": [spec.name for spec in trajectory.tools]}
        except InputError as error:
            raise InputError(f"{demonstration.where}: {error}") from None

    def columns(self, trace: TokenTrace, views: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return token_columns(trace, self.model, self.family) | {"views": views}


def _is_whole(shard: Path, schema: pa.Schema) -> bool:
    try:
        with pa.memory_map(str(shard)) as file:
            table = pa.ipc.open_stream(file).read_all()
        shard.with_suffix(".txt").read_text(encoding="utf-8")
    except (OSError, ValueError, pa.ArrowException):
        return False
    return bool(table.schema == schema)


def read_shards(shards: Sequence[Path]) -> datasets.Dataset:
    """The rows, with the `length` column by which the trainer can group them."""
    rows = datasets.concatenate_datasets([datasets.Dataset.from_file(str(shard)) for shard in shards])
    return rows.add_column("length", list_value_length(rows.data["input_ids"]).to_numpy())
