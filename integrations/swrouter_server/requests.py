"""A client's HTTP request, read into a call on the router."""

import asyncio
import json
from collections.abc import Collection, Mapping
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote

from fastapi import Request
from pydantic import Field

from swrouter_sdk.errors import ConfigError
from swrouter_sdk.validation import Settings
from swrouter_server.errors import ApiError, invalid

_UPLOAD_SECONDS = 60


class Routing(Settings):
    """The body's `swrouter` object: the only way in which a client reaches the router's own options."""

    allow: Annotated[list[str], Field(min_length=1)] | None = None
    previous_model: str | None = None
    cost_weight: Annotated[float, Field(ge=0, strict=True)] | None = None


class Call(NamedTuple):
    messages: list[Any]
    routing: dict[str, Any]
    options: dict[str, Any]
    """Whatever else the body holds, for the model."""
    stream: bool
    include_usage: bool

    @property
    def keywords(self) -> dict[str, Any]:
        return {**self.routing, "extra_body": self.options}


async def read_body(request: Request, limit: int) -> bytearray:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        try:
            # An upload that never ends would hold its place among the requests in progress for ever.
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for piece in request.stream():
                    body += piece
                    if len(body) > limit:
                        break
                else:
                    return body
        except TimeoutError:
            raise ApiError(408, "request_timeout", f"The body did not arrive in {_UPLOAD_SECONDS} s.") from None
    raise ApiError(413, "request_too_large", f"The body is over {limit:,} bytes, which is the limit. Send less.")


def read_call(body: bytes | bytearray, headers: Mapping[str, str], name: str, members: Collection[str]) -> Call:
    """`name` is the router's own model name."""
    try:
        data = json.loads(body, parse_constant=_refuse_constant)
    except RecursionError:
        raise invalid("The body nests too deeply.") from None
    except ValueError as error:
        raise invalid(f"The body is not JSON: {error}.") from None
    if not isinstance(data, dict) or not isinstance(data.get("messages"), list):
        raise invalid('The body must be a JSON object with a list of messages: {"messages": [...]}.')
    messages = data.pop("messages")
    model = _take(data, "model", str, "a string") or name
    stream = _take(data, "stream", bool, "true or false")
    stream_options = _take(data, "stream_options", dict, "an object") or {}
    try:
        routing = dict(Routing(**_take(data, "swrouter", dict, "an object") or {}))
    except ConfigError as error:
        raise invalid(f"swrouter.{error}") from None

    for key in data:
        # Passed on to the model, a misplaced `allow` would silently restrict nothing.
        if key in routing:
            raise invalid(f'{key} belongs in the swrouter object: {{"swrouter": {{"{key}": ...}}}}.')
        if key in ("extra_body", "self"):
            raise invalid(f"{key} is not a request field. Put the model's options at the top level of the body.")
    if model != name:
        if model not in members:
            raise unknown_model(model, name)
        if model not in (routing["allow"] or [model]):
            raise invalid(f"model is {model!r}, which swrouter.allow rules out. Use model {name!r}, or allow it.")
        routing["allow"] = [model]
    routing["previous_model"] = routing["previous_model"] or unquote(headers.get("x-swrouter-previous-model", ""))
    routing = {key: value for key, value in routing.items() if value not in (None, "")}
    return Call(messages, routing, data, bool(stream), bool(stream_options.get("include_usage")))


def unknown_model(model: str, name: str) -> ApiError:
    message = f"The model {model[:100]!r} does not exist. Use {name!r} to route, or a name from /v1/models."
    return ApiError(404, "model_not_found", message)


def _take(data: dict[str, Any], key: str, kind: type, described: str) -> Any:
    value = data.pop(key, None)
    if value is not None and not isinstance(value, kind):
        raise invalid(f"{key} must be {described}.")
    return value


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")
