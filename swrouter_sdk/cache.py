"""A bounded cache keyed by content."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class ContentCache(Generic[T]):
    """Remembers a pure function of texts, for the `capacity` most recently used inputs at most.

    Unlike `functools.lru_cache` it holds a 64-bit hash, never the text, so its memory does not depend on
    what users paste. Entries age in two generations, so a hit is one dict look-up with no lock. Two
    threads may compute the same value at once, which is harmless.
    """

    def __init__(self, compute: Callable[..., T], capacity: int = 50_000) -> None:
        self._compute = compute
        self._generation = capacity // 2
        self._young: dict[int, T] = {}
        self._old: dict[int, T] = {}

    def __call__(self, *texts: str) -> T:
        # The lengths tell apart strings of different widths whose bytes, and so hashes, are equal.
        key = hash((*texts, *map(len, texts)))
        value = self._young.get(key)
        if value is None:
            value = self._old.get(key)
            if value is None:
                value = self._compute(*texts)
            if len(self._young) >= self._generation:
                self._old, self._young = self._young, {}
            self._young[key] = value
        return value

    def map(self, *columns: Sequence[str]) -> list[T]:
        """The values for many inputs, with hits looked up at C speed."""
        keys = map(hash, zip(*columns, *[map(len, column) for column in columns], strict=True))
        return [
            self(*[column[row] for column in columns]) if value is None else value
            for row, value in enumerate(map(self._young.get, keys))
        ]
