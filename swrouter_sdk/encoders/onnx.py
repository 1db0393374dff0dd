"""A mean-pooled encoder on onnxruntime."""

from pathlib import Path

import numpy as np
import onnxruntime

from swrouter_sdk.encoders.base import MAX_TOKENS, ShortTokenizer, Vector, unit
from swrouter_sdk.hub import sha256


class OnnxEncoder:
    def __init__(self, name: str, model: Path, tokenizer: Path) -> None:
        self.name = name
        self.fingerprint = sha256(model)
        self._tokenize = ShortTokenizer(tokenizer)
        options = onnxruntime.SessionOptions()
        # On texts this short a second thread is no faster, and it would spin on a core that the app needs.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._outputs = [self._session.get_outputs()[0].name]
        wanted = {node.name for node in self._session.get_inputs()}
        self._constants = {
            name: np.full((1, MAX_TOKENS), value, np.int64)
            for name, value in (("attention_mask", 1), ("token_type_ids", 0))
            if name in wanted
        }

    def encode(self, text: str) -> Vector:
        ids = self._tokenize(text)
        inputs = {name: array[:, : len(ids)] for name, array in self._constants.items()}
        inputs["input_ids"] = np.array([ids], np.int64)
        return unit(self._session.run(self._outputs, inputs)[0][0].sum(axis=0))
