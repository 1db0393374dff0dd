"""`add_models`: teach a checkpoint new models, leaving its scores for the others as they are."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from swrouter_sdk import SimilarityWindow
from swrouter_sdk.checkpoint import Checkpoint, Head, load_checkpoint, save_checkpoint
from swrouter_sdk.checkpoint.head import BY_MODEL
from swrouter_sdk.checkpoint.scorer import vectorizer
from swrouter_trainer.card import write_card
from swrouter_trainer.errors import DataError
from swrouter_trainer.examples import Array, Examples, held_out, window_of
from swrouter_trainer.fitting import describe_models
from swrouter_trainer.records import Source
from swrouter_trainer.regression import fit_sizes, logistic
from swrouter_trainer.rows import Row, read_rows

_FEWEST_ROWS = 20
_PENALTIES = (100, 10, 1, 0.3, 0.1)


def add_models(
    rows: Source | Iterable[Row], *, checkpoint: Source, out: Source, window: SimilarityWindow | None = None
) -> Checkpoint:
    """Add every model that the rows score and the checkpoint does not know. A few hundred rows are enough."""
    old = load_checkpoint(checkpoint)
    manifest, settings = old.manifest, old.manifest.training["settings"]
    kept = [row for row in read_rows(rows) if not held_out(row, settings["holdout"], settings["seed"])]
    names = sorted({name for row in kept for name in row.scores}.difference(manifest.names))
    if not names:
        raise DataError("The rows score no model that the checkpoint lacks. To retrain its models, fit a new one.")
    kept = [row for row in kept if any(name in row.scores for name in names)]
    for name in names:
        if (count := sum(name in row.scores for row in kept)) < _FEWEST_ROWS:
            raise DataError(
                f"Only {count} training rows score {name!r}. It takes {_FEWEST_ROWS}; a few hundred is best."
            )
    window = window or SimilarityWindow.from_settings(window_of(kept) or old.window)
    vector = vectorizer(old, window)
    examples = Examples.of(kept, window, names)
    examples = replace(examples, vectors=np.array(list(map(vector, examples.selections))))

    fitted = [_fit_model(old.head, examples, scores, settings["seed"]) for scores in examples.scores.T]
    models, bias = map(np.array, zip(*fitted, strict=True))
    scale = np.linalg.norm(models, axis=1) + 1e-12
    added = dict(zip(BY_MODEL, (models / scale[:, None], scale, bias, *fit_sizes(examples)), strict=True))
    head = old.head._replace(**{key: np.concatenate([getattr(old.head, key), new]) for key, new in added.items()})

    preferred, everyone = manifest.preferred, [*manifest.names, *names]
    if preferred:
        # Predictions put all models on the same rows, whichever of them these rows score.
        means = dict(zip(everyone, np.mean([expit(head.logits(each)) for each in examples.vectors], 0), strict=True))
        preferred = max([preferred, *names], key=means.__getitem__)
    update = {
        "models": (*manifest.models, *describe_models(examples)),
        "preferred": preferred,
        "window": old.window,
        "training": {**manifest.training, "added": [*manifest.training.get("added", ()), *names]},
    }
    return write_card(save_checkpoint(Path(out), manifest.model_copy(update=update), head, encoder=old.encoder))


def _fit_model(head: Head, examples: Examples, scores: Array, seed: int) -> tuple[Array, float]:
    """A new model starts from the others' mean vector, since what is hard for them is likely hard for it."""
    vectors = np.array(list(map(head.project, examples.vectors)))
    typical = (head.models * head.scale[:, None]).mean(axis=0)
    features = np.c_[vectors, vectors @ typical, np.ones(len(vectors))]
    weights = examples.weights

    def fitted(penalty: float, rows: Array) -> Array:
        penalties = np.r_[np.full(len(typical), penalty), 0.1, 0.01]
        return logistic(features[rows], scores[rows], weights[rows], penalties)

    def error(penalty: float) -> float:
        folds = examples.folds(5, seed)
        return sum(np.nansum((expit(features[fold] @ fitted(penalty, ~fold)) - scores[fold]) ** 2) for fold in folds)

    best = fitted(min(_PENALTIES, key=error), np.ones(len(scores), bool))
    return best[:-2] + best[-2] * typical, best[-1]
