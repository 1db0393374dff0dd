"""Encoders behind one interface."""

import os
from functools import cache
from pathlib import Path

from swrouter_sdk.encoders.base import Encoder, Vector, unit
from swrouter_sdk.errors import require_extra
from swrouter_sdk.hub import fetch

__all__ = ["DEFAULT", "MULTILINGUAL", "Encoder", "Vector", "load_encoder", "unit"]

DEFAULT = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_ALIASES = {"multilingual": MULTILINGUAL, MULTILINGUAL.partition("/")[2]: MULTILINGUAL}
_REVISIONS = {
    DEFAULT: "751bff37182d3f1213fa05d7196b954e230abad9",
    MULTILINGUAL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_ONNX_FILE = "onnx/model_quantized.onnx"


def load_encoder(encoder: str | os.PathLike[str] | Encoder | None = None) -> Encoder:
    """The encoder for a Hub id, a folder or "multilingual". Built-in ones are loaded once a process."""
    if encoder is not None and not isinstance(encoder, str | os.PathLike):
        return encoder
    name = os.fspath(encoder or DEFAULT)
    name = _ALIASES.get(name, name)
    return _load_built_in(name) if name in _REVISIONS else _load(name)


def _load(name: str) -> Encoder:
    def file(filename: str) -> Path:
        return fetch(name, filename, _REVISIONS.get(name))

    if name == DEFAULT or Path(name, _ONNX_FILE).is_file():
        from swrouter_sdk.encoders.onnx import OnnxEncoder

        return OnnxEncoder(name, file(_ONNX_FILE), file("tokenizer.json"))
    if name == MULTILINGUAL:
        from swrouter_sdk.encoders.bert import BertEncoder

        return BertEncoder(name, file("model.safetensors"), file("tokenizer.json"), file("config.json"))
    require_extra("local", "sentence_transformers")
    from swrouter_sdk.encoders.pytorch import TorchEncoder

    return TorchEncoder(name)


_load_built_in = cache(_load)
