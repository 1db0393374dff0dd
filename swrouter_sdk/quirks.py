"""The outgoing copy of the messages, adapted to a strict chat template with no instruction lost."""

import hashlib
from collections.abc import Collection, Sequence
from typing import Any

from swrouter_sdk.conversation import Message, calls_of, parts_of
from swrouter_sdk.endpoint import Quirk


def adapt(messages: Sequence[Message], quirks: Collection[Quirk]) -> list[dict[str, Any]]:
    # Open models' templates skip or refuse the developer role, and OpenAI takes system for it.
    adapted = [{**message, "role": "system"} if message["role"] == "developer" else {**message} for message in messages]
    if "short_tool_ids" in quirks:
        adapted = [_with_short_ids(message) for message in adapted]
    if "alternating_roles" in quirks or "no_system" in quirks:
        adapted = _alternate(adapted, system_role="user" if "no_system" in quirks else "system")
    return adapted


def next_quirk(refusal: str, quirks: Collection[Quirk]) -> Quirk | None:
    """The mildest adaptation not yet tried. Templates word a refused system message in many ways."""
    ladder: list[Quirk] = ["alternating_roles", "no_system"]
    if "call id" in refusal.lower().replace("_", " "):
        ladder = ["short_tool_ids"]
    return next((quirk for quirk in ladder if quirk not in quirks), None)


def _alternate(messages: list[dict[str, Any]], system_role: str) -> list[dict[str, Any]]:
    instructions = [{**message, "role": system_role} for message in messages if message["role"] == "system"]
    dialogue = [message for message in messages if message["role"] != "system"]
    if dialogue[0]["role"] == "assistant":
        dialogue.insert(0, {"role": "user", "content": "(The conversation begins.)"})
    merged: list[dict[str, Any]] = []
    for message in instructions + dialogue:
        last = merged[-1] if merged else {}
        if last.get("role") == message["role"] != "tool" and not last.get("tool_calls"):
            merged[-1] = {**last, **message, "content": _join(last, message)}
            continue
        if last.get("role") == "tool" and message["role"] == "user":
            merged.append({"role": "assistant", "content": "(No reply.)"})
        merged.append(message)
    return merged


def _join(first: Message, second: Message) -> Any:
    parts = [*parts_of(first), *parts_of(second)]
    return "\n\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def _with_short_ids(message: dict[str, Any]) -> dict[str, Any]:
    if calls_of(message):
        return {**message, "tool_calls": [{**call, "id": _short(call.get("id"))} for call in message["tool_calls"]]}
    if message["role"] == "tool":
        return {**message, "tool_call_id": _short(message.get("tool_call_id"))}
    return message


def _short(call_id: object) -> str:
    return hashlib.sha256(repr(call_id).encode()).hexdigest()[:9]
