"""The router's replies and chunks as LlamaIndex's responses."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    ContentBlock,
    LogProb,
    MessageRole,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)

from swrouter_sdk import Chunk, Reply
from swrouter_sdk.adapters import METADATA_KEY, describe


def to_response(reply: Reply, *, delta: str | None = None) -> ChatResponse:
    # The decision goes on the message, which is what a memory stores.
    message = _message(reply.text, reply.reasoning, reply.tool_calls, {METADATA_KEY: describe(reply)})
    usage = {}
    if reply.usage:
        usage = {
            "prompt_tokens": reply.usage.input_tokens,
            "completion_tokens": reply.usage.output_tokens,
            "total_tokens": reply.usage.total_tokens,
        }
    logprobs = [
        [LogProb(token=top["token"], logprob=top["logprob"], bytes=top.get("bytes") or []) for top in candidates]
        for candidates in (token.get("top_logprobs") or [token] for token in reply.logprobs)
    ]
    raw = {"model": reply.model, "finish_reason": reply.finish_reason, "usage": usage}
    return ChatResponse(message=message, delta=delta, raw=raw, logprobs=logprobs or None, additional_kwargs=usage)


def to_completion(response: ChatResponse) -> CompletionResponse:
    extras = response.message.additional_kwargs | response.additional_kwargs
    if reasoning := next((b.content for b in response.message.blocks if isinstance(b, ThinkingBlock)), None):
        extras["reasoning"] = reasoning
    return CompletionResponse(
        text=response.message.content or "",
        delta=response.delta,
        raw=response.raw,
        logprobs=response.logprobs,
        additional_kwargs=extras,
    )


class Accumulator:
    """Each of LlamaIndex's streamed responses holds the whole reply so far."""

    def __init__(self) -> None:
        self._text = self._reasoning = ""
        self._calls: dict[int, dict[str, Any]] = {}

    def add(self, chunk: Chunk) -> ChatResponse:
        if chunk.reply:
            return to_response(chunk.reply, delta="")
        self._text += chunk.text
        self._reasoning += chunk.reasoning
        for fragment in chunk.tool_calls:
            started = {"id": fragment.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
            call = self._calls.get(fragment["index"], started)
            function = {key: text + fragment["function"].get(key, "") for key, text in call["function"].items()}
            self._calls[fragment["index"]] = call | {"function": function}
        message = _message(self._text, self._reasoning, list(self._calls.values()), {})
        extras = {"thinking_delta": chunk.reasoning} if chunk.reasoning else {}
        return ChatResponse(message=message, delta=chunk.text, additional_kwargs=extras)


def _message(text: str, reasoning: str, calls: Sequence[dict[str, Any]], extras: dict[str, Any]) -> ChatMessage:
    blocks: list[ContentBlock] = [ThinkingBlock(content=reasoning)] if reasoning else []
    called = [
        ToolCallBlock(tool_call_id=c["id"], tool_name=c["function"]["name"], tool_kwargs=c["function"]["arguments"])
        for c in calls
    ]
    if called:
        extras["tool_calls"] = list(calls)  # Streamed structured output looks for them here.
    if text or not called:
        blocks.append(TextBlock(text=text))
    return ChatMessage(role=MessageRole.ASSISTANT, blocks=blocks + called, additional_kwargs=extras)
