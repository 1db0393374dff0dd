"""Rows as arrays, through the serving window, and their splits."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from swrouter_sdk import Selection, SimilarityWindow
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.window import WindowSettings
from swrouter_trainer.errors import DataError
from swrouter_trainer.progress import track
from swrouter_trainer.records import digest
from swrouter_trainer.rows import Row

Array = NDArray[Any]

_SMALL_TASK = 30


@dataclass(frozen=True)
class Examples:
    """N rows and T models. NaN marks a missing value."""

    names: list[str]
    selections: Array
    vectors: Array
    tokens: Array
    scores: Array
    soft_scores: Array
    costs: Array
    output_tokens: Array
    seconds: Array
    groups: Array
    tasks: Array

    @classmethod
    def of(cls, rows: Sequence[Row], window: SimilarityWindow, names: list[str]) -> Self:
        def prepare(row: Row) -> tuple[Selection, Array]:
            selection = window.select(row.messages)
            if selection.degraded:
                raise ConfigError(f"The window cannot run: {selection.degraded}.")
            return selection, window.vector(selection)

        def table(field: str) -> Array:
            return np.array([[getattr(row, field).get(name, np.nan) for name in names] for row in rows])

        # The encoder takes one text a call on one thread, and lets go of the interpreter while it runs.
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            selections, vectors = zip(*track(threads.map(prepare, rows), "embedding", len(rows)), strict=True)
        return cls(
            names,
            np.array(selections, object),
            np.array(vectors),
            np.array([selection.tokens for selection in selections]),
            groups=np.array([row.group for row in rows], object),
            tasks=np.array([row.task or "(no task)" for row in rows], object),
            **{field: table(field) for field in ("scores", "soft_scores", "costs", "output_tokens", "seconds")},
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Array) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[index] for field in fields(self)[1:]})

    @property
    def weights(self) -> Array:
        """For training, with mean 1: halfway to equal tasks, so rare ones neither drown nor take over."""
        _, task, sizes = np.unique(self.tasks, return_inverse=True, return_counts=True)
        weights = np.maximum(sizes[task], _SMALL_TASK) ** -0.5
        return np.asarray(weights / weights.mean())

    def folds(self, count: int, seed: int) -> list[Array]:
        """Masks that split the rows by conversation."""
        order = sorted(set(self.groups), key=lambda group: digest("fold", seed, group))
        if len(order) < 2:
            raise DataError(
                "Training needs rows from at least 2 conversations, to validate on one that it has not seen. "
                "Add conversations, or if these are several, give each its own conversation_id."
            )
        fold = {group: index % count for index, group in enumerate(order)}
        assigned = np.array([fold[group] for group in self.groups])
        return [assigned == index for index in range(min(count, len(order)))]


def held_out(row: Row, share: float, seed: int) -> bool:
    """Decided by the row's conversation alone, so it is the same in every variant and as the logs grow."""
    return int(digest("holdout", seed, row.group)[:8], 16) < share * 16**8


def window_of(rows: Sequence[Row]) -> WindowSettings | None:
    """The window that the rows' answers were made with, if they say."""
    windows = {row.window for row in rows if row.window}
    if len(windows) > 1:
        raise DataError("The rows were built with different windows. Use the rows of one window at a time.")
    return next(iter(windows), None)
