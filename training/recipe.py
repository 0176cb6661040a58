"""A training run's settings: a YAML recipe under command-line overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config

from mmagent.errors import InputError
from mmagent.utils.config import read_config, read_value, refuse_escapes
from mmagent.utils.paths import exists, user_path
from mmagent.utils.validation import explain, suggestion

FOLDER = Path(__file__).with_name("recipes")

Positive = Annotated[int, Field(gt=0)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Paths = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value)
]
EXACT_KEYS = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


@with_config(EXACT_KEYS)
@dataclass(frozen=True, kw_only=True)
class Lora:
    """Applied to every linear layer of the language model but its head."""

    rank: Positive = 16
    alpha: Positive = 32
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0


@dataclass(frozen=True, kw_only=True)
class CommonRecipe:
    stage: ClassVar[str]
    folder: ClassVar[Path]
    """Where the stage's built-in recipes are."""
    card_figures: ClassVar[Mapping[str, str]]
    """The logged values that the model card shows, by label."""
    after_tokenising: ClassVar[str] = r"trainer\.|lora|load_in_4bit"
    """A pattern for the keys that can change without changing the tokenised examples."""

    data: _Paths
    out: str
    skip_bad_rows: bool = False
    lora: Lora | None = Lora()
    save_in_16_bits: bool = False
    trainer: Mapping[str, Any] = field(default_factory=dict)

    @property
    def trainer_defaults(self) -> dict[str, Any]:
        """The stage's values for the keys that `trainer` leaves out."""
        return {}


@with_config(EXACT_KEYS)
@dataclass(frozen=True, kw_only=True)
class Recipe(CommonRecipe):
    """For SFT. docs/training.md describes each key."""

    stage = "sft"
    folder = FOLDER / stage
    card_figures = {"Last training loss": "loss", "Last validation loss": "eval_loss"}

    model: str | None = None
    adapter: str | None = None
    openings: _Paths = ()
    validation: _Paths = ()
    profile: str | None = None
    instructions: str | None = None
    max_pixels: Positive | None = None
    max_length: Positive = 8192
    vary_tools: bool = False
    cache_features: bool = True
    load_in_4bit: bool = False

    @property
    def trainer_defaults(self) -> dict[str, Any]:
        return {
            "learning_rate": 2e-4 if self.lora else 1e-5,
            "lr_scheduler_type": "cosine",
            "warmup_steps": 0.05,
            "per_device_eval_batch_size": 1,
            "gradient_accumulation_steps": 8,
            "eval_strategy": "epoch" if self.validation else "no",
            "save_steps": 100,
        }


@with_config(EXACT_KEYS)
@dataclass(frozen=True, kw_only=True)
class Reward:
    accuracy: Weight = 0.8
    format: Weight = 0.2
    tool_cost: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    function: str | None = None
    metric: _Paths = ()


@with_config(EXACT_KEYS)
@dataclass(frozen=True, kw_only=True)
class RlRecipe(CommonRecipe):
    """docs/rl.md describes each key."""

    stage = "rl"
    folder = FOLDER / stage
    card_figures = {"Last mean reward": "reward"}

    split: str | None = None
    validation: _Paths = ()
    validation_items: Annotated[int, Field(ge=0)] = 200
    agent: Mapping[str, Any] = field(default_factory=dict)
    reward: Reward = Reward()
    max_length: Positive = 24_576
    resample: Annotated[int, Field(ge=0, le=100)] = 0
    concurrency: Positive = 64
    sample_steps: Positive = 10
    lora: Lora = Lora()

    @property
    def trainer_defaults(self) -> dict[str, Any]:
        return {
            # DeepEyesV2's: DAPO's loss over all the batch's tokens, its wider upper clip, and no KL term.
            "loss_type": "dapo",
            "epsilon": 0.2,
            "epsilon_high": 0.3,
            "beta": 0.0,
            "num_generations": 8,
            "gradient_accumulation_steps": 32,
            "learning_rate": 1e-5,
            "lr_scheduler_type": "constant",
            "num_train_epochs": 1,
            "logging_steps": 1,
            "save_steps": 10,
            "vllm_mode": "server",
            # TRL's default multiplies an episode's ratios, so a long one is masked or weighs almost nothing.
            "vllm_importance_sampling_mode": "token_truncate",
        }


R = TypeVar("R", bound=CommonRecipe)


def built_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))


def find_recipe(source: str, folder: Path) -> Path:
    if source.lower() in built_in(folder):
        return folder / f"{source.lower()}.yaml"
    if not exists(path := user_path(source)):
        raise InputError(f"{source}: neither a file nor one of the recipes {', '.join(built_in(folder))}")
    return path


def load_recipe(source: str | None, overrides: Sequence[str] = (), **given: Any) -> Recipe:
    """`source` is a built-in name or a file, an override is `lora.rank=8`, and `given` outranks both."""
    return read_recipe(Recipe, source, overrides, given)


def load_rl_recipe(source: str | None, overrides: Sequence[str] = (), **given: Any) -> RlRecipe:
    return read_recipe(RlRecipe, source, overrides, given)


def read_recipe(kind: type[R], source: str | None, overrides: Sequence[str], given: Mapping[str, Any]) -> R:
    values = read_config(find_recipe(source, kind.folder), skip_blank=True) if source else {}
    for override in overrides:
        _apply(values, override)
    if given.get("adapter"):  # it names its own base model
        values.pop("model", None)
    values |= {key: value for key, value in given.items() if value}
    for key in ("data", "out"):
        if key not in values:
            raise InputError(f"{source or 'the recipe'}: it names no {key}; pass --{key}")
    if issubclass(kind, Recipe) and not (values.get("model") or values.get("adapter")):
        raise InputError(f"{source or 'the recipe'}: it names no model; pass --model")
    for key, value in values.items():
        if key == "instructions":  # prose, which may have line breaks
            continue
        for item in value if isinstance(value, list) else [value]:
            refuse_escapes(item, f"{source or 'the recipe'}: {key}")
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        sections = [kind, *(each.default for each in fields(kind) if is_dataclass(each.default))]
        keys = [each.name for section in sections for each in fields(section)]
        raise InputError(f"{source or 'the recipe'}: {explain(error, keys)}") from None


def unknown_key(key: str, known: Sequence[str]) -> str:
    return f"unknown key {key!r}{suggestion(key.rpartition('.')[2], known)}"


def _apply(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    try:
        value = read_value(text)
    except ValueError:
        equals = ""
    if not equals:
        raise InputError(f"{override!r:.80}: an override looks like trainer.learning_rate=2e-4")
    *parents, last = key.strip().split(".")
    for parent in parents:
        values[parent] = dict(values[parent]) if isinstance(values.get(parent), Mapping) else {}
        values = values[parent]
    values[last] = value
