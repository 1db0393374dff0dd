"""`evaluate`: a checkpoint beside its baselines, on rows that it has not seen."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.neighbors import KNeighborsRegressor

from swrouter_sdk import Endpoint, SimilarityWindow
from swrouter_sdk.checkpoint import Checkpoint, CheckpointScorer, Manifest, load_checkpoint
from swrouter_sdk.window import WindowSettings
from swrouter_trainer import metrics
from swrouter_trainer.errors import DataError
from swrouter_trainer.examples import Array, Examples, held_out, window_of
from swrouter_trainer.frozen import train_frozen
from swrouter_trainer.metrics import Estimate
from swrouter_trainer.recipe import Recipe
from swrouter_trainer.records import Source
from swrouter_trainer.report import Report
from swrouter_trainer.rows import Row, read_rows

Rows = Source | Iterable[Row]

_USUAL_NOISE = 2.0
_TIMED_ROWS = 200
_RETRAINED: dict[str, dict[str, Any]] = {
    "ZOOTER": {"loss": "kl"},
    "Without the sample-LLM loss": {"sample_llm_weight": 0},
    "Without the sample-sample loss": {"sample_sample_weight": 0},
}


def evaluate(
    rows: Rows,
    *,
    checkpoint: Source,
    train: Rows | None = None,
    variants: Mapping[str, Rows] | None = None,
    window: SimilarityWindow | None = None,
) -> Report:
    """Compare a checkpoint with single models, other routers and the oracle.

    Args:
        rows: The rows that it was fitted on, of which only the held-out ones are scored. With `train`, test rows.
        checkpoint: A folder or a Hub id.
        train: The rows that it was fitted on, if they are not `rows`.
        variants: Rows built with other windows, by the name to show.
        window: Needed only for imported scores, if the checkpoint's encoder is a local folder.
    """
    loaded = load_checkpoint(checkpoint)
    manifest, names = loaded.manifest, loaded.manifest.names
    notes: list[str] = []
    train_rows, test_rows = _split(_scored(rows, names), train and _scored(train, names), manifest, notes)
    built_with = window_of(test_rows)
    if built_with and (built_with.policy, built_with.threshold) != (manifest.window.policy, manifest.window.threshold):
        raise DataError("These rows were built with another window than the checkpoint's. Pass them as a variant.")
    window = window or SimilarityWindow.from_settings(built_with or loaded.window)
    training, test = Examples.of(train_rows, window, names), Examples.of(test_rows, window, names)
    quality, costs, routing_seconds = _predict(loaded, window, test)
    standing = metrics.standing(training)
    singles = {names[index]: standing + 9 * (np.arange(len(names)) == index) for index in np.argsort(-standing)}

    outcomes = {("router", "SWRouter"): _outcome(quality, test)}
    outcomes |= {("single", name): _outcome(utility, test) for name, utility in singles.items()}
    outcomes["baseline", "Random"] = np.array([_row_means(table) for table in _tables(test)])
    outcomes["baseline", "kNN"] = _outcome(_neighbours(training, test), test)
    for name, settings in _RETRAINED.items():
        kind = "baseline" if name == "ZOOTER" else "ablation"
        outcomes[kind, name] = _outcome(_retrain(training, test, manifest, **settings), test)
    windows = [_window_line("served", quality, test)]
    has_whole = False
    for name, source in (variants or {}).items():
        scored, tested = _scored(source, names), set(test.groups)
        settings_used = window_of(scored)
        sides = [[row for row in scored if (row.group in tested) == side] for side in (False, True)]
        if settings_used is None or not all(sides):
            raise DataError(f"The variant {name!r} must be built from the same logs as the rows, with build --variant.")
        its_training, its_test = _through(settings_used, window, names, *sides)
        whole = settings_used.policy == "full"
        has_whole |= whole
        label = f"{name} (the whole-conversation router)" if whole else name
        windows.append(_window_line(label, _retrain(its_training, its_test, manifest), its_test))
    # Scores hold only for the prompt that was answered. Imported ones answered the whole conversation.
    if built_with is None or not any(selection.dropped for selection in test.selections):
        whole_training, whole_test = _through(WindowSettings(policy="full"), window, names, train_rows, test_rows)
        outcomes["baseline", "Whole-conversation router"] = _outcome(
            _retrain(whole_training, whole_test, manifest), test
        )
    elif not has_whole:
        notes.append("The whole-conversation router needs its own answers. Build them with --variant full.")
    outcomes["oracle", "Oracle"] = _outcome(np.nan_to_num(test.scores), test)

    best = next(iter(singles))
    construction, methods = _compare(outcomes, best, test)
    if missing := int(np.isnan(test.scores).sum()):
        notes.append(f"{missing:,} scores are missing. Where its choice has none, each method takes its next choice.")
    if len(set(test.groups)) < 30:
        notes.append(f"There are only {len(set(test.groups))} test conversations, so even the intervals are rough.")
    choices = metrics.choose(quality, test)
    return Report(
        rows=len(test),
        conversations=len(set(test.groups)),
        best_single=best,
        pays=metrics.is_win(methods[0]["gain"], test),
        construction=construction,
        methods=methods,
        shares={name: float(np.mean(choices == index)) for index, name in enumerate(names)},
        windows=windows,
        seconds={
            "window": _window_seconds(window, test),
            "routing": routing_seconds,
            "generation": _mean(metrics.pick(test.seconds, choices), test),
        },
        cost_curve=metrics.cost_curve(quality, costs, test),
        notes=notes,
    )


def _scored(source: Rows, names: list[str]) -> list[Row]:
    if rows := [row for row in read_rows(source) if any(name in row.scores for name in names)]:
        if absent := [name for name in names if not any(name in row.scores for row in rows)]:
            raise DataError(f"The rows have no score for the checkpoint's model {absent[0]!r}. Build them with it.")
        return rows
    raise DataError(f"The rows score none of the checkpoint's models: {', '.join(names)}.")


def _split(rows: list[Row], train: Any, manifest: Manifest, notes: list[str]) -> tuple[list[Row], list[Row]]:
    settings = manifest.training["settings"]
    training = [row for row in train or rows if not held_out(row, settings["holdout"], settings["seed"])]
    if train:
        seen = {row.opening for row in training}
        test = [row for row in rows if row.opening not in seen]
        if repeated := len(rows) - len(test):
            notes.append(f"{repeated:,} test rows are left out: their conversations open as a training one does.")
    else:
        test = [row for row in rows if held_out(row, settings["holdout"], settings["seed"])]
    if not test or not training:
        raise DataError(
            "Evaluation needs rows that the checkpoint was fitted on and rows that it was not. Add conversations, "
            "fit with a larger --holdout, or pass separate test rows and name the training rows with --train."
        )
    return training, test


def _through(settings: WindowSettings, like: SimilarityWindow, names: list[str], *sides: list[Row]) -> list[Examples]:
    window = SimilarityWindow(**{**dict(settings), "encoder": like.encoder})
    window.embed = like.embed
    return [Examples.of(rows, window, names) for rows in sides]


def _predict(checkpoint: Checkpoint, window: SimilarityWindow, test: Examples) -> tuple[Array, Array, float]:
    """Quality and relative cost from the serving code, and its seconds a turn. The endpoints are never called."""
    unpriced = [Endpoint(name=name, model=name, provider="openai") for name in test.names]
    scorer = CheckpointScorer(checkpoint, unpriced, window)
    started = time.perf_counter()
    scores = [scorer.score(selection) for selection in test.selections]
    seconds = (time.perf_counter() - started) / len(test)
    quality = [list(each.by_name.values()) for each in scores]
    costs = [list(each.costs.values()) if each.costs else [0] * len(test.names) for each in scores]
    return np.array(quality), np.array(costs), seconds


def _window_seconds(window: SimilarityWindow, test: Examples) -> float:
    """With the history cached and the question new, as in a live chat."""
    selections = test.selections[:: max(1, len(test) // _TIMED_ROWS)]
    started = time.perf_counter()
    for selection in selections:
        window.encoder.encode(selection.conversation.questions[-1])
        window.select(selection.conversation.messages)
    return (time.perf_counter() - started) / len(selections)


def _retrain(training: Examples, test: Examples, manifest: Manifest, **changes: Any) -> Array:
    """Predictions of the default recipe, with the checkpoint's settings where it has them."""
    settings = manifest.training["settings"]
    recipe = Recipe.with_defaults(seed=settings["seed"], noise=settings.get("noise", _USUAL_NOISE), **changes)
    head = train_frozen(training, recipe).head
    return np.asarray(expit(list(map(head.logits, test.vectors))))


