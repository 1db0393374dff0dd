"""A build's state, all on disk: finished calls for good, and its queues for one run."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from swrouter_trainer.errors import DataError


class Store:
    """Results by the key of their inputs. SQLite's log keeps each one whole whenever the process is killed."""

    def __init__(self, path: Path | None) -> None:
        try:
            self._db = sqlite3.connect(path or "", isolation_level=None, timeout=0)
            for statement in (
                # One build at a time: a second would pay for the same calls.
                "PRAGMA locking_mode = EXCLUSIVE",
                "PRAGMA journal_mode = WAL",
                "PRAGMA synchronous = NORMAL",
                "PRAGMA temp_store = FILE",
                "CREATE TABLE IF NOT EXISTS calls (key TEXT PRIMARY KEY, result TEXT NOT NULL)",
                "CREATE TEMP TABLE seen (key TEXT PRIMARY KEY) WITHOUT ROWID",
                "CREATE TEMP TABLE items (queue TEXT, position INTEGER, item TEXT, PRIMARY KEY (queue, position))",
            ):
                self._db.execute(statement)
        except sqlite3.DatabaseError as error:
            fix = "Another build is using it." if "locked" in str(error) else "Move it away to start again."
            raise DataError(f"Cannot open {path}: {error}. {fix}") from error
        self._running: dict[str, asyncio.Lock] = {}

    def get(self, key: str) -> Any:
        found = self._db.execute("SELECT result FROM calls WHERE key = ?", [key]).fetchone()
        return found and json.loads(found[0])

    async def once(self, key: str, compute: Callable[[], Awaitable[Any]]) -> Any:
        """The stored result, or else `compute`'s, stored at once. Callers with the same key share one call."""
        lock = self._running.setdefault(key, asyncio.Lock())
        try:
            async with lock:
                if (result := self.get(key)) is None:
                    result = await compute()
                    self._db.execute("INSERT OR IGNORE INTO calls VALUES (?, ?)", [key, json.dumps(result)])
                return result
        finally:
            self._running.pop(key, None)

    def is_new(self, key: str) -> bool:
        """Whether this run sees the key for the first time."""
        return bool(self._db.execute("INSERT OR IGNORE INTO seen VALUES (?)", [key]).rowcount)

    def put(self, queue: str, position: int, item: Any) -> None:
        self._db.execute("INSERT INTO items VALUES (?, ?, ?)", [queue, position, json.dumps(item)])

    def item(self, queue: str, position: int) -> Any:
        found = self._db.execute("SELECT item FROM items WHERE queue = ? AND position = ?", [queue, position])
        return json.loads((found.fetchone() or ["null"])[0])

    def close(self) -> None:
        self._db.close()


class Queue:
    """A growing list on disk. Each stage reads it at its own pace, so a slow endpoint holds up no other."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name
        self._closed = False
        self._changed = asyncio.Event()
        self.size = 0

    def append(self, item: Any) -> None:
        self._store.put(self._name, self.size, item)
        self.size += 1
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def consume(self, handle: Callable[[Any], Awaitable[None]], workers: int) -> None:
        """Handle every item, `workers` at a time, until the queue is closed."""
        positions = count()

        async def work() -> None:
            async for position in self._arrivals(positions):
                await handle(self._store.item(self._name, position))
                await asyncio.sleep(0)  # Stored results never wait, and would starve the calls in flight.

        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(work())

    async def _arrivals(self, positions: Iterator[int]) -> AsyncIterator[int]:
        for position in positions:
            while position >= self.size:
                if self._closed:
                    return
                self._changed.clear()
                await self._changed.wait()
            yield position
