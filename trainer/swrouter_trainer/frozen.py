"""The default recipe: the contrastive router on the window's frozen vectors, calibrated to predict quality."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import nn
from torch.nn.functional import normalize

from swrouter_sdk.checkpoint import Head
from swrouter_trainer import losses
from swrouter_trainer.examples import Array, Examples
from swrouter_trainer.progress import track
from swrouter_trainer.recipe import Recipe, Trained, cluster
from swrouter_trainer.regression import fit_sizes, logistic, size_table

_FOLDS = 5
_NOISES = (1.0, 2.0, 3.5)
"""Noise on the inputs, in their standard deviations. Scores are noisy, and this is what stops memorising them."""
_HIDDEN, _ROUTING = 128, 32
_SCALE = 3.0
_GAP_LOSS_WEIGHT = 0.3
_WEIGHT_DECAY = 10
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 30, 200, 2000


class _Network(nn.Module):
    def __init__(self, examples: Examples) -> None:
        super().__init__()
        self.mean = examples.vectors.mean(axis=0)
        self.spread = float((examples.vectors - self.mean).std()) + 1e-6
        self.hidden = nn.Linear(examples.vectors.shape[1], _HIDDEN)
        self.projection = nn.Linear(_HIDDEN, _ROUTING)
        # The models start alike, so that only the scores set them apart.
        self.models = nn.Parameter(0.2 * torch.randn(_ROUTING) + 0.01 * torch.randn(len(examples.names), _ROUTING))
        means = (np.nansum(examples.scores, axis=0) + 0.5) / (np.isfinite(examples.scores).sum(axis=0) + 1)
        self.bias = nn.Parameter(torch.tensor(means).float().logit())

    def inputs(self, examples: Examples) -> torch.Tensor:
        return torch.tensor((examples.vectors - self.mean) / self.spread)

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        vectors = normalize(self.projection(self.hidden(inputs).relu()), dim=-1)
        return vectors, _SCALE * vectors @ normalize(self.models, dim=-1).T + self.bias

    def logits(self, examples: Examples) -> Array:
        return np.asarray(self(self.inputs(examples))[1].detach())


class _Calibration(NamedTuple):
    """Shrinks what the network says about a prompt to what held on unseen ones. With no signal, only means stay."""

    mixing: Array
    bias: Array
    quality: Array
    error: float


def train_frozen(examples: Examples, recipe: Recipe) -> Trained:
    folds = examples.folds(_FOLDS, recipe.seed)
    steps = recipe.steps or int(np.clip(_EPOCHS * len(examples) / recipe.batch_size, _FEWEST_STEPS, _MOST_STEPS))
    noises = _NOISES if recipe.noise is None else [recipe.noise]
    recipes = [recipe.model_copy(update={"noise": noise, "steps": steps}) for noise in noises]
    clusters = cluster(examples.vectors, recipe)
    shifts = np.zeros((len(recipes), *examples.scores.shape))
    with _one_thread():
        for index, fold in track([(index, fold) for index in range(len(recipes)) for fold in folds], "validating"):
            logits = _train(examples[~fold], clusters[~fold], recipes[index]).logits(examples)
            shifts[index, fold] = logits[fold] - logits[~fold].mean(axis=0)
        calibrations = [_calibrate(each, examples) for each in shifts]
        calibration, recipe = min(zip(calibrations, recipes, strict=True), key=lambda pair: pair[0].error)
        head = _export(_train(examples, clusters, recipe), calibration, examples)
    costs = np.exp(size_table(examples) @ head.log_cost.T)
    return Trained(head, recipe, np.ones(len(examples), bool), calibration.quality, costs)


def _train(examples: Examples, clusters: Array, recipe: Recipe) -> _Network:
    torch.manual_seed(recipe.seed)
    network = _Network(examples)
    inputs, groups = network.inputs(examples), torch.tensor(clusters)
    scores, weights = torch.tensor(examples.scores).float(), torch.tensor(examples.weights)
    matrices = [network.hidden.weight, network.projection.weight]
    rest = [network.hidden.bias, network.projection.bias, network.models, network.bias]
    parameters = [{"params": matrices, "weight_decay": _WEIGHT_DECAY}, {"params": rest, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(parameters, lr=recipe.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, recipe.steps or 0)
    for _ in range(recipe.steps or 0):
        batch = torch.multinomial(weights, min(recipe.batch_size, 2 * len(examples)), replacement=True)
        vectors, logits = network(inputs[batch] + (recipe.noise or 0) * torch.randn(len(batch), inputs.shape[1]))
        if recipe.loss == "kl":
            loss = recipe.sample_llm_weight * losses.kl(logits, scores[batch])
        else:
            loss = recipe.sample_llm_weight * _GAP_LOSS_WEIGHT * losses.sample_llm_by_gap(logits, scores[batch])
            loss += losses.quality(logits, scores[batch])
        if recipe.sample_sample_weight:
            loss += recipe.sample_sample_weight * losses.sample_sample(vectors, groups[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network


def _calibrate(shifts: Array, examples: Examples) -> _Calibration:
    count = len(examples.names)
    level = np.broadcast_to(shifts.mean(axis=1, keepdims=True), shifts.shape)
    features = np.c_[(shifts - level).ravel(), level.ravel(), np.tile(np.eye(count), (len(examples), 1))]
    weights = np.repeat(examples.weights, count)
    fitted = logistic(features, examples.scores.ravel(), weights, np.full(count + 2, 0.01), slopes=2)
    quality = expit(features @ fitted).reshape(shifts.shape)
    # The chosen model's score is too noisy to choose settings by. The error in the models' differences is not.
    errors = quality - examples.scores
    errors -= np.nanmean(errors, axis=1, keepdims=True)
    mixing = fitted[0] * np.eye(count) + (fitted[1] - fitted[0]) / count
    return _Calibration(mixing, fitted[2:], quality, float(np.nansum(weights * errors.ravel() ** 2)))


def _export(network: _Network, calibration: _Calibration, examples: Examples) -> Head:
    """Fold the input scaling and the calibration into the weights, so that serving pays for neither."""
    weights = {name: np.asarray(value) for name, value in network.state_dict().items()}
    hidden = weights["hidden.weight"].T / network.spread
    models = calibration.mixing @ (_SCALE * np.asarray(normalize(network.models.detach(), dim=-1)))
    scale = np.linalg.norm(models, axis=1)
    bias = calibration.bias + calibration.mixing @ (weights["bias"] - network.logits(examples).mean(axis=0))
    layers = hidden, weights["hidden.bias"] - network.mean @ hidden, weights["projection.weight"].T
    return Head(*layers, weights["projection.bias"], models / scale[:, None], scale, bias, *fit_sizes(examples))


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """More threads only slow matrices this small, and would make the result depend on their number."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
