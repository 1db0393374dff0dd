"""`fit`: from scored rows to a checkpoint."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from swrouter_sdk import SimilarityWindow
from swrouter_sdk.checkpoint import Checkpoint, Manifest, TrainedModel, load_checkpoint, save_checkpoint
from swrouter_sdk.window import WindowSettings
from swrouter_trainer import metrics
from swrouter_trainer.card import write_card
from swrouter_trainer.errors import DataError
from swrouter_trainer.examples import Array, Examples, held_out, window_of
from swrouter_trainer.frozen import train_frozen
from swrouter_trainer.recipe import Recipe, Trained
from swrouter_trainer.records import Source
from swrouter_trainer.rows import Row, read_rows


def fit(
    rows: Source | Iterable[Row], *, out: Source, window: SimilarityWindow | None = None, **settings: Any
) -> Checkpoint:
    """Train a router, and save it with its model card.

    Args:
        rows: Scored rows, or anything that `read_rows` takes.
        out: The checkpoint's folder.
        window: For imported scores, the window that will be served. Built rows name their own.
        settings: `recipe`, `loss`, `seed`, `holdout` and the others in docs/training.md.
    """
    recipe, folder = Recipe.with_defaults(**settings), Path(out)
    scored = [row for row in read_rows(rows) if row.scores]
    names = sorted({name for row in scored for name in row.scores})
    recorded = window_of(scored)
    if window and recorded and window.settings != recorded:
        raise DataError("The rows were built with another window. Leave the window out, or build them with this one.")
    window = window or SimilarityWindow.from_settings(recorded or WindowSettings())
    kept = [row for row in scored if not held_out(row, recipe.holdout, recipe.seed)]
    _check_learnable(kept, names)
    examples = Examples.of(kept, window, names)
    if recipe.recipe == "default":
        return _save(folder, train_frozen(examples, recipe), examples, window)

    from swrouter_trainer.paper import start_accelerator, train_paper

    accelerator, scratch = start_accelerator(), folder / ".training"
    if trained := train_paper(examples, recipe, accelerator, scratch):
        _save(folder, trained, examples, window, scratch / "encoder")
        shutil.rmtree(scratch)
    accelerator.wait_for_everyone()
    return load_checkpoint(folder)


def describe_models(examples: Examples) -> tuple[TrainedModel, ...]:
    weights = metrics.task_weights(examples)

    def mean(column: Array, weights: Array) -> float | None:
        known = np.isfinite(column)
        return float(f"{np.average(column[known], weights=weights[known]):.6g}") if known.any() else None

    return tuple(
        TrainedModel(
            name=name,
            score=mean(examples.scores[:, index], weights) or 0,
            cost=mean(examples.costs[:, index], weights),
            output_tokens=mean(examples.output_tokens[:, index], weights),
        )
        for index, name in enumerate(examples.names)
    )


def _check_learnable(rows: list[Row], names: list[str]) -> None:
    if len(names) < 2:
        raise DataError(f"The rows score only {names[0]!r}, and routing needs 2 models or more. Add one to the pool.")
    for name in names:
        if not any(name in row.scores for row in rows):
            raise DataError(f"No training row has a score for {name!r}. Add conversations, or lower the holdout.")
    if all(len(set(row.scores.values())) == 1 for row in rows):
        raise DataError(
            "No row gives two models different scores, so there is nothing to learn. Use harder conversations or "
            "a stricter judge, or send everything to the cheapest model."
        )


def _save(
    folder: Path, trained: Trained, examples: Examples, window: SimilarityWindow, encoder: Path | None = None
) -> Checkpoint:
    models, standing = describe_models(examples), metrics.standing(examples)
    unseen, quality, best = examples[trained.validated], trained.quality.copy(), int(standing.argmax())
    values = [metrics.pick(unseen.scores, metrics.choose(utility, unseen)) for utility in (quality, standing)]
    routed, single = metrics.bootstrap(np.array(values).T, unseen).T
    gain = metrics.Estimate.of(routed - single)
    pays = metrics.is_win(gain, unseen)
    if not pays:
        quality[:, best] = quality.max(axis=1) + 1e-6
    typical = np.array([model.cost or 0 for model in models])
    validation = {
        "rows": len(unseen),
        "score": round(float(routed[0]), 4),
        "best_single": examples.names[best],
        "best_single_score": round(float(single[0]), 4),
        "gain": [round(value, 4) for value in gain],
        "cost_curve": metrics.cost_curve(quality, trained.costs * (typical > 0) / (typical.max() or 1), unseen),
    }
    settings = trained.recipe.model_dump(exclude_none=True)
    if Path(settings.get("encoder", "")).is_dir():
        settings.pop("encoder", None)
    manifest = Manifest(
        recipe=trained.recipe.recipe,
        models=models,
        preferred=None if pays else examples.names[best],
        input_tokens=round(float(metrics.task_weights(examples) @ examples.tokens), 1),
        window=window.settings,
        encoder_fingerprint=window.encoder.fingerprint,
        prompt_tokens=trained.recipe.prompt_tokens or 512,
        training={
            "rows": len(examples),
            "processes": trained.processes,
            "settings": settings,
            "validation": validation,
        },
    )
    return write_card(save_checkpoint(folder, manifest, trained.head, encoder=encoder))
