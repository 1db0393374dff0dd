"""A fit's settings, and what both recipes share."""

import warnings
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from swrouter_sdk.checkpoint import Head
from swrouter_sdk.validation import Settings
from swrouter_trainer.examples import Array

_PUBLISHED: dict[str, Any] = {
    "encoder": "microsoft/mdeberta-v3-base",
    "prompt_tokens": 512,
    "steps": 1000,
    "batch_size": 16,
    "learning_rate": 5e-5,
    "clusters": 5,
    "holdout": 0.3,
}


class Recipe(Settings):
    """docs/training.md describes each setting."""

    recipe: Literal["default", "paper"] = "default"
    loss: Literal["contrastive", "kl"] = "contrastive"
    sample_llm_weight: NonNegativeFloat = 1
    sample_sample_weight: NonNegativeFloat = 1
    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = 0
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    steps: PositiveInt | None = None
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 3e-3
    clusters: PositiveInt = 16
    noise: NonNegativeFloat | None = None
    encoder: str | None = None
    prompt_tokens: PositiveInt | None = None

    @classmethod
    def with_defaults(cls, **settings: Any) -> Self:
        """Settings left out, or None, take the chosen recipe's and loss's defaults."""
        given = {key: value for key, value in settings.items() if value is not None}
        defaults = dict(_PUBLISHED) if given.get("recipe") == "paper" else {}
        if given.get("loss") == "kl":
            defaults["sample_sample_weight"] = 0
        return cls(**defaults | given)

    @model_validator(mode="after")
    def _settings_suit_the_recipe(self) -> Self:
        if self.recipe == "default" and (self.encoder or self.prompt_tokens):
            raise ValueError(
                "encoder and prompt_tokens apply to recipe 'paper'. The default uses the window's encoder."
            )
        if self.recipe == "paper" and self.noise is not None:
            raise ValueError("noise applies to the default recipe. Remove it.")
        if (self.recipe == "paper" or self.loss == "kl") and not (self.sample_llm_weight or self.sample_sample_weight):
            raise ValueError("both losses are off, so nothing would be learned. Give one a weight.")
        return self


class Trained(NamedTuple):
    head: Head
    recipe: Recipe
    """With the settings that validation chose."""
    validated: Array
    """A mask of the rows that were predicted by weights that had not seen them."""
    quality: Array
    """Those predictions."""
    costs: Array
    processes: int = 1


def cluster(vectors: Array, recipe: Recipe) -> Array:
    """Each prompt's group, for the sample-sample loss."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Repeated prompts are fine.
        means = KMeans(min(recipe.clusters, len(vectors)), n_init=1, random_state=recipe.seed)
        return np.asarray(means.fit_predict(vectors), np.int64)
