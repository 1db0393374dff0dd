"""The router's replies in OpenAI's wire format, with the decision in headers."""

import json
import string
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from fastapi import Response

from swrouter_sdk import Chunk, Decision, Reply, Usage
from swrouter_sdk.failures import Attempt
from swrouter_server.errors import ApiError

DECISION_HEADERS = tuple(f"x-swrouter-{name}" for name in ("model", "reason", "kept", "scores", "failed", "routing-ms"))

# Proxies refuse large headers: nginx allows 4 kB for all of them.
_LONGEST_HEADER = 600
_PLAIN = string.punctuation.translate(str.maketrans("", "", "%,="))
# Escaped to ASCII, since text from a model can hold half of a surrogate pair.
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def json_response(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_to_json(data), status, headers, "application/json")


def error_response(error: ApiError) -> Response:
    return json_response(error.body, error.status, error.headers)


def event(data: Any) -> bytes:
    return f"data: {_to_json(data)}\n\n".encode()


def decision_headers(model: str, decision: Decision, attempts: Sequence[Attempt] = ()) -> dict[str, str]:
    values = (
        _escape(model),
        quote(decision.reason, f"{_PLAIN} ,=", errors="replace")[:_LONGEST_HEADER].strip(),
        _join(_ranges(decision.selection.kept)),
        _join([f"{_escape(name)}={decision.scores[name]:.3f}" for name in decision.ranking]),
        _join([f"{_escape(attempt.model)}={attempt.kind}" for attempt in attempts]),
        f"{decision.seconds * 1000:.3f}",
    )
    return dict(zip(DECISION_HEADERS, values, strict=True))


class Completion:
    """One answer, whole or as events."""

    def __init__(self) -> None:
        self.id = f"chatcmpl-{uuid.uuid4().hex}"
        self.created = int(time.time())
        self._role = {"role": "assistant"}

    def whole(self, reply: Reply) -> dict[str, Any]:
        choice = {"index": 0, "message": reply.message | _reasoning(reply.reasoning), **_ending(reply)}
        return self._envelope("chat.completion", reply.model, [choice]) | {"usage": _usage(reply.usage)}

    def events(self, chunk: Chunk, *, include_usage: bool) -> bytes:
        delta: dict[str, Any] = self._role | _reasoning(chunk.reasoning)
        if chunk.text or self._role:
            delta["content"] = chunk.text
        if chunk.tool_calls:
            delta["tool_calls"] = chunk.tool_calls
        self._role = {}
        choice = {"index": 0, "delta": delta, **_ending(chunk.reply)}
        envelope = self._envelope("chat.completion.chunk", chunk.model, [choice])
        events = event(envelope)
        if chunk.reply is None:
            return events
        if include_usage and chunk.reply.usage:
            events += event(envelope | {"choices": [], "usage": _usage(chunk.reply.usage)})
        return events + b"data: [DONE]\n\n"

    def _envelope(self, kind: str, model: str, choices: list[Any]) -> dict[str, Any]:
        return {"id": self.id, "object": kind, "created": self.created, "model": model, "choices": choices}


def _ending(reply: Reply | None) -> dict[str, Any]:
    logprobs = {"content": reply.logprobs} if reply and reply.logprobs else None
    return {"logprobs": logprobs, "finish_reason": reply and reply.finish_reason}


def _reasoning(text: str) -> dict[str, str]:
    """Clients know one name or the other."""
    return {"reasoning": text, "reasoning_content": text} if text else {}


def _usage(usage: Usage | None) -> dict[str, Any] | None:
    if usage is None:
        return None
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _escape(name: str) -> str:
    return quote(name, _PLAIN, errors="replace")


def _ranges(turns: list[int]) -> list[str]:
    kept = set(turns)
    firsts = [turn for turn in turns if turn - 1 not in kept]
    lasts = [turn for turn in turns if turn + 1 not in kept]
    return [str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)]


def _join(items: list[str]) -> str:
    text = ",".join(items)
    return text if len(text) <= _LONGEST_HEADER else f"{text[:_LONGEST_HEADER].rpartition(',')[0]},..."
