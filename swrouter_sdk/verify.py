"""Checks that a server honoured tools, schemas and images. Some ignore them and still answer 200."""

import json
from collections.abc import Mapping
from typing import Any

from swrouter_sdk.backends.base import Body
from swrouter_sdk.endpoint import Feature
from swrouter_sdk.errors import InvalidRequestError
from swrouter_sdk.failures import EndpointFailure
from swrouter_sdk.member import Member
from swrouter_sdk.reply import Draft

_BLACK_SQUARE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
)
_PROBE_TOOL = {
    "name": "get_time",
    "description": "Get the current time in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
_PROBES: dict[Feature, Body] = {
    "tools": {"tools": [{"type": "function", "function": _PROBE_TOOL}]},
    "images": {
        "messages": [
            {
                "role": "user",
                "content": [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": _BLACK_SQUARE}}],
            }
        ]
    },
}
_LONGER_GREETING = {"messages": [{"role": "user", "content": "Hi there my friend"}]}


def ping(member: Member, extra: Mapping[str, Any] | None = None) -> int:
    """Ask for one token, with no user's text. Returns the prompt's size, or 0 if the server does not say."""
    body = {"model": member.endpoint.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    deltas = list(member.connect().generate({**body, "stream": False, **(extra or {})}))
    return max((delta.usage.input_tokens for delta in deltas if delta.usage), default=0)


def reads(member: Member, feature: Feature) -> bool:
    """Whether tools, or an image, reach the model: they must add more to the prompt than three words do."""
    return ping(member, _PROBES[feature]) >= ping(member, _LONGER_GREETING)


def must_call_tool(options: Mapping[str, Any]) -> bool:
    choice = options.get("tool_choice")
    return choice == "required" or (isinstance(choice, dict) and "function" in choice)


def check_tool_choice(draft: Draft, options: Mapping[str, Any]) -> None:
    if not must_call_tool(options):
        return
    choice = options["tool_choice"]
    if not draft.called or (isinstance(choice, dict) and set(draft.called) != {choice["function"].get("name")}):
        raise EndpointFailure("unsupported", "the reply does not call the tool that tool_choice requires")


def check_format(draft: Draft, response_format: Mapping[str, Any]) -> None:
    # The caller sees from finish_reason that such a reply is not the JSON that it asked for.
    cut_short = draft.finish_reason == "length" and draft.text.lstrip()[:1] in ("", "{", "[")
    if draft.called or cut_short or draft.finish_reason == "content_filter":
        return
    import jsonschema
    import referencing.exceptions

    schema = (response_format.get("json_schema") or {}).get("schema", {"type": "object"})
    try:
        # An empty registry, because by default a `$ref` to a URL would be fetched.
        jsonschema.validate(json.loads(draft.text), schema, registry=referencing.Registry())
    except (ValueError, jsonschema.ValidationError):
        raise EndpointFailure("unsupported", "the reply is not the JSON that response_format requires") from None
    except (jsonschema.SchemaError, referencing.exceptions.Unresolvable):
        raise InvalidRequestError("response_format does not hold a valid, self-contained JSON schema.") from None
