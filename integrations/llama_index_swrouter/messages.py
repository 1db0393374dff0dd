"""LlamaIndex's messages as OpenAI-style dicts."""

import json
from collections.abc import Iterable
from typing import Any

from llama_index.core.base.llms.types import (
    AudioBlock,
    CachePoint,
    ChatMessage,
    CitableBlock,
    CitationBlock,
    ContentBlock,
    DocumentBlock,
    ImageBlock,
    MessageRole,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
    VideoBlock,
)
from pydantic import BaseModel

ROLES = {role: role.value for role in MessageRole} | {MessageRole.CHATBOT: "assistant", MessageRole.MODEL: "assistant"}


def to_openai(messages: Iterable[ChatMessage], *, load_media: bool = True) -> list[dict[str, Any]]:
    """A dict for each message. A window needs only to know that media are there, so it need not load them."""
    converted = []
    # This loop runs over the whole history on every turn, so plain messages take the shortest path through it.
    for message in messages:
        fields = message.__dict__
        blocks, extras = fields["blocks"], fields["additional_kwargs"]
        plain = len(blocks) == 1 and type(blocks[0]) is TextBlock
        if plain and not (extras and ("tool_calls" in extras or "tool_call_id" in extras)):
            converted.append({"role": ROLES[fields["role"]], "content": blocks[0].text})
        else:
            converted.append(_convert(message, load_media))
    return converted


def _convert(message: ChatMessage, load_media: bool) -> dict[str, Any]:
    parts = _parts(message.blocks, load_media)
    only_text = all(part["type"] == "text" for part in parts)
    role = ROLES[message.role]
    converted: dict[str, Any] = {"role": role, "content": "\n".join(p["text"] for p in parts) if only_text else parts}
    if role == "tool":
        converted["tool_call_id"] = message.additional_kwargs.get("tool_call_id")
    elif calls := _calls(message):
        converted |= {"content": converted["content"] or None, "tool_calls": calls}
    return converted


def _parts(blocks: Iterable[ContentBlock], load_media: bool) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    for block in blocks:
        if isinstance(block, TextBlock):
            parts.append({"type": "text", "text": block.text})
        elif isinstance(block, CitableBlock):
            parts += _parts(block.content, load_media)
        elif isinstance(block, CitationBlock):
            parts += _parts([block.cited_content], load_media)
        elif not isinstance(block, ThinkingBlock | ToolCallBlock | CachePoint):
            parts.append(_media(block) if load_media else {"type": block.block_type})
    return parts


def _media(block: ImageBlock | AudioBlock | VideoBlock | DocumentBlock) -> dict[str, Any]:
    if isinstance(block, AudioBlock):
        data = block.resolve_audio(as_base64=True).read().decode()
        return {"type": "input_audio", "input_audio": {"data": data, "format": block.format}}
    if isinstance(block, DocumentBlock):
        return {"type": "file", "file": {"filename": block.title, "file_data": block.inline_url()}}
    source = {"url": str(block.url) if block.url else block.inline_url()}
    if block.detail:
        source["detail"] = block.detail
    return {"type": f"{block.block_type}_url", f"{block.block_type}_url": source}


def _calls(message: ChatMessage) -> list[dict[str, Any]]:
    calls = []
    for block in message.blocks:
        if isinstance(block, ToolCallBlock):
            given = block.tool_kwargs
            arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            function = {"name": block.tool_name, "arguments": arguments}
            calls.append({"id": block.tool_call_id, "type": "function", "function": function})
    # Histories written before `ToolCallBlock` hold OpenAI's own objects here.
    stored = message.additional_kwargs.get("tool_calls") or ()
    return calls or [
        call.model_dump(include={"id", "type", "function"}) if isinstance(call, BaseModel) else call for call in stored
    ]
