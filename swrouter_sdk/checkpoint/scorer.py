"""Scores a window with a checkpoint."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from swrouter_sdk.checkpoint.files import Checkpoint
from swrouter_sdk.checkpoint.head import BY_MODEL, sigmoid, size_features
from swrouter_sdk.encoders import Vector
from swrouter_sdk.endpoint import Endpoint
from swrouter_sdk.errors import CheckpointError, require_extra
from swrouter_sdk.scoring import TYPICAL_ANSWER_TOKENS, Scores
from swrouter_sdk.selection import Selection
from swrouter_sdk.validation import suggest
from swrouter_sdk.window import SimilarityWindow

_LEAD = 1e-6


class CheckpointScorer:
    """Predicts each model's quality and cost. The pool is matched by name, and may be a subset."""

    def __init__(self, checkpoint: Checkpoint, endpoints: Sequence[Endpoint], window: SimilarityWindow) -> None:
        manifest = checkpoint.manifest
        for endpoint in endpoints:
            if endpoint.name not in manifest.names:
                raise CheckpointError(
                    f"The checkpoint does not know the model {endpoint.name!r}. "
                    f"{suggest(endpoint.name, manifest.names)} "
                    "To teach it a new model, run: swrouter-train fit ROWS --add-to CHECKPOINT --out DIR"
                )
        self.vector = vectorizer(checkpoint, window)
        self._endpoints = endpoints
        self._names = [endpoint.name for endpoint in endpoints]
        rows = [manifest.names.index(name) for name in self._names]
        self._trained = [manifest.models[row] for row in rows]
        self._head = checkpoint.head._replace(**{key: getattr(checkpoint.head, key)[rows] for key in BY_MODEL})
        self._preferred = manifest.preferred and max(
            self._trained, key=lambda model: (model.name == manifest.preferred, model.score, model.name)
        )
        typical = [
            _first(endpoint.cost(manifest.input_tokens, model.output_tokens or TYPICAL_ANSWER_TOKENS), model.cost)
            for endpoint, model in zip(endpoints, self._trained, strict=True)
        ]
        self._dearest = None if None in typical else max(cost or 0 for cost in typical) or 1

    def score(self, selection: Selection) -> Scores:
        vector = self.vector(selection)
        quality = dict(zip(self._names, map(sigmoid, self._head.logits(vector).tolist()), strict=True))
        basis = "predicted quality"
        if self._preferred:
            # The others keep their predictions, so that a cost_weight still finds where a cheap model will do.
            quality[self._preferred.name] = max(quality.values()) + _LEAD
            basis = "predicted quality (in validation, routing did not beat one model)"
        return Scores(quality, basis, True, _Lazy(lambda: self._costs(vector, selection)) if self._dearest else None)

    def _costs(self, vector: Vector, selection: Selection) -> dict[str, float]:
        """The pool's prices are today's, so they win over the costs seen in training."""
        features = size_features(vector, selection.tokens)
        seen, lengths = np.exp(self._head.log_cost @ features), np.exp(self._head.log_length @ features)
        costs = {}
        for endpoint, model, cost, length in zip(self._endpoints, self._trained, seen, lengths, strict=True):
            priced = endpoint.cost(selection.tokens, length if model.output_tokens else TYPICAL_ANSWER_TOKENS)
            costs[model.name] = float(_first(priced, model.cost and cost) or 0) / (self._dearest or 1)
        return costs


def vectorizer(checkpoint: Checkpoint, window: SimilarityWindow) -> Callable[[Selection], Vector]:
    """What gives the head its input: the window's own vector, or a pass of the fine-tuned encoder."""
    if window.encoder.fingerprint != checkpoint.manifest.encoder_fingerprint:
        raise CheckpointError(
            f"The checkpoint was trained with another encoder than this window's {window.encoder.name!r}. Give the "
            "window the encoder that was used in training, or fit the checkpoint again with this one."
        )
    if checkpoint.encoder is None:
        return window.vector
    require_extra("local", "torch", "transformers")
    from swrouter_sdk.checkpoint.finetuned import PromptEncoder

    return PromptEncoder(str(checkpoint.encoder), checkpoint.manifest.prompt_tokens).for_inference().vector


def _first(value: float | None, otherwise: float | None) -> float | None:
    return otherwise if value is None else value


class _Lazy(Mapping[str, float]):
    """Quality-first traffic never reads the costs, and counting a long prompt's tokens is not free."""

    def __init__(self, compute: Callable[[], dict[str, float]]) -> None:
        self._compute = compute

    @cached_property
    def _values(self) -> dict[str, float]:
        return self._compute()

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
