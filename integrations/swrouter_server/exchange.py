"""One HTTP request and its response, at the level of ASGI."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from swrouter_server.errors import ApiError
from swrouter_server.responses import Completion, error_response, event, json_response

_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class Exchange(Request):
    """A request with the means to answer it. Nothing about a chat outlives this object."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(scope, receive, send)
        self.send = send
        self.began = time.perf_counter()
        self.completion = Completion()
        self.size = 0
        self.streaming = False

    async def reply(self, data: Any, headers: dict[str, str]) -> None:
        await json_response(data, headers=headers)(self.scope, self.receive, self.send)

    async def start_stream(self, headers: dict[str, str]) -> None:
        raw = [(name.encode(), value.encode()) for name, value in (_STREAM_HEADERS | headers).items()]
        await self.send({"type": "http.response.start", "status": 200, "headers": raw})
        self.streaming = True

    async def send_events(self, events: bytes, *, last: bool) -> None:
        await self.send({"type": "http.response.body", "body": events, "more_body": not last})

    async def fail(self, error: ApiError) -> None:
        if self.streaming:
            await self.send_events(event(error.body), last=True)
        else:
            await error_response(error)(self.scope, self.receive, self.send)

    @contextlib.asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Cancel the block if the client leaves, also before the first token, so that no model answers nobody."""

        async def watch() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            scope.reschedule(0)

        # The block runs in the request's own task, so its place is free before the client can send another.
        try:
            async with asyncio.timeout(None) as scope:
                watcher = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if scope.expired():
                raise ClientDisconnect from None
            raise


class Handler:
    """An ASGI app, because a framework's response can neither wait for its status nor see the client leave first."""

    def __init__(self, handle: Callable[[Exchange], Awaitable[None]]) -> None:
        self._handle = handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._handle(Exchange(scope, receive, send))
