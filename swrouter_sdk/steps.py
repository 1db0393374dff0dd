"""Runs a dispatch's steps, blocking or async. These two loops are all that differs between the two."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, NamedTuple

from swrouter_sdk.backends.base import Backend, Body, Delta
from swrouter_sdk.failures import EndpointFailure
from swrouter_sdk.reply import Chunk


class Open(NamedTuple):
    """Start a call, closing the one before."""

    backend: Backend
    body: Body


class Read:
    """Get the open call's next delta, or None at its end."""


class Block(NamedTuple):
    """Run a rare blocking function, such as a probe."""

    function: Callable[[], Any]


Step = Open | Read | Block | Chunk
Steps = Generator[Step, Any, None]


def run(steps: Steps) -> Generator[Chunk, None, None]:
    call: Generator[Delta, None, None]
    result: Any = None
    with contextlib.ExitStack() as open_call:
        while (step := _advance(steps, result)) is not None:
            result = None
            if isinstance(step, Chunk):
                yield step
                continue
            try:
                if isinstance(step, Open):
                    open_call.close()
                    call = open_call.enter_context(contextlib.closing(step.backend.generate(step.body)))
                else:
                    result = next(call, None) if isinstance(step, Read) else step.function()
            except EndpointFailure as failure:
                result = failure


async def arun(steps: Steps) -> AsyncGenerator[Chunk, None]:
    call: AsyncGenerator[Delta, None]
    result: Any = None
    async with contextlib.AsyncExitStack() as open_call:
        while (step := _advance(steps, result)) is not None:
            result = None
            if isinstance(step, Chunk):
                yield step
                continue
            try:
                if isinstance(step, Open):
                    await open_call.aclose()
                    call = await open_call.enter_async_context(contextlib.aclosing(step.backend.agenerate(step.body)))
                else:
                    result = await (anext(call, None) if isinstance(step, Read) else asyncio.to_thread(step.function))
            except EndpointFailure as failure:
                result = failure


def _advance(steps: Steps, result: Any) -> Step | None:
    try:
        return steps.throw(result) if isinstance(result, EndpointFailure) else steps.send(result)
    except StopIteration:
        return None
