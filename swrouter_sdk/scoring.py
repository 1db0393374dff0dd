"""How well each model suits a window. This module scores by description; `checkpoint` by predicted quality."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from swrouter_sdk.encoders import unit
from swrouter_sdk.endpoint import Endpoint
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.selection import Selection
from swrouter_sdk.window import SimilarityWindow

TYPICAL_ANSWER_TOKENS = 300
_UNDESCRIBED_SCORE = 0.15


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
        self._vectors = np.array([unit(np.sum(window.embed.map(texts[name]), axis=0)) for name in self._described])

    def score(self, selection: Selection) -> Scores:
        if not self._described:
            return unscored(self._names, "no descriptions to compare")
        # A model with no description is the generalist: it gets what resembles no specialist.
        scores = dict.fromkeys(self._names, _UNDESCRIBED_SCORE)
        scores.update(zip(self._described, (self._vectors @ self._window.vector(selection)).tolist(), strict=True))
        return Scores(scores, "description match")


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
