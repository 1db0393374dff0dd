"""LangChain's messages as OpenAI-style dicts, and back."""

import json
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)
from langchain_core.messages.tool import default_tool_parser

from swrouter_sdk.conversation import text_of

_PLAIN_ROLES = {HumanMessage: "user", AIMessage: "assistant", AIMessageChunk: "assistant", SystemMessage: "system"}
_TEXT_KEYS = ("text", "cache_control")
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def to_openai(messages: Iterable[BaseMessage]) -> list[dict[str, Any]]:
    converted = []
    # LangChain's converter would cost more than routing on a long history, so plain messages go around it.
    for message in messages:
        fields = message.__dict__
        role, content = _PLAIN_ROLES.get(type(message)), fields["content"]
        calls = role == "assistant" and (fields["tool_calls"] or fields["invalid_tool_calls"])
        if role and type(content) is str and not calls and not fields["name"]:
            converted.append({"role": role, "content": content})
        else:
            converted += _convert(message)
    return converted


def one_for_one(messages: list[BaseMessage]) -> list[dict[str, Any]]:
    """A dict for each message, for a window to choose from."""
    converted = to_openai(messages)
    if len(converted) == len(messages):
        return converted
    groups = [to_openai([message]) for message in messages]
    return [{**group[0], "content": "\n".join(map(text_of, group))} if group[1:] else group[0] for group in groups]


def from_openai(messages: Iterable[dict[str, Any]]) -> list[BaseMessage]:
    converted: list[BaseMessage] = []
    for message in messages:
        if message.get("tool_calls"):  # LangChain's converter raises on arguments that are not JSON.
            valid, invalid = default_tool_parser(message["tool_calls"])
            converted.append(AIMessage(text_of(message), tool_calls=valid, invalid_tool_calls=invalid))
        else:
            converted += convert_to_messages([message])
    return converted


def _convert(message: BaseMessage) -> list[dict[str, Any]]:
    if isinstance(message, AIMessage):
        return [_assistant(message)]
    content: Any = message.content
    results = []
    if not isinstance(content, str):
        # Anthropic's format puts tool results in the next user message.
        results = [block for block in content if _kind(block) == "tool_result"]
        content = [_part(block) for block in content if _kind(block) != "tool_result"] or ""
    if isinstance(message, ToolMessage):
        return [{"role": "tool", "tool_call_id": message.tool_call_id, "content": content}]
    own = {**convert_to_openai_messages(message.model_copy(update={"content": ""})), "content": content}
    if not results:
        return [own]
    tool_messages = [ToolMessage(result.get("content", ""), tool_call_id=result["tool_use_id"]) for result in results]
    return to_openai(tool_messages) + ([own] if content else [])


def _assistant(message: AIMessage) -> dict[str, Any]:
    """Its text and tool calls. Reasoning is neither embedded nor shown to the next model."""
    calls = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
    # An agent answers a malformed call with an error, which needs its call. Servers refuse the broken arguments.
    calls += [(call["id"], call["name"] or "", {}) for call in message.invalid_tool_calls]
    known = {call[0] for call in calls}
    for block in () if isinstance(message.content, str) else message.content:
        if isinstance(block, dict) and block.get("type") == "tool_use" and block["id"] not in known:
            calls.append((block["id"], block["name"], block["input"]))
    converted: dict[str, Any] = {"role": "assistant", "content": str(message.text)}
    if message.name:
        converted["name"] = message.name
    if calls:
        converted["content"] = converted["content"] or None
        converted["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": _as_json(arguments)}}
            for call_id, name, arguments in calls
        ]
    return converted


def _kind(block: str | dict[str, Any]) -> str | None:
    return "text" if isinstance(block, str) else block.get("type")


def _part(block: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if _kind(block) in ("text", "text-plain") and "text" in block:
        return {"type": "text"} | {key: block[key] for key in _TEXT_KEYS if key in block}
    try:
        part: dict[str, Any] = convert_to_openai_messages(HumanMessage([block]), text_format="block")["content"][0]
    except ValueError:
        return block  # OpenAI's format has no such part, but the model may be a LangChain one that takes it.
    return part
