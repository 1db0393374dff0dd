"""The small regressions around a trained router: calibration, cost and answer length."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import RidgeCV

from swrouter_sdk.checkpoint.head import size_features
from swrouter_trainer.examples import Array, Examples

_FEWEST_ROWS = 10
_SIZE_EMPHASIS = 10
_LEAST_SLOPE = 1e-3


def logistic(features: Array, scores: Array, weights: Array, penalties: Array, *, slopes: int = 0) -> Array:
    """Coefficients that turn features into the logit of a score. The first `slopes` of them stay positive."""
    scored = ~np.isnan(scores)
    features, scores, weights = features[scored].astype(float), scores[scored], weights[scored]

    def loss(coefficients: Array) -> tuple[float, Array]:
        logits = features @ coefficients
        value = weights @ (np.logaddexp(0, logits) - scores * logits) + penalties @ coefficients**2 / 2
        return value, features.T @ (weights * (expit(logits) - scores)) + penalties * coefficients

    bounds = [(_LEAST_SLOPE if index < slopes else None, None) for index in range(len(penalties))]
    return np.asarray(minimize(loss, np.zeros(len(penalties)), jac=True, bounds=bounds, method="L-BFGS-B").x)


def size_table(examples: Examples) -> Array:
    return np.array(list(map(size_features, examples.vectors, examples.tokens)))


def fit_sizes(examples: Examples) -> tuple[Array, Array]:
    """A head's `log_cost` and `log_length`."""
    features = size_table(examples)
    log_cost, log_length = (
        np.array([_log_linear(features, column) for column in table.T])
        for table in (examples.costs, examples.output_tokens)
    )
    return log_cost, log_length


def _log_linear(features: Array, amounts: Array) -> Array:
    coefficients = np.zeros(features.shape[1])
    known = ~np.isnan(amounts)
    features, amounts = features[known].astype(float), amounts[known]
    if not amounts.any():
        return coefficients
    if len(amounts) >= _FEWEST_ROWS:
        # The prompt's size is one feature among hundreds, and should not be shrunk as they are.
        emphasis = np.r_[np.ones(features.shape[1] - 2), _SIZE_EMPHASIS]
        logs = np.log(np.maximum(amounts, amounts.mean() / 100))
        coefficients[:-1] = RidgeCV(np.logspace(-1, 3, 5)).fit(features[:, :-1] * emphasis, logs).coef_ * emphasis
    # A mean of logs falls short of the log of the mean, and it is the mean that gets paid.
    coefficients[-1] = np.log(amounts.mean() / np.exp(features @ coefficients).mean())
    return coefficients
