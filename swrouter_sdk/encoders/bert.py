"""A mean-pooled BERT on numpy, so that the multilingual encoder's own weights run on the base install."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from swrouter_sdk.encoders.base import ShortTokenizer, Vector, unit
from swrouter_sdk.hub import sha256


class BertEncoder:
    def __init__(self, name: str, model: Path, tokenizer: Path, config: Path) -> None:
        self.name = name
        self.fingerprint = sha256(model)
        self._tokenize = ShortTokenizer(tokenizer)
        self._weights = load_file(model)
        self._config = json.loads(config.read_bytes())

    def encode(self, text: str) -> Vector:
        ids = self._tokenize(text)
        states = self._norm(
            "embeddings",
            self._weights["embeddings.word_embeddings.weight"][ids]
            + self._weights["embeddings.position_embeddings.weight"][: len(ids)]
            + self._weights["embeddings.token_type_embeddings.weight"][0],
        )
        for index in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            attended = self._linear(f"{layer}.attention.output.dense", self._attend(f"{layer}.attention.self", states))
            states = self._norm(f"{layer}.attention.output", states + attended)
            inner = _gelu(self._linear(f"{layer}.intermediate.dense", states))
            states = self._norm(f"{layer}.output", states + self._linear(f"{layer}.output.dense", inner))
        return unit(states.sum(axis=0))

    def _attend(self, name: str, states: Vector) -> Vector:
        shape = (len(states), self._config["num_attention_heads"], -1)
        query, key, value = (
            self._linear(f"{name}.{part}", states).reshape(shape).swapaxes(0, 1) for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) * query.shape[-1] ** -0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: Vector = shares @ value / shares.sum(axis=-1, keepdims=True)
        return mixed.swapaxes(0, 1).reshape(states.shape)

    def _linear(self, name: str, states: Vector) -> Vector:
        result: Vector = states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
        return result

    def _norm(self, name: str, states: Vector) -> Vector:
        centred = states - states.mean(axis=-1, keepdims=True)
        scaled = centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        result: Vector = scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
        return result


def _gelu(x: Vector) -> Vector:
    result: Vector = 0.5 * x * (1 + np.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))
    return result
