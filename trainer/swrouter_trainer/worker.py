"""The work of a build, the same in this process and on each node of a cluster. It stores and limits nothing."""

import asyncio
import inspect
import numbers
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from swrouter_sdk import Endpoint, SimilarityWindow, SWRouter
from swrouter_sdk.conversation import Message
from swrouter_sdk.errors import ConfigError, InvalidRequestError, NoCapableModelError, ProviderError
from swrouter_sdk.window import WindowSettings
from swrouter_trainer.judges import JudgeFunction, as_text

_SCHEMA_TRIALS = 3


class Failure(NamedTuple):
    """Why a piece of work gave nothing. It is a value, so that it crosses between machines unchanged."""

    kind: str
    detail: str
    retry_after: float | None = None


REFUSED = "refused"


class Worker:
    nodes = 1

    def __init__(
        self, endpoints: Sequence[Endpoint], windows: Mapping[str, WindowSettings], function: JudgeFunction | None
    ) -> None:
        whole = SimilarityWindow(policy="full")
        self._routers = [SWRouter([endpoint], window=whole) for endpoint in endpoints]
        self._windows = {name: SimilarityWindow.from_settings(settings) for name, settings in windows.items()}
        self._function = function
        self._schema_failures: Counter[int] = Counter()

    async def select(self, variant: str, messages: list[Message], options: dict[str, Any]) -> Any:
        """The turns kept, and the positions of the messages sent."""
        try:
            selection = await asyncio.to_thread(self._windows[variant].select, messages, **options)
        except InvalidRequestError as error:
            return Failure(REFUSED, str(error))
        if selection.degraded:
            raise ConfigError(f"The window {variant!r} cannot run: {selection.degraded}.")
        return selection.kept, selection.positions

    async def call(self, index: int, messages: list[Message], options: dict[str, Any]) -> Any:
        """One reply. A `response_format` is a wish: an endpoint that cannot keep to it is asked without."""
        router, started = self._routers[index], time.perf_counter()
        proven = next(iter(router.members.values())).can["schemas"]
        if not proven and self._schema_failures[index] >= _SCHEMA_TRIALS:
            options = {**options, "response_format": None}
        try:
            reply = await router.achat(messages, **options)
        except InvalidRequestError as error:
            if options.get("response_format") and type(error) in (InvalidRequestError, NoCapableModelError):
                self._schema_failures[index] += 1
                return await self.call(index, messages, {**options, "response_format": None})
            return Failure(REFUSED, " ".join(str(error).split()))
        except ProviderError as error:
            attempt = error.attempts[-1]
            return Failure(attempt.kind, attempt.detail, attempt.retry_after)
        usage = reply.usage and [reply.usage.input_tokens, reply.usage.output_tokens]
        return {"text": as_text(reply.message), "usage": usage, "seconds": time.perf_counter() - started}

    async def judge(self, history: list[Message], answer: str, reference: str | None) -> Any:
        assert self._function is not None
        score = await asyncio.to_thread(self._function, history, answer, reference)
        score = await score if inspect.isawaitable(score) else score
        if score is not None and not (isinstance(score, numbers.Real) and 0 <= float(score) <= 1):
            raise ConfigError(f"The judge function returned {score!r:.40}. Return a number from 0 to 1, or None.")
        return {"score": None if score is None else float(score)}

    async def close(self) -> None:
        for router in self._routers:
            await router.aclose()
