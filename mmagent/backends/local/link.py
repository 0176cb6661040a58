"""The HybridLink, which turns a hidden state into the next input, and the tokens that bound its spans."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from torch import nn

from mmagent.errors import InputError
from mmagent.files import read_config, write_atomically, write_json

FORMAT = 1
CONFIG, WEIGHTS, DONORS = "hybrid_link.json", "hybrid_link.safetensors", "hybrid_donors.safetensors"
FILES = (WEIGHTS, DONORS, CONFIG)


@dataclass(frozen=True, kw_only=True)
class LinkConfig:
    """The three ids are spare rows of the model's tables, so no text tokenises to them."""

    width: PositiveInt
    open_id: NonNegativeInt
    close_id: NonNegativeInt
    slot_id: NonNegativeInt
    """Stands in a trace for each latent step."""
    tied: bool = False
    """The model's head is its embedding table."""
    min_steps: PositiveInt = 1
    max_steps: PositiveInt = 48

    @property
    def anchor_ids(self) -> list[int]:
        return [self.open_id, self.close_id]


class HybridLink(nn.Module):
    """R(h) = LN(h + W2 GELU(W1 LN(h))), always in float32."""

    def __init__(self, config: LinkConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.norm = nn.LayerNorm(width)
        # LoRA trains neither table, so the anchors' rows live here: [table, open and close, width]
        self.anchors = nn.Parameter(torch.zeros(1 if config.tied else 2, 2, width))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        hidden = hidden.float()
        latent: torch.Tensor = self.norm(hidden + self.mlp(hidden))
        return latent

    @property
    def input_anchors(self) -> torch.Tensor:
        return self.anchors[0]

    @property
    def head_anchors(self) -> torch.Tensor:
        return self.anchors[-1]

    @torch.no_grad()
    def install(self, model: Any) -> None:
        """Write the anchors' rows into the model's tables, where they then act as any other token."""
        embeddings, head, config = model.get_input_embeddings().weight, model.lm_head.weight, self.config
        if embeddings.shape[1] != config.width or max(*config.anchor_ids, config.slot_id) >= len(embeddings):
            raise InputError(f"the adapter's {CONFIG} was trained for another model than --model")
        embeddings[config.anchor_ids] = self.input_anchors.to(embeddings)
        head[config.anchor_ids] = self.head_anchors.to(head)

    def save(self, folder: Path) -> None:
        weights = {name: weight.cpu() for name, weight in self.state_dict().items()}
        write_atomically(folder / WEIGHTS, safetensors.torch.save(weights))
        write_json(folder / CONFIG, {"format": FORMAT, **asdict(self.config)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_config(folder / CONFIG)
        if stored.get("format") != FORMAT:
            raise InputError(f"{folder / CONFIG}: format {stored.get('format')!r} needs a newer mmagent")
        try:
            config = TypeAdapter(LinkConfig).validate_python(stored)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{folder / CONFIG}: {first['loc'][0]}: {first['msg'].lower()}") from None
        with torch.device("meta"):
            link = cls(config)
        try:
            link.load_state_dict(safetensors.torch.load((folder / WEIGHTS).read_bytes()), assign=True)
        except (OSError, RuntimeError, safetensors.SafetensorError):
            raise InputError(f"{folder / WEIGHTS}: it is missing, damaged, or not this link's") from None
        return link.float()


def save_donors(folder: Path, spans: Sequence[torch.Tensor]) -> None:
    """Spans [steps, width] of a few training items, for interventions to put in place of the model's own."""
    named = {f"{number:03}": span.half().cpu() for number, span in enumerate(spans)}
    write_atomically(folder / DONORS, safetensors.torch.save(named))


def load_donors(folder: Path, width: int) -> list[torch.Tensor]:
    spans: list[torch.Tensor] = []
    with suppress(OSError, safetensors.SafetensorError):
        named = safetensors.torch.load((folder / DONORS).read_bytes())
        spans = [named[name].float() for name in sorted(named)]
    if not spans or any(span.shape[1:] != (width,) or not len(span) for span in spans):
        raise InputError(
            f"--intervene: {folder / DONORS} is missing or damaged; finished training leaves one"
        )
    return spans


def copy_link(source: Path, folder: Path) -> None:
    for name in FILES:
        if (source / name).is_file():
            write_atomically(folder / name, (source / name).read_bytes())


def replaying(
    model: Any, latents: Sequence[Mapping[int, torch.Tensor]], ids: torch.Tensor
) -> AbstractContextManager[None]:
    """Feed each row of `ids` [rows, length] the latents that were recorded for it, by place, as constants."""
    if not any(latents):
        return nullcontext()
    where = torch.zeros(ids.shape, dtype=torch.bool, device=model.device)
    for row, recorded in zip(where, latents, strict=True):
        row[list(recorded)] = True
    return substituted(model, where, torch.stack([row[place] for row in latents for place in sorted(row)]))


@contextmanager
def substituted(model: Any, where: torch.Tensor, vectors: torch.Tensor) -> Iterator[None]:
    """Feed `vectors` in order, in place of the embeddings at `where` [rows, length].

    The model still gets ids, and needs them: with `inputs_embeds`, it could not tell where its images go.
    """

    def write(module: object, inputs: object, embeddings: torch.Tensor) -> torch.Tensor:
        return embeddings.masked_scatter(where[..., None], vectors.to(embeddings))

    with model.get_input_embeddings().register_forward_hook(write):
        yield
