"""A build's calls: stored, limited for each endpoint, and retried."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from swrouter_sdk import Endpoint
from swrouter_sdk.conversation import Message
from swrouter_sdk.errors import ProviderError
from swrouter_sdk.tokens import count_messages
from swrouter_trainer.records import digest
from swrouter_trainer.store import Store
from swrouter_trainer.worker import REFUSED, Failure

_WAITS = (0.5, 2, 8)
_RATE_LIMIT_WAITS = (1, 2, 4, 8, 16, 32, 60, 60)
_LONGEST_WAIT = 300
_FAILURES_IN_A_ROW = 8
_TYPICAL_TOKENS = {"answer": 300, "verdict": 50}


@dataclass
class Spend:
    """One endpoint's new calls in this run."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None


class CallFailed(Exception):
    """One call gave nothing. Nothing is stored, so the next run tries it again."""

    def __init__(self, name: str, failure: Failure) -> None:
        self.reason = f"{name} gave no reply: {failure.kind}"
        self.detail = failure.detail


class Calls:
    def __init__(self, endpoints: Sequence[Endpoint], worker: Any, store: Store) -> None:
        self._endpoints = endpoints
        self._worker = worker
        self._store = store
        # A judge that is also in the pool, under any name, is still one server.
        limits: dict[str, int] = {}
        for endpoint in endpoints:
            limits[_address(endpoint)] = min(endpoint.max_concurrency, limits.get(_address(endpoint), 1 << 30))
        self._slots = {address: asyncio.Semaphore(limit) for address, limit in limits.items()}
        self._failures: Counter[int] = Counter()
        self._has_answered: set[int] = set()
        self.spend = {endpoint.name: Spend(dollars=endpoint.cost(0, 0)) for endpoint in endpoints}

    async def reply(self, index: int, messages: list[Message], options: dict[str, Any], draw: int) -> dict[str, Any]:
        """The `draw`th reply of an endpoint to these messages: its `text`, `usage` and `seconds`."""
        endpoint = self._endpoints[index]
        key = digest(_address(endpoint), {**endpoint.params, **options}, messages, draw)
        result = await self._fetch(key, index, messages, options)
        self._has_answered.add(index)
        return result

    async def _fetch(self, key: str, index: int, messages: list[Message], options: dict[str, Any]) -> dict[str, Any]:
        result: dict[str, Any] = await self._store.once(key, lambda: self._call(index, messages, options))
        return result

    async def _call(self, index: int, messages: list[Message], options: dict[str, Any]) -> Any:
        endpoint, tries = self._endpoints[index], 0
        # The slot is held through the waits, which eases off an endpoint that is struggling.
        async with self._slots[_address(endpoint)]:
            while isinstance(result := await self._worker.call(index, messages, options), Failure):
                waits = _RATE_LIMIT_WAITS if result.kind == "rate_limit" else _WAITS
                if result.kind in (REFUSED, "authentication", "not_found") or tries >= len(waits):
                    raise self._give_up(index, result)
                await asyncio.sleep(min(result.retry_after or waits[tries], _LONGEST_WAIT))
                tries += 1
        self._failures[index] = 0
        self._count(endpoint, result["usage"] or [0, 0])
        return result

    def _give_up(self, index: int, failure: Failure) -> Exception:
        name = self._endpoints[index].name
        # A refusal, a timeout or a 500 may be about one long conversation, if the endpoint answers others.
        if failure.kind not in (REFUSED, "timeout", "server") or (
            failure.kind != REFUSED and index not in self._has_answered
        ):
            self._failures[index] += 1
        if failure.kind in ("authentication", "not_found") or self._failures[index] >= _FAILURES_IN_A_ROW:
            return ProviderError(
                f"Endpoint {name!r} is not answering ({failure.kind}: {failure.detail}). Every finished call is "
                "stored: fix the endpoint, and run the same command to resume."
            )
        return CallFailed(name, failure)

    def _count(self, endpoint: Endpoint, usage: list[int]) -> None:
        spend = self.spend[endpoint.name]
        spend.calls += 1
        spend.input_tokens += usage[0]
        spend.output_tokens += usage[1]
        spend.dollars = endpoint.cost(spend.input_tokens, spend.output_tokens)


class EstimatedCalls(Calls):
    """For a dry run: counts each call that is not stored, and makes up a reply of the usual size."""

    async def _fetch(self, key: str, index: int, messages: list[Message], options: dict[str, Any]) -> dict[str, Any]:
        endpoint = self._endpoints[index]
        stored: dict[str, Any] | None = self._store.get(key)
        if stored is not None:
            return stored
        kind = "verdict" if "response_format" in options else "answer"
        length = min(_TYPICAL_TOKENS[kind], {**endpoint.params, **options}.get("max_tokens") or _TYPICAL_TOKENS[kind])
        if self._store.is_new(key):
            self._count(endpoint, [count_messages(messages), length])
        return {"text": "10" if kind == "verdict" else key[:8] + " is" * length, "usage": None, "seconds": 0}


def _address(endpoint: Endpoint) -> str:
    return f"{endpoint.base_url or endpoint.provider} {endpoint.model}"
