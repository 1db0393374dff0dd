"""A call's options, and what they ask of a model."""

from collections.abc import Mapping
from typing import Any

from swrouter_sdk.conversation import has_image
from swrouter_sdk.endpoint import Feature
from swrouter_sdk.errors import InvalidRequestError
from swrouter_sdk.limits import MAX_CHARACTERS, check_size, measure
from swrouter_sdk.selection import Selection

_REFUSED = {
    "model": "The router picks the model. To force one, pass allow=[name].",
    "messages": "Pass the messages as the first argument, not as an option.",
    "stream": "Call stream() or astream() instead of passing stream=.",
    "functions": "The legacy `functions` option is not supported. Pass tools=.",
    "extra_headers": "extra_headers is not supported: they would go to whichever endpoint answers.",
    "api_key": "Set a key on its own endpoint: given with a call, it would go to whichever endpoint answers.",
    "timeout": "Set timeout on the endpoint, not on a call.",
}
_SHAPES: dict[str, tuple[type | tuple[type, ...], str]] = {
    "tools": (list, "a list of OpenAI-style tool dicts"),
    "tool_choice": ((str, dict), '"auto", "none", "required" or a dict that names a tool'),
    "response_format": (dict, 'a dict such as {"type": "json_object"}'),
    "max_tokens": (int, "an integer"),
    "extra_body": (dict, "a dict"),
}


def clean_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check OpenAI-style options, and give each one spelling. Unknown ones are passed on for the server to judge."""
    cleaned = {key: value for key, value in options.items() if value is not None}
    if not cleaned:
        return cleaned
    check_size("characters", measure(cleaned), MAX_CHARACTERS)
    if isinstance(cleaned.get("extra_body"), dict):
        return clean_options(cleaned.pop("extra_body") | cleaned)
    if "max_completion_tokens" in cleaned:
        cleaned["max_tokens"] = cleaned.pop("max_completion_tokens")
    cleaned.pop("stream_options", None)
    for key, value in cleaned.items():
        if key in _REFUSED:
            raise InvalidRequestError(_REFUSED[key])
        if key in _SHAPES and not isinstance(value, _SHAPES[key][0]):
            raise InvalidRequestError(f"{key} must be {_SHAPES[key][1]}.")
    if cleaned.get("max_tokens", 1) < 1:
        raise InvalidRequestError("max_tokens must be 1 or more.")
    described = cleaned.get("response_format", {}).get("json_schema") or {}
    if not isinstance(described, dict) or not isinstance(described.get("schema", {}), dict | bool):
        raise InvalidRequestError('response_format.json_schema must be a dict such as {"name": "x", "schema": {...}}.')
    choice = cleaned.get("tool_choice")
    if isinstance(choice, dict) and not isinstance(choice.get("function", {}), dict):
        raise InvalidRequestError('tool_choice.function must be a dict such as {"name": "get_weather"}.')
    if cleaned.pop("n", 1) != 1:
        raise InvalidRequestError("n must be 1. Make one call for each answer.")
    if cleaned.get("tools") == []:
        del cleaned["tools"]
    return cleaned


def features_needed(selection: Selection, options: Mapping[str, Any]) -> list[Feature]:
    needed: list[Feature] = []
    if options.get("tools") and options.get("tool_choice") != "none":
        needed.append("tools")
    if options.get("response_format", {}).get("type") in ("json_schema", "json_object"):
        needed.append("schemas")
    if any(map(has_image, selection.messages)):
        needed.append("images")
    return needed
