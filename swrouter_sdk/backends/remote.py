"""vLLM, Hugging Face and any other OpenAI-compatible server, through the `openai` library."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, Generator, Iterator
from functools import cached_property
from typing import Any

import httpx2
import openai
from pydantic import SecretStr

from swrouter_sdk.backends.base import Backend, Body, Delta
from swrouter_sdk.backends.deadline import Deadline
from swrouter_sdk.backends.wire import error_detail, read_context_window, read_delta
from swrouter_sdk.endpoint import OPENAI_URL, Endpoint
from swrouter_sdk.errors import InvalidRequestError
from swrouter_sdk.failures import EndpointFailure, classify

_LISTING_TIMEOUT = 2.0


class _OwnHeadersOnly:
    """The library would add the environment's OpenAI organization, project and custom headers for every host."""

    @property
    def default_headers(self) -> dict[str, Any]:
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "swrouter"}


class _Client(_OwnHeadersOnly, openai.OpenAI):
    pass


class _AsyncClient(_OwnHeadersOnly, openai.AsyncOpenAI):
    pass


class RemoteBackend(Backend):
    """Sends and reads plain JSON: the library's typed layer costs more than routing does, and hides new fields."""

    may_drop_input = True

    def __init__(self, endpoint: Endpoint, key: SecretStr | None) -> None:
        self._endpoint = endpoint
        self._url = endpoint.url
        self._key = key
        self._first_token = min(endpoint.first_token_timeout, endpoint.timeout)
        self._stall = min(endpoint.stall_timeout, endpoint.timeout)
        self._async_clients: dict[asyncio.AbstractEventLoop, tuple[_AsyncClient, AsyncGenerator[Any, None]]] = {}

    def generate(self, body: Body) -> Generator[Delta, None, None]:
        with self._as_failures():
            deadline = Deadline(self._first_token, self._stall)
            result = self._client.post("/chat/completions", stream_cls=openai.Stream[object], **self._call(body))
            if not body["stream"]:
                yield read_delta(result)
                return
            with result, deadline.watched_by_thread(result.response):
                for event in result:
                    deadline.paused = True
                    yield (delta := read_delta(event))
                    deadline.resume(delta)

    async def agenerate(self, body: Body) -> AsyncGenerator[Delta, None]:
        with self._as_failures():
            deadline = Deadline(self._first_token, self._stall)
            client = await self._async_client()
            result = await client.post("/chat/completions", stream_cls=openai.AsyncStream[object], **self._call(body))
            if not body["stream"]:
                yield read_delta(result)
                return
            async with result:
                with deadline.watched_by_loop(result.response):
                    async for event in result:
                        deadline.paused = True
                        yield (delta := read_delta(event))
                        deadline.resume(delta)

    def context_window(self) -> int | None:
        options = self._options(min(_LISTING_TIMEOUT, self._first_token))
        with self._as_failures():
            return read_context_window(
                self._client.get("/models", cast_to=object, options=options), self._endpoint.model
            )

    def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    async def aclose(self) -> None:
        self.close()
        if opened := self._async_clients.get(asyncio.get_running_loop()):
            await opened[1].aclose()

    @cached_property
    def _client(self) -> _Client:
        return _Client(**self._client_settings())

    async def _async_client(self) -> _AsyncClient:
        # Connections belong to the loop that opened them, and scripts call `asyncio.run` more than once.
        loop = asyncio.get_running_loop()
        if loop not in self._async_clients:
            lifetime = self._async_client_lifetime(loop)
            self._async_clients[loop] = (await anext(lifetime), lifetime)
        return self._async_clients[loop][0]

    async def _async_client_lifetime(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[_AsyncClient, None]:
        """A generator, because a loop closes its open generators before it stops, and has no other such hook."""
        try:
            async with _AsyncClient(**self._client_settings()) as client:
                yield client
        finally:
            self._async_clients.pop(loop, None)

    def _client_settings(self) -> dict[str, Any]:
        # Given no key, the library would read OPENAI_API_KEY. Falling back is faster than its retries.
        key = self._key.get_secret_value() if self._key else "unused"
        return {"base_url": self._url, "api_key": key, "admin_api_key": "", "max_retries": 0}

    def _options(self, read_timeout: float) -> openai.RequestOptions:
        timeout = httpx2.Timeout(read_timeout, connect=min(self._endpoint.connect_timeout, read_timeout))
        headers = {} if self._key else {"Authorization": openai.omit}
        return {"timeout": timeout, "headers": headers, "follow_redirects": False}

    def _call(self, body: Body) -> dict[str, Any]:
        body = {"stream_options": {"include_usage": True}, **body} if body["stream"] else dict(body)
        if self._url == OPENAI_URL and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        try:
            content = json.dumps(body, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise InvalidRequestError(f"The request cannot be sent as JSON: {error}.") from None
        wait = max(self._first_token, self._stall) if body["stream"] else self._endpoint.timeout
        return {"cast_to": object, "content": content, "stream": body["stream"], "options": self._options(wait)}

    @contextlib.contextmanager
    def _as_failures(self) -> Iterator[None]:
        # `from None` throughout: the library's errors hold the request, and so the key.
        try:
            yield
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise EndpointFailure("timeout", "the server did not answer in time") from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            raise EndpointFailure("connection", self._redact(str(error.__cause__ or "") or str(error))) from None
        except openai.APIStatusError as error:
            status, detail = error.status_code, self._redact(error_detail(error.body))
            wait = error.response.headers.get("retry-after", "")
            retry_after = float(wait) if wait.isdecimal() else None
            raise EndpointFailure(classify(status, detail), detail, status=status, retry_after=retry_after) from None
        except openai.APIError as error:
            detail = self._redact(error_detail(error.body))
            raise EndpointFailure(classify(None, detail), detail) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise EndpointFailure("unavailable", "the response is not JSON") from None
        except EndpointFailure as failure:
            raise EndpointFailure(failure.kind, self._redact(failure.detail)) from None

    def _redact(self, text: str) -> str:
        """Some servers quote the key that they refused."""
        return text.replace(self._key.get_secret_value(), "[key]") if self._key else text