def _neighbours(training: Examples, test: Examples) -> Array:
    leads = training.scores - np.nanmean(training.scores, axis=1, keepdims=True)
    leads = np.where(np.isnan(leads), metrics.standing(training), leads)
    model = KNeighborsRegressor(round(len(training) ** 0.5)).fit(training.vectors, leads)
    return np.asarray(model.predict(test.vectors))


def _tables(test: Examples) -> list[Array]:
    return [test.scores, test.costs, test.output_tokens]


def _outcome(utility: Array, test: Examples) -> Array:
    """The score, cost and answer length of each row's chosen model."""
    choices = metrics.choose(utility, test)
    return np.array([metrics.pick(table, choices) for table in _tables(test)])


def _row_means(table: Array) -> Array:
    return np.asarray(np.ma.masked_invalid(table).mean(axis=1).filled(np.nan))


def _mean(values: Array, test: Examples) -> float | None:
    known = np.isfinite(values)
    return float(np.average(values[known], weights=metrics.task_weights(test)[known])) if known.any() else None


def _decoupled(chosen: Array, everyone: Array) -> dict[str, Estimate]:
    return {"score": Estimate.of(chosen), "performance": Estimate.of(chosen / np.maximum(everyone, 1e-9))}


def _compare(outcomes: dict[tuple[str, str], Array], best: str, test: Examples) -> tuple[Estimate, list[Any]]:
    scores = np.array([outcome[0] for outcome in outcomes.values()]).T
    draws = dict(zip(outcomes, metrics.bootstrap(scores, test).T, strict=True))
    tasks = sorted(set(test.tasks))
    masks = [test.tasks == task for task in tasks]
    by_task = [metrics.bootstrap(scores[mask], test[mask]) for mask in masks]
    random = list(outcomes).index(("baseline", "Random"))
    everyone = draws["baseline", "Random"]
    methods = [
        {
            "name": name,
            "kind": kind,
            **_decoupled(draws[kind, name], everyone),
            "gain": Estimate.of(draws[kind, name] - draws["single", best]),
            "cost": _mean(outcome[1], test),
            "output_tokens": _mean(outcome[2], test),
            "by_task": {
                task: _decoupled(each[:, column], each[:, random]) for task, each in zip(tasks, by_task, strict=True)
            },
        }
        for column, ((kind, name), outcome) in enumerate(outcomes.items())
    ]
    return Estimate.of(everyone), methods


def _window_line(name: str, quality: Array, test: Examples) -> dict[str, Any]:
    scores, _, lengths = _outcome(quality, test)
    chosen, everyone = metrics.bootstrap(np.c_[scores, _row_means(test.scores)], test).T
    tokens = {"input_tokens": _mean(test.tokens, test), "output_tokens": _mean(lengths, test)}
    return {"name": name, **_decoupled(chosen, everyone), "construction": Estimate.of(everyone), **tokens}
