"""The selector's weights, and their folder: selector.json and selector.safetensors."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from swrouter_sdk.encoders import Encoder
from swrouter_sdk.errors import CheckpointError, ConfigError

Floats = NDArray[np.float32]

FORMAT = 1
_SHIPPED = [Path(__file__).with_name(name) for name in ("minilm", "multilingual")]


class Network(NamedTuple):
    """One hidden layer, from features to log-odds."""

    inner: Floats
    inner_bias: Floats
    outer: Floats
    outer_bias: Floats

    def __call__(self, features: Floats) -> Floats:
        result: Floats = np.maximum(features @ self.inner + self.inner_bias, 0) @ self.outer + self.outer_bias
        return result


class Probes(NamedTuple):
    """Linear models that read a user message's `Trait`s from its vector and its n-grams."""

    vector: Floats
    grams: Floats
    bias: Floats
    standing: Floats
    """Whether a turn is an instruction or a fact, from n-grams alone, so that a long history can be searched.

    Its rows weigh the user's message and the opening of the reply, which often acknowledges one.
    """
    standing_bias: Floats
    common_terms: NDArray[np.uint32]
    """Terms too frequent to show that two texts share a subject."""


@dataclass(frozen=True)
class Weights:
    encoder: str
    fingerprint: str
    threshold: float
    probes: Probes
    link: Network
    turn: Network

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        try:
            about = json.loads(Path(folder, "selector.json").read_bytes())
            if about["format"] > FORMAT:
                raise CheckpointError(f"The weights in {folder} have format {about['format']}. Upgrade swrouter.")
            arrays = load(Path(folder, "selector.safetensors").read_bytes())
            arrays = {key: a.astype(np.float32) if a.dtype == np.float16 else a for key, a in arrays.items()}
            return cls(
                about["encoder"],
                about["fingerprint"],
                about["threshold"],
                Probes(*[arrays[f"probes.{name}"] for name in Probes._fields]),
                Network(*[arrays[f"link.{name}"] for name in Network._fields]),
                Network(*[arrays[f"turn.{name}"] for name in Network._fields]),
            )
        except (OSError, KeyError, TypeError, UnicodeError, json.JSONDecodeError, SafetensorError) as error:
            raise CheckpointError(
                f"{folder} does not hold weights from `swrouter-train fit-window`: {error}"
            ) from error

    @classmethod
    def shipped_for(cls, encoder: Encoder) -> Self:
        """The packaged weights for this encoder's file, wherever that was loaded from."""
        for folder in _SHIPPED:
            if json.loads((folder / "selector.json").read_bytes())["fingerprint"] == encoder.fingerprint:
                return cls.load(folder)
        raise ConfigError(
            f"No weights for the learned policy ship for the encoder {encoder.name!r}. Fit them with "
            "`swrouter-train fit-window` and pass weights=, or use policy='adjacent'."
        )

    def check(self, encoder: Encoder) -> None:
        if encoder.fingerprint != self.fingerprint:
            raise CheckpointError(
                f"These window weights were fitted for other encoder weights ({self.encoder!r}) than those of "
                f"{encoder.name!r}. Use that encoder, or refit with `swrouter-train fit-window`."
            )

    def save(self, folder: Path) -> None:
        parts = {"probes": self.probes._asdict(), "link": self.link._asdict(), "turn": self.turn._asdict()}
        arrays = {f"{part}.{name}": np.ascontiguousarray(a) for part in parts for name, a in parts[part].items()}
        for large in ("probes.grams", "probes.standing"):
            arrays[large] = arrays[large].astype(np.float16)
        about = {
            "format": FORMAT,
            "encoder": self.encoder,
            "fingerprint": self.fingerprint,
            "threshold": self.threshold,
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "selector.safetensors").write_bytes(save(arrays))
        (folder / "selector.json").write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")
