"""router.json: what a checkpoint knows, and how it was made."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from swrouter_sdk.errors import CheckpointError, ConfigError
from swrouter_sdk.validation import Settings
from swrouter_sdk.window import WindowSettings

FORMAT = 1
MANIFEST = "router.json"


class TrainedModel(Settings):
    """A model's means over the training rows."""

    name: str
    score: float
    cost: NonNegativeFloat | None = None
    output_tokens: NonNegativeFloat | None = None


class Manifest(Settings):
    format: int = FORMAT
    recipe: Literal["default", "paper"]
    weights: Annotated[str, Field(pattern=r"^weights-[0-9a-f]*$")] = "weights-"
    """The folder of weights, named for the hash of its files."""
    models: Annotated[tuple[TrainedModel, ...], Field(min_length=1)]
    preferred: str | None = None
    """The best single model, if routing did not beat it. It then always has the top score."""
    input_tokens: NonNegativeFloat
    window: WindowSettings
    encoder_fingerprint: str
    prompt_tokens: PositiveInt = 512
    """How much of the prompt a fine-tuned encoder reads."""
    training: dict[str, Any] = Field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [model.name for model in self.models]

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if len(set(self.names)) < len(self.models) or self.preferred not in (None, *self.names):
            raise ValueError("models must have distinct names, and preferred must be one of them.")
        return self


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        data = json.loads(path.read_bytes())
        if data["format"] <= FORMAT:
            return Manifest(**data)
    except OSError as error:
        raise CheckpointError(
            f"{folder} is not a checkpoint ({MANIFEST}: {error.strerror}). Make one with: swrouter-train fit"
        ) from error
    except (ConfigError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is corrupt ({error}). Download or fit the checkpoint again.") from error
    raise CheckpointError(
        f"{path} has format {data['format']}, and this version reads up to {FORMAT}. Upgrade swrouter."
    )
