"""`SWRouter`: messages → window → scores → decision → endpoint → reply."""

import asyncio
import math
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Collection, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any, Self

from swrouter_sdk.checkpoint import CheckpointScorer, load_checkpoint
from swrouter_sdk.conversation import Message
from swrouter_sdk.decision import Decision, rank, rule_out
from swrouter_sdk.dispatch import Dispatch
from swrouter_sdk.endpoint import Endpoint
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.member import Member
from swrouter_sdk.pool import check_names, load_pool
from swrouter_sdk.reply import Chunk, Reply
from swrouter_sdk.request import clean_options
from swrouter_sdk.scoring import DescriptionScorer, Scorer, unscored
from swrouter_sdk.steps import arun, run
from swrouter_sdk.window import SimilarityWindow, report_encoder_failure


class SWRouter:
    """Answers each turn with the best model in a pool, sending it the earlier turns that matter.

    It holds no chat's state, so one object serves every chat, thread and event loop. Every call takes:

        allow: The names of the models that may answer.
        previous_model: The model that gave the last reply. A tool loop stays on it, and so does a follow-up
            unless another model is clearly better.
        cost_weight: Overrides the router's for this call.
        Any OpenAI chat option, such as `tools`, `response_format`, `max_tokens` or `temperature`.

    Args:
        endpoints: The pool. Its order breaks ties.
        checkpoint: A trained router, as a folder or a Hub id. Without one, descriptions decide.
        revision: The checkpoint's revision on the Hub.
        window: Picks the turns. The default is the checkpoint's window, or `SimilarityWindow()`.
        cost_weight: The predicted quality (0 to 1) to give up to save the price of the dearest model's answer.
    """

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        revision: str | None = None,
        window: SimilarityWindow | None = None,
        cost_weight: float = 0,
    ) -> None:
        self.endpoints = tuple(endpoints)
        if not self.endpoints or not all(isinstance(endpoint, Endpoint) for endpoint in self.endpoints):
            raise ConfigError("Pass a list with at least one Endpoint. For a pool file, use SWRouter.from_config.")
        check_names(self.endpoints)
        if revision is not None and checkpoint is None:
            raise ConfigError("revision applies to a checkpoint. Set checkpoint, or remove revision.")
        self.members = {endpoint.name: Member(endpoint) for endpoint in self.endpoints}
        self.cost_weight = _checked(cost_weight)
        self.checkpoint = checkpoint and os.fspath(checkpoint)
        self.revision = revision
        # Not the loop's own executor, which slow local models and probes can fill.
        self._planners = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="swrouter-route")
        self._scorer: Scorer
        if checkpoint is None:
            self.window = window or SimilarityWindow()
            self._scorer = DescriptionScorer(self.endpoints, self.window)
        else:
            trained = load_checkpoint(checkpoint, revision=revision)
            self.window = window or SimilarityWindow.from_settings(trained.window)
            self._scorer = CheckpointScorer(trained, self.endpoints, self.window)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] | None = None, **overrides: Any) -> Self:
        """Load a pool file, or with no path the embedded SmolLM2 pool. `overrides` are the constructor's options."""
        pool = load_pool(path)
        options: dict[str, Any] = {"cost_weight": pool.cost_weight}
        if "checkpoint" not in overrides:
            options |= {"checkpoint": pool.checkpoint, "revision": pool.revision}
        if pool.window and "window" not in overrides:
            options["window"] = SimilarityWindow.from_settings(pool.window)
        return cls(pool.endpoints, **options | overrides)

    def route(self, messages: Iterable[Message], **options: Any) -> Decision:
        """Decide without calling an endpoint."""
        return self._plan(messages, False, **options).decision

    def chat(self, messages: Iterable[Message], **options: Any) -> Reply:
        """Answer, falling back down the ranking if a model fails."""
        return _reply(list(run(self._plan(messages, False, **options).steps())))

    def stream(self, messages: Iterable[Message], **options: Any) -> Generator[Chunk, None, None]:
        """Answer in pieces. Once a piece is out there is no fallback: a failure raises `StreamInterruptedError`."""
        return run(self._plan(messages, True, **options).steps())

    async def aroute(self, messages: Iterable[Message], **options: Any) -> Decision:
        return (await self._aplan(messages, False, options)).decision

    async def achat(self, messages: Iterable[Message], **options: Any) -> Reply:
        dispatch = await self._aplan(messages, False, options)
        return _reply([chunk async for chunk in arun(dispatch.steps())])

    async def astream(self, messages: Iterable[Message], **options: Any) -> AsyncGenerator[Chunk, None]:
        dispatch = await self._aplan(messages, True, options)
        async with aclosing(arun(dispatch.steps())) as chunks:
            async for chunk in chunks:
                yield chunk

    def close(self) -> None:
        """Release connections. The router reopens them if it is used again."""
        for member in self.members.values():
            if member.backend:
                member.backend.close()

    async def aclose(self) -> None:
        for member in self.members.values():
            if member.backend:
                await member.backend.aclose()

    def __repr__(self) -> str:
        return f"SWRouter({list(self.members)}, checkpoint={self.checkpoint!r}, window={self.window!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Frameworks copy their components; the copies should share connections and health.

    def _aplan(self, messages: Iterable[Message], stream: bool, options: dict[str, Any]) -> Awaitable[Dispatch]:
        plan = partial(self._plan, messages, stream, **options)
        return asyncio.get_running_loop().run_in_executor(self._planners, plan)

    def _plan(
        self,
        messages: Iterable[Message],
        stream: bool,
        /,
        *,
        allow: Collection[str] | None = None,
        previous_model: str | None = None,
        cost_weight: float | None = None,
        **options: Any,
    ) -> Dispatch:
        started = time.perf_counter()
        options = clean_options(options)
        weight = self.cost_weight if cost_weight is None else _checked(cost_weight)
        selection = self.window.select(messages, **options)
        capable, ruled_out = rule_out(self.members, selection, options, allow)
        failure = selection.degraded
        if not failure:
            try:
                scores = self._scorer.score(selection)
            except Exception as error:  # Whatever broke in the encoder, the user's turn can still be answered.
                failure = report_encoder_failure(error)
        if failure:
            scores = unscored(list(self.members), "no scores")
        ranking, reason = rank(self.members, capable, scores, selection, weight, previous_model)
        reason = f"{reason}; {failure}" if failure else reason
        seconds = time.perf_counter() - started
        decision = Decision(ranking[0], scores.by_name, capable[ranking[0]], reason, tuple(ranking), ruled_out, seconds)
        return Dispatch(self.members, self.window, decision, selection, options, stream=stream)


def _reply(chunks: list[Chunk]) -> Reply:
    assert chunks[-1].reply is not None  # A dispatch ends with a reply or raises.
    return chunks[-1].reply


def _checked(cost_weight: float) -> float:
    if not isinstance(cost_weight, int | float) or not 0 <= cost_weight < math.inf:
        raise ConfigError("cost_weight must be a number, 0 or more. 0 means best quality.")
    return cost_weight
