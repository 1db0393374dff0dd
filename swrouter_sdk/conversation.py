"""OpenAI-style messages, checked and grouped into turns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from swrouter_sdk.errors import InvalidRequestError
from swrouter_sdk.limits import MAX_CHARACTERS, MAX_MESSAGES, check_size, measure
from swrouter_sdk.reasoning import without_reasoning

Message = Mapping[str, Any]

SYSTEM_ROLES = ("system", "developer")


@dataclass(frozen=True, slots=True, repr=False)
class Conversation:
    """A snapshot of a chat. Its last turn is the current one.

    A greeting ahead of the first user message belongs to turn 0. System messages belong to no turn.
    """

    messages: list[Message]
    starts: list[int]
    """Where each turn's user message is."""
    system: list[int]
    """Where the system and developer messages are."""
    questions: list[str]
    """Each turn's user text."""
    replies: list[str]
    """Each turn's replies, tool arguments and tool results as one text, without reasoning."""

    @property
    def current(self) -> int:
        """The current turn's index, which is also the number of earlier turns."""
        return len(self.starts) - 1

    @property
    def in_tool_loop(self) -> bool:
        return any(message["role"] == "tool" for message in self.messages[self.starts[-1] :])

    @property
    def system_text(self) -> str:
        return "\n".join([text_of(self.messages[position]) for position in self.system])

    def positions(self, turn: int) -> list[int]:
        """Where a turn's messages are."""
        start = self.starts[turn] if turn else 0
        stop = self.starts[turn + 1] if turn < self.current else len(self.messages)
        return [position for position in range(start, stop) if self.messages[position]["role"] not in SYSTEM_ROLES]


def parse(messages: Iterable[Message]) -> Conversation:
    """Group messages into turns, or raise an error that names the faulty message."""
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        raise InvalidRequestError('Pass a list of messages, such as [{"role": "user", "content": "Hello"}].')
    snapshot = list(messages)
    check_size("messages", len(snapshot), MAX_MESSAGES)
    starts: list[int] = []
    system: list[int] = []
    questions: list[str] = []
    said: list[str] = []
    spoken = [said]
    calls: list[Any] = []
    size = 0
    # This loop is most of a turn's cost on a long history, so plain messages take the shortest path through it.
    for position, message in enumerate(snapshot):
        try:
            role = message["role"]
            text = message.get("content")
            if type(text) is str and len(message) == 2:
                size += len(text)
            else:
                size += measure(dict(message))
                text = text_of(message)
            if role == "user":
                starts.append(position)
                questions.append(text)
                spoken.append(said := [])
                calls.clear()
            elif role == "assistant":
                said.append(without_reasoning(text))
                if "tool_calls" in message:
                    for call in calls_of(message):
                        calls.append(call.get("id"))
                        said.append(text_of_call(call))
            elif role == "tool":
                if message.get("tool_call_id") not in calls:
                    raise _faulty(position, "is a tool result whose tool_call_id matches no call in its turn")
                said.append(text)
            elif role in SYSTEM_ROLES:
                system.append(position)
            else:
                raise _faulty(position, f"has the role {role!r:.40}; use system, developer, user, assistant or tool")
        except (AttributeError, KeyError, TypeError):
            raise _faulty(position, "is not an OpenAI-style dict with a role, and text or parts as content") from None
    check_size("characters", size, MAX_CHARACTERS)
    if not starts:
        raise InvalidRequestError("The conversation has no user message, so there is nothing to answer.")
    return Conversation(snapshot, starts, system, questions, list(map("\n".join, spoken[1:])))


def text_of(message: Message) -> str:
    """A message's text, whether its content is a string, parts or null."""
    content = message.get("content")
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join([part["text"] for part in parts_of(message) if part["type"] == "text"])


def parts_of(message: Message) -> Sequence[Mapping[str, Any]]:
    """A message's content as a list of parts."""
    content = message.get("content")
    if content is None or content == "":
        return []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def calls_of(message: Message) -> Sequence[Mapping[str, Any]]:
    return (message["role"] == "assistant" and message.get("tool_calls")) or ()


def text_of_call(call: Mapping[str, Any]) -> str:
    """A tool call's name and arguments."""
    return " ".join(map(str, call[call.get("type") or "function"].values()))


def has_image(message: Message) -> bool:
    content = message.get("content")
    return not isinstance(content, str) and any(part["type"] in ("image_url", "image") for part in content or ())


def _faulty(position: int, fault: str) -> InvalidRequestError:
    return InvalidRequestError(f"messages[{position}] {fault}.")
