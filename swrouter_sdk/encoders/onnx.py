"""A mean-pooled encoder on onnxruntime."""

import os
import threading
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime

from swrouter_sdk.encoders.base import MAX_TOKENS, ShortTokenizer, Vector, unit
from swrouter_sdk.hub import sha256

_BUSY_SECONDS = 0.5


class OnnxEncoder:
    """A lone caller gets two threads, which take a third off its wait.

    Callers that overlap get one each, which wastes no CPU. The vectors are the same either way.
    """

    def __init__(self, name: str, model: Path, tokenizer: Path) -> None:
        self.name = name
        self.fingerprint = sha256(model)
        self._model = model
        self._tokenize = ShortTokenizer(tokenizer)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._wide = _open(model, threads=min(2, cores or 1))
        self._in_use = threading.Lock()
        self._busy_until = 0.0
        self._outputs = [self._wide.get_outputs()[0].name]
        wanted = {node.name for node in self._wide.get_inputs()}
        self._constants = {
            name: np.full((1, MAX_TOKENS), value, np.int64)
            for name, value in (("attention_mask", 1), ("token_type_ids", 0))
            if name in wanted
        }

    @cached_property
    def _narrow(self) -> onnxruntime.InferenceSession:
        return _open(self._model, threads=1)

    def encode(self, text: str) -> Vector:
        ids = self._tokenize(text)
        inputs = {name: array[:, : len(ids)] for name, array in self._constants.items()}
        inputs["input_ids"] = np.array([ids], np.int64)
        alone = self._in_use.acquire(blocking=False)
        try:
            if not alone:
                self._busy_until = time.monotonic() + _BUSY_SECONDS
            session = self._narrow if time.monotonic() < self._busy_until else self._wide
            return unit(session.run(self._outputs, inputs)[0][0].sum(axis=0))
        finally:
            if alone:
                self._in_use.release()


def _open(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Long enough to bridge two operators. By default an idle thread spins on a core that the app needs.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
