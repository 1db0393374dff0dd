"""Any sentence-transformers or transformers encoder, on CUDA or MPS when present."""

import hashlib
import threading
from functools import cached_property

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from swrouter_sdk.encoders.base import CHARACTERS_PER_TOKEN, Vector, head_and_tail, shorten, unit
from swrouter_sdk.errors import ConfigError

_MAX_TOKENS = 512


class TorchEncoder:
    """Pools as the model's own configuration says. DeBERTa gives its first token's vector, as in the paper."""

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            self._model = SentenceTransformer(name, trust_remote_code=False).eval()
        except (OSError, ValueError) as error:
            raise ConfigError(f"encoder: cannot load {name!r} as a folder or a Hub id: {error}") from error
        self._max_tokens = min(self._model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)
        backbone = self._model.transformers_model
        self._first_token = backbone is not None and backbone.config.model_type == "deberta-v2"
        self._lock = threading.Lock()

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for tensor in self._model.state_dict().values():
            digest.update(tensor.float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def encode(self, text: str) -> Vector:
        with self._lock, torch.inference_mode():
            ids = self._model.tokenizer(shorten(text, self._max_tokens * CHARACTERS_PER_TOKEN), verbose=False).input_ids
            tokens = torch.tensor([head_and_tail(ids, self._max_tokens)], device=self._model.device)
            output = self._model({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)})
            vector = output["token_embeddings"][0, 0] if self._first_token else output["sentence_embedding"][0]
            return unit(np.asarray(vector.float().cpu()))
