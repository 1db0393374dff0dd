"""Scores of routing choices: means by task, with intervals that resample whole conversations."""

from typing import Any, NamedTuple

import numpy as np

from swrouter_trainer.examples import Array, Examples

_RESAMPLES = 1000
_FEWEST_CONVERSATIONS = 10
COST_WEIGHTS = (0, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.8, 1, 2, 5, 20, 100)


class Estimate(NamedTuple):
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, draws: Array) -> "Estimate":
        """From one column of `bootstrap`, or from arithmetic on several, which keeps them paired."""
        return cls(float(draws[0]), *np.quantile(draws[1:], [0.025, 0.975]).tolist())


def choose(utility: Array, examples: Examples) -> Array:
    """Each row's best model among those with a score there, as when a router falls back."""
    return np.asarray(np.where(np.isnan(examples.scores), -np.inf, utility).argmax(axis=1))


def pick(table: Array, choices: Array) -> Array:
    return np.asarray(table[np.arange(len(table)), choices])


def task_weights(examples: Examples) -> Array:
    """Weights that sum to 1, and give each task an equal share."""
    _, task, sizes = np.unique(examples.tasks, return_inverse=True, return_counts=True)
    return np.asarray(1 / (sizes[task] * len(sizes)))


def standing(examples: Examples) -> Array:
    """How far each model is above its rows' means. Unlike a plain mean, it is fair when scores are missing."""
    leads = examples.scores - np.nanmean(examples.scores, axis=1, keepdims=True)
    weights = task_weights(examples) @ np.isfinite(leads)
    return np.where(weights > 0, task_weights(examples) @ np.nan_to_num(leads) / np.maximum(weights, 1e-12), -1)


def bootstrap(values: Array, examples: Examples) -> Array:
    """The means over tasks of each column of `values`: first for the rows as they are, then for each resample."""
    groups, group = np.unique(examples.groups, return_inverse=True)
    task = np.unique(examples.tasks, return_inverse=True)[1]
    random = np.random.default_rng(0)
    means = []
    for draw in range(_RESAMPLES + 1):
        drawn = random.integers(len(groups), size=len(groups)) if draw else np.arange(len(groups))
        counts = np.bincount(drawn, minlength=len(groups))[group]
        sizes = np.bincount(task, counts)
        means.append(counts / (np.maximum(sizes, 1)[task] * np.count_nonzero(sizes)) @ values)
    return np.array(means)


def is_win(gain: Estimate, examples: Examples) -> bool:
    """Resampling a handful of conversations says nothing, however narrow its interval."""
    return gain.low > 0 and len(set(examples.groups)) >= _FEWEST_CONVERSATIONS


def cost_curve(quality: Array, relative_costs: Array, examples: Examples) -> list[dict[str, Any]]:
    """The score and the dollars a call at each `cost_weight`, given the router's predictions."""
    priced = (np.isfinite(examples.costs) == np.isfinite(examples.scores)).all(axis=1)
    if not priced.any() or not np.nansum(examples.costs):
        return []
    examples, points = examples[priced], []
    for cost_weight in COST_WEIGHTS:
        choices = choose((quality - cost_weight * relative_costs)[priced], examples)
        score, cost = (task_weights(examples) @ pick(table, choices) for table in (examples.scores, examples.costs))
        points.append({"cost_weight": cost_weight, "score": float(score), "cost": float(cost)})
    return points
