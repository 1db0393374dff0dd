"""How well each model suits a window. This module scores by description; `checkpoint` by predicted quality."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, Protocol

import numpy as np

from swrouter_sdk.encoders import Vector, unit
from swrouter_sdk.endpoint import Endpoint
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.selection import Selection
from swrouter_sdk.window import SimilarityWindow

TYPICAL_ANSWER_TOKENS = 300
_UNDESCRIBED_SCORE = 0.15
_LARGEST_HANDICAP = 0.07


class Scores(NamedTuple):
    by_name: Mapping[str, float]
    basis: str
    """What the scores are, for `Decision.reason`: "predicted quality", say."""
    calibrated: bool = False
    """Whether they are predicted quality from 0 to 1, which can be traded against cost."""
    costs: Mapping[str, float] | None = None
    """Predicted cost, where 1 is a typical call to the dearest model. None: use the pool's prices."""


class Scorer(Protocol):
    def score(self, selection: Selection) -> Scores:
        """A score for every model in the pool."""


class DescriptionScorer:
    """Scores a model by the cosine between the window and the mean of its description and examples."""

    def __init__(self, endpoints: Sequence[Endpoint], window: SimilarityWindow) -> None:
        self._window = window
        self._names = [endpoint.name for endpoint in endpoints]
        texts = {e.name: [text for text in (e.description, *e.examples) if text.strip()] for e in endpoints}
        self._described = [name for name in self._names if texts[name]] if len(endpoints) > 1 else []
        vectors = [np.array(window.embed.map(texts[name])) for name in self._described]
        self._vectors = np.array([unit(rows.sum(axis=0)) for rows in vectors])
        self._handicaps = _handicaps(vectors)

    def score(self, selection: Selection) -> Scores:
        if not self._described:
            return unscored(self._names, "no descriptions to compare")
        # A model with no description is the generalist: it gets what resembles no specialist.
        scores = dict.fromkeys(self._names, _UNDESCRIBED_SCORE)
        matches = self._vectors @ self._window.vector(selection) - self._handicaps
        scores.update(zip(self._described, matches.tolist(), strict=True))
        return Scores(scores, "description match")


def _handicaps(vectors: Sequence[Vector]) -> Vector:
    """Texts that are much alike describe a narrow speciality, which a question has to match more closely."""
    alike = {i: ((v @ v.T).sum() - len(v)) / (len(v) ** 2 - len(v)) for i, v in enumerate(vectors) if len(v) > 1}
    handicaps = np.zeros(len(vectors), np.float32)
    for index, likeness in alike.items():
        handicaps[index] = (likeness - fmean(alike.values())) / 2
    return handicaps.clip(-_LARGEST_HANDICAP, _LARGEST_HANDICAP)


def unscored(names: Sequence[str], why: str) -> Scores:
    """Equal scores, which leave the choice to the pool's order."""
    return Scores(dict.fromkeys(names, 0.0), why)


def relative_prices(endpoints: Sequence[Endpoint], selection: Selection) -> dict[str, float]:
    """What this request would cost on each model, where 1 is the dearest."""
    costs = {}
    for endpoint in endpoints:
        if (cost := endpoint.cost(selection.tokens, TYPICAL_ANSWER_TOKENS)) is None:
            raise ConfigError(
                f"cost_weight needs prices. Set input_price and output_price on endpoint {endpoint.name!r} (0 if free)."
            )
        costs[endpoint.name] = cost
    dearest = max(costs.values()) or 1
    return {name: cost / dearest for name, cost in costs.items()}
