"""Answering one request: admission, the router's call, the response, and what is recorded of it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect

from swrouter_sdk import Reply, SWRouter
from swrouter_sdk.errors import ProviderError
from swrouter_server.conversation_log import ConversationLog
from swrouter_server.errors import ApiError, invalid, translate
from swrouter_server.exchange import Exchange
from swrouter_server.metrics import Metrics
from swrouter_server.readiness import Readiness
from swrouter_server.requests import Call, read_body, read_call
from swrouter_server.responses import decision_headers
from swrouter_server.settings import ServerSettings

logger = logging.getLogger("swrouter")

_LONG_BODY = 50_000
"""Past this many bytes, counting a history's tokens costs more than a trip to a thread."""


class Turns:
    def __init__(self, router: SWRouter, settings: ServerSettings, metrics: Metrics, readiness: Readiness) -> None:
        self._router = router
        self._settings = settings
        self._metrics = metrics
        self._readiness = readiness
        self._log = settings.conversation_log and ConversationLog(settings.conversation_log)
        self._hosts = [urlsplit(endpoint.base_url).netloc for endpoint in router.endpoints if endpoint.base_url]
        self._priced = all(endpoint.cost(0, 0) is not None for endpoint in router.endpoints)
        self._in_progress = 0

    async def chat(self, exchange: Exchange) -> None:
        await self._admit(exchange, self._chat)

    async def route(self, exchange: Exchange) -> None:
        await self._admit(exchange, self._route)

    async def _admit(self, exchange: Exchange, answer: Callable[[Exchange, Call], Awaitable[None]]) -> None:
        self._in_progress += 1
        try:
            if self._in_progress > self._settings.max_requests:
                # Queueing would hide the overload from the load balancer, which may have an idle replica.
                raise ApiError(503, "overloaded", "The server is at its limit. Try again.", {"Retry-After": "1"})
            call = await self._read(exchange)
            async with exchange.while_connected():
                await answer(exchange, call)
        except ClientDisconnect:
            self._metrics.count_error("client_disconnected")
        except Exception as error:
            failure = translate(error, self._hosts)
            self._metrics.count_error(failure.code)
            if isinstance(error, ProviderError):
                self._metrics.count_failures(error.attempts)
            await exchange.fail(failure)
        finally:
            self._in_progress -= 1

    async def _read(self, exchange: Exchange) -> Call:
        body = await read_body(exchange, self._settings.max_body_bytes)
        exchange.size = len(body)
        call = read_call(body, exchange.headers, self._settings.name, self._router.members)
        if call.routing.get("cost_weight") and not self._priced:
            raise invalid("swrouter.cost_weight needs prices, and this pool has a model without them. Leave it out.")
        return call

    async def _route(self, exchange: Exchange, call: Call) -> None:
        decision = await self._router.aroute(call.messages, **call.keywords)
        await exchange.reply(decision.to_dict(), decision_headers(decision.model, decision))

    async def _chat(self, exchange: Exchange, call: Call) -> None:
        if not call.stream:
            reply = await self._router.achat(call.messages, **call.keywords)
            await self._record(exchange, call, reply)
            headers = decision_headers(reply.model, reply.decision, reply.attempts)
            await exchange.reply(exchange.completion.whole(reply), headers)
            return
        async with contextlib.aclosing(self._router.astream(call.messages, **call.keywords)) as chunks:
            async for chunk in chunks:
                # Until a model has produced something, a failure can still have its own HTTP status.
                if not exchange.streaming:
                    self._metrics.count_first_token(chunk.model, time.perf_counter() - exchange.began)
                    await exchange.start_stream(decision_headers(chunk.model, chunk.decision, chunk.attempts))
                events = exchange.completion.events(chunk, include_usage=call.include_usage)
                if chunk.reply is None:
                    await exchange.send_events(events, last=False)
                else:
                    await self._record(exchange, call, chunk.reply)
        await exchange.send_events(events, last=True)

    async def _record(self, exchange: Exchange, call: Call, reply: Reply) -> None:
        seconds = time.perf_counter() - exchange.began

        def record() -> None:
            self._metrics.count_reply(reply, seconds)
            # A reply that calls tools is the middle of a turn. The line for its end will hold it.
            if self._log and not reply.tool_calls:
                try:
                    self._log.write(exchange.completion, call, reply, exchange.headers.get("x-swrouter-conversation"))
                except OSError as error:
                    self._metrics.log_failures.inc()
                    logger.error("A turn is missing from the conversation log: %s", error.strerror)

        self._readiness.note(True)
        if self._log or exchange.size > _LONG_BODY:
            await asyncio.to_thread(record)
        else:
            record()
