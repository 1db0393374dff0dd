"""Loss and confusion of a window."""

from collections.abc import Collection, Iterable
from statistics import fmean
from typing import NamedTuple


class Outcome(NamedTuple):
    kept: Collection[int]
    needed: Collection[int]
    unrelated: Collection[int]


class Errors(NamedTuple):
    loss: float | None
    """The percentage of cases with a needed turn in which any needed turn was dropped."""
    confusion: float | None
    """The mean percentage of a case's unrelated turns that was kept."""

    def __str__(self) -> str:
        return " / ".join("-" if value is None else f"{value:.1f}" for value in self)


def errors(outcomes: Iterable[Outcome]) -> Errors:
    rows = []
    for kept, needed, unrelated in outcomes:
        loss = 100 * any(turn not in kept for turn in needed) if needed else None
        rows.append(Errors(loss, 100 * fmean(turn in kept for turn in unrelated) if unrelated else None))
    return average(rows)


def average(rows: Iterable[Errors]) -> Errors:
    """Each measure's mean over the rows that have it."""
    rows = list(rows)
    columns = [[row[index] for row in rows] for index in range(2)]
    known = [[value for value in column if value is not None] for column in columns]
    return Errors(*(fmean(values) if values else None for values in known))
