"""OpenAI's response JSON, as servers really send it, read into `Delta`s."""

import json
from typing import Any

from swrouter_sdk.backends.base import Delta, Usage
from swrouter_sdk.conversation import text_of
from swrouter_sdk.failures import EndpointFailure, classify


def read_delta(data: Any) -> Delta:
    """Read a whole completion or one streamed chunk."""
    try:
        if data.get("error"):
            detail = error_detail(data)
            raise EndpointFailure(classify(None, detail), detail)
        usage = _read_usage(data["usage"]) if data.get("usage") else None
        if not data.get("choices"):
            return Delta(usage=usage)
        choice = data["choices"][0]
        whole = choice.get("message")
        message = whole or choice.get("delta") or {}
        finish_reason = choice.get("finish_reason") or ("stop" if whole and "delta" not in choice else None)
        if finish_reason in ("abort", "error"):
            raise EndpointFailure("server", f"the server ended the reply with finish_reason {finish_reason!r}")
        return Delta(
            text_of(message) or message.get("refusal") or "",
            message.get("reasoning") or message.get("reasoning_content") or "",
            [_read_call(index, call) for index, call in enumerate(message.get("tool_calls") or ())],
            finish_reason,
            usage,
            (choice.get("logprobs") or {}).get("content") or (),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise EndpointFailure("unavailable", "the response is not an OpenAI chat completion") from None


def error_detail(body: Any) -> str:
    """The message in an error body, wherever this server puts it."""
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        body = inner
    return body if isinstance(body, str) else json.dumps(body)


def read_context_window(listing: Any, model: str) -> int | None:
    """A model's context length from `/v1/models`, under vLLM's, llama.cpp's or a gateway's name for it."""
    try:
        entries = listing["data"]
        entry = entries[0] if len(entries) == 1 else next(entry for entry in entries if entry["id"] == model)
        return int(entry.get("max_model_len") or entry.get("context_length") or entry["meta"]["n_ctx"]) or None
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError):
        return None


def _read_call(index: int, call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function") or {}
    arguments = function.get("arguments")
    if arguments is not None and not isinstance(arguments, str):
        function = {**function, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return {**call, "index": index if call.get("index") is None else call["index"], "function": function}


def _read_usage(usage: dict[str, Any]) -> Usage:
    return Usage(
        int(usage.get("prompt_tokens") or 0),
        int(usage.get("completion_tokens") or 0),
        int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
        int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0),
    )
