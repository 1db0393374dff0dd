"""The router's replies and chunks as LangChain's."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, UsageMetadata
from langchain_core.messages.tool import default_tool_parser, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from swrouter_sdk import Chunk, Reply
from swrouter_sdk.adapters import METADATA_KEY, describe

_V1_FIRST_CALL_INDEX = 1000


def to_result(reply: Reply) -> ChatResult:
    valid, invalid = default_tool_parser(list(reply.tool_calls))
    message = AIMessage(
        reply.text,
        additional_kwargs={"reasoning_content": reply.reasoning} if reply.reasoning else {},
        tool_calls=valid,
        invalid_tool_calls=invalid,
        response_metadata=_metadata(reply),
        usage_metadata=_usage(reply),
    )
    return ChatResult(generations=[ChatGeneration(message=message, generation_info=_finish(reply))])


def to_chunks(chunk: Chunk, output_version: str | None) -> Iterator[ChatGenerationChunk]:
    """One chunk for each kind of content, since LangChain reads a mixed chunk's blocks wrongly."""
    if chunk.reasoning:
        yield ChatGenerationChunk(
            message=AIMessageChunk(content="", additional_kwargs={"reasoning_content": chunk.reasoning})
        )
    if chunk.text:
        yield ChatGenerationChunk(message=AIMessageChunk(content=chunk.text))
    # In v1 output text blocks are numbered from 0 too, and blocks with the same index are merged.
    first = _V1_FIRST_CALL_INDEX if output_version == "v1" else 0
    for call in chunk.tool_calls:
        function = call["function"]
        fragment = tool_call_chunk(
            name=function.get("name"), args=function["arguments"], id=call.get("id"), index=first + call["index"]
        )
        yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=[fragment]))
    if reply := chunk.reply:
        # Merging chunks joins strings and adds numbers, so metadata goes on the last one alone.
        last = AIMessageChunk(
            content="", response_metadata=_metadata(reply), usage_metadata=_usage(reply), chunk_position="last"
        )
        yield ChatGenerationChunk(message=last, generation_info=_finish(reply))


def _finish(reply: Reply) -> dict[str, Any]:
    logprobs = {"logprobs": {"content": list(reply.logprobs)}} if reply.logprobs else {}
    return {"finish_reason": reply.finish_reason, **logprobs}


def _metadata(reply: Reply) -> dict[str, Any]:
    return {"model_name": reply.model, METADATA_KEY: describe(reply)}


def _usage(reply: Reply) -> UsageMetadata | None:
    if (usage := reply.usage) is None:
        return None
    return UsageMetadata(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        input_token_details={"cache_read": usage.cached_tokens},
        output_token_details={"reasoning": usage.reasoning_tokens},
    )
