"""Chat logs in the formats that people have, as OpenAI-style messages."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swrouter_sdk.conversation import Conversation, Message, parse, text_of
from swrouter_sdk.errors import InvalidRequestError
from swrouter_sdk.reasoning import without_reasoning
from swrouter_trainer.records import Record, Source, digest, read_records

_MESSAGE_KEYS = ("messages", "conversations", "conversation", "history", "turns")
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "bot", "model", "ai"), "assistant"),
    **{role: role for role in ("system", "developer", "tool")},
}


class Turn(NamedTuple):
    id: str
    conversation_id: str
    task: str | None
    messages: list[Message]
    """The whole history, ending in the question."""
    reference: str | None
    tools: list[Any] | None


class Chat(NamedTuple):
    messages: list[Message]
    fields: dict[str, Any]
    """The rest of its record."""

    def turns(self, skipped: "Skipped") -> Iterator[Turn]:
        conversation = parse(self.messages)
        starts = conversation.starts
        # A server's log gives each line its own `id`, so only the opening exchange ties the lines together.
        opening = [(message["role"], text_of(message)) for message in self.messages[: starts[0] + 2]]
        name = self.fields.get("conversation_id")
        task = self.fields.get("task") or self.fields.get("category")
        is_row = "scores" in self.fields
        for turn in [conversation.current] if is_row else range(len(starts)):
            history = self.messages[: starts[turn] + 1]
            if not history[-1].get("content") or not (conversation.questions[turn].strip() or _has_parts(history[-1])):
                skipped.add("a turn's user message is empty", self.fields["_place"])
                continue
            reference = self.fields.get("reference") if is_row else _reference(conversation, turn)
            yield Turn(
                digest(history),
                digest(opening) if name in (None, "") else str(name),
                None if task is None else str(task),
                history,
                reference if isinstance(reference, str) and reference.strip() else None,
                self.fields.get("tools") if isinstance(self.fields.get("tools"), list) else None,
            )


@dataclass
class Skipped:
    """What was left out: a count for each reason, and where it was first seen."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, example: str) -> None:
        self.counts[reason] += 1
        self.examples.setdefault(reason, example)

    def lines(self) -> list[str]:
        return [f"{count} × {reason} (first: {self.examples[reason]})" for reason, count in self.counts.most_common()]


PENDING: Message = {"role": "assistant", "content": None}
"""Stands for a reply that the log lacks and a later question needs, as in MT-Bench."""


def read_chats(sources: Iterable[Source], skipped: Skipped) -> Iterator[Chat]:
    """Every usable conversation. The rest are counted in `skipped`."""
    for source in sources:
        for record in read_records(source):
            try:
                yield _chat(record, skipped)
            except _Unusable as reason:
                skipped.add(f"a row {reason}", record.place)


class _Unusable(Exception):
    pass


def _chat(record: Record, skipped: Skipped) -> Chat:
    fields = {"messages": record.value} if isinstance(record.value, list) else record.value
    if not fields or not isinstance(fields, dict):
        raise _Unusable(record.fault or "is empty or not an object")
    fields = {key.strip().lower(): value for key, value in fields.items()} | {"_place": record.place}
    items = next((fields[key] for key in _MESSAGE_KEYS if isinstance(fields.get(key), list)), None)
    if not items:
        raise _Unusable(f"has no list of messages under {', '.join(_MESSAGE_KEYS)}")
    messages: list[Message] = []
    if isinstance(system := fields.get("system"), str) and system:
        messages.append({"role": "system", "content": system})
    references = fields.get("reference")
    for index, item in enumerate(items):
        if item is None:
            continue
        try:
            if isinstance(item, str):
                reference = references[index] if isinstance(references, list) and index < len(references) else None
                reply = {"role": "assistant", "content": reference} if reference else PENDING
                messages += [{"role": "user", "content": item}, reply]
            else:
                messages += _messages(item)
        except _Unusable as reason:
            # Later turns may lean on what cannot be read, but earlier ones are sound.
            if not any(message["role"] == "user" for message in messages):
                raise
            skipped.add(f"the end of a row, which {reason}", record.place)
            break
    if not any(message["role"] == "user" for message in messages):
        raise _Unusable("has no user message")
    try:
        parse(messages)
    except InvalidRequestError as error:
        raise _Unusable(f"is not a valid conversation: {str(error).split('] ')[-1].rstrip('.')}") from None
    return Chat(messages, fields)


def _messages(item: Any) -> list[Message]:
    if not isinstance(item, dict):
        raise _Unusable("has a message that is not an object")
    item = {key.lower(): value for key, value in item.items() if value is not None}
    if "user" in item and "role" not in item:
        reply = item.get("bot") or item.get("assistant")
        return [
            {"role": "user", "content": item["user"]},
            {"role": "assistant", "content": reply} if reply else PENDING,
        ]
    speaker = str(item.get("role") or item.get("from")).strip().lower()
    if speaker not in _ROLES:
        raise _Unusable(f"has the unknown role {speaker!r:.30}")
    tool_fields = {key: item[key] for key in ("tool_calls", "tool_call_id") if item.get(key)}
    content = item.get("content", item.get("value", None if tool_fields else ""))
    return [{"role": _ROLES[speaker], "content": content, **tool_fields}]


def _has_parts(message: Message) -> bool:
    return not isinstance(message["content"], str)


def _reference(conversation: Conversation, turn: int) -> str | None:
    """The turn's first reply, since that is what a model is asked for."""
    following = conversation.messages[conversation.starts[turn] + 1 :][:1]
    return without_reasoning(text_of(following[0])) if following and following[0]["role"] == "assistant" else None
