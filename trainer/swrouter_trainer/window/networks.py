"""Fits the selector's two small networks."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg import block_diag
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from swrouter_sdk.selector.features import link_features, turn_features
from swrouter_sdk.selector.reader import View
from swrouter_sdk.selector.weights import Floats, Network
from swrouter_trainer.window.cases import Case

_RELATED_WEIGHT = 0.1
"""A dispensable turn on the same subject is worth keeping: the prompt then grows by appending, and stays cached."""
_OWN_WEIGHT = 6.0
"""The built-in dialogues are there to fill gaps, so other labelled dialogues count more."""
_LASTING_WEIGHT = 1.5
"""Instructions, facts and pasted material cannot be guessed from the turns after them."""
_ONWARD_WEIGHT = 3.0
"""Splicing makes returns as common as questions that follow on from the last turn. In real chats they are rare."""
_HIDDEN = 32
_EPOCHS = 20
_ALPHA = 0.01


def fit_link(cases: Sequence[Case], views: Iterable[View], seed: int) -> Network:
    """Whether a turn, or the question, continues the subject of the turn before it."""
    features = np.concatenate([link_features(view) for view in views])
    labels = np.array([placed.continues for case in cases for placed in (*case.history[1:], case.question)], float)
    weights = np.array([weight for case in cases for weight in (*[0.25] * (len(case.history) - 1), _prior(case))])
    return _fit(features, labels, weights, [seed])


def fit_turn(cases: Sequence[Case], views: Iterable[View], link: Network, seed: int) -> Network:
    """Two outputs for each turn: whether to keep it, and whether the question needs it."""
    features = np.concatenate([turn_features(view, link) for view in views])
    keep, need, keep_weights, need_weights = [], [], [], []
    for case in cases:
        scale = 1 if case.dialogue.built_in or case.question.turn.needed is None else _OWN_WEIGHT
        # Without these discounts, long histories would drown out short ones.
        share = {
            "needed": 1,
            "related": _RELATED_WEIGHT / max(1, len(case.having("related"))) ** 0.5,
            "unrelated": 1 / max(1, len(case.having("unrelated"))) ** 0.75,
        }
        for placed in case.history:
            unknown = placed.role == "related" and case.question.turn.needed is None
            keep.append(np.nan if placed.role == "either" else placed.role != "unrelated")
            need.append(np.nan if placed.role == "either" or unknown else placed.role == "needed")
            lasting = placed.role == "needed" and placed.turn.kind is not None
            worth = _LASTING_WEIGHT if lasting else _prior(case) if placed is case.history[-1] else 1
            keep_weights.append(scale * share.get(placed.role, 0) * worth)
            need_weights.append(_prior(case))
    heads = [
        _fit(features, np.array(keep, float), np.array(keep_weights), [seed, seed + 1, seed + 2]),
        _fit(features, np.array(need, float), np.array(need_weights), [seed]),
    ]
    inner, inner_bias, outer, outer_bias = zip(*heads, strict=True)
    return Network(np.hstack(inner), np.hstack(inner_bias), block_diag(*outer), np.hstack(outer_bias))


def _prior(case: Case) -> float:
    return _ONWARD_WEIGHT if case.question.continues else 1


def _fit(features: Floats, labels: Floats, weights: Floats, seeds: Sequence[int]) -> Network:
    """One network for each seed, averaged into a single wider one that takes unscaled features."""
    known = ~np.isnan(labels)
    mean, scale = features.mean(axis=0), features.std(axis=0) + 1e-3
    models = [
        MLPClassifier(
            (_HIDDEN,), alpha=_ALPHA, batch_size=512, learning_rate_init=0.003, max_iter=_EPOCHS, random_state=s
        )
        for s in seeds
    ]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The epochs are few on purpose.
        for model in models:
            model.fit((features[known] - mean) / scale, labels[known], sample_weight=weights[known])
    inner = np.hstack([model.coefs_[0] for model in models]) / scale[:, None]
    inner_bias = np.hstack([model.intercepts_[0] for model in models]) - mean @ inner
    outer = np.vstack([model.coefs_[1] for model in models]) / len(models)
    outer_bias = np.mean([model.intercepts_[1] for model in models], axis=0)
    return Network(*(array.astype(np.float32) for array in (inner, inner_bias, outer, outer_bias)))
