"""The model card beside a trained adapter or model."""

from pathlib import Path
from typing import Any

import yaml

from mmagent.files import write_atomically
from mmagent.protocol import profile as profiles
from mmagent.training.recipe import Recipe

_CARD = """\
---
{metadata}---

# {name}

{kind} of `{base}`, fine-tuned with mmagent to call tools before it answers. The vision tower was frozen.

```sh
mmagent ask "What does the sign say?" -i photo.jpg {flag} {name}
```

It expects the prompts and the box convention in `{profile_file}`, which mmagent reads by itself.

| Training | |
|---|---|
{table}

A low loss shows only that it imitates its demonstrations. Measure it with `mmagent eval`. The licences of the
base model and of the data apply.
"""


def write_card(folder: Path, recipe: Recipe, profile: profiles.Profile, rows: int, state: Any) -> None:
    base = Path(recipe.model).name if Path(recipe.model).is_dir() else recipe.model
    facts = {
        "Data": ", ".join(f"`{Path(source).name}`" for source in recipe.data),
        "Demonstrations": f"{rows:,}",
        "Steps": f"{state.global_step:,} ({state.epoch:.1f} epochs)",
        "Profile": f"{profile.name}, {profile.coords} boxes",
    }
    for label, key in (("Last training loss", "loss"), ("Last validation loss", "eval_loss")):
        if values := [entry[key] for entry in state.log_history if key in entry]:
            facts[label] = f"{values[-1]:.4f}"
    library = "peft" if recipe.lora else "transformers"
    metadata = {"base_model": base, "library_name": library, "tags": ["mmagent", "trl", "sft"]}
    card = _CARD.format(
        metadata=yaml.safe_dump(metadata),
        name=folder.resolve().name,
        kind=f"A LoRA adapter (rank {recipe.lora.rank})" if recipe.lora else "The weights",
        base=base,
        flag="--adapter" if recipe.lora else "--model",
        profile_file=profiles.FILE_NAME,
        table="\n".join(f"| {label} | {value} |" for label, value in facts.items()),
    )
    write_atomically(folder / "README.md", card)
