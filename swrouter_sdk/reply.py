"""What a call returns, and how a backend's deltas become it."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swrouter_sdk.backends.base import Delta, Usage
from swrouter_sdk.decision import Decision
from swrouter_sdk.failures import Attempt
from swrouter_sdk.reasoning import ReasoningSplitter


@dataclass(frozen=True)
class Reply:
    text: str
    model: str
    """The name of the model that answered. After a fallback it is not `decision.model`."""
    decision: Decision
    """Its selection is what `model` was sent."""
    usage: Usage | None
    """None if the server reported none."""
    finish_reason: str
    reasoning: str = ""
    tool_calls: Sequence[dict[str, Any]] = ()
    attempts: tuple[Attempt, ...] = ()
    """The calls that failed before this one."""
    cost: float | None = None
    """Dollars, if the endpoint has prices and reported usage."""
    logprobs: Sequence[dict[str, Any]] = field(default=(), repr=False)

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a message to append to the history."""
        if self.tool_calls:
            return {"role": "assistant", "content": self.text or None, "tool_calls": list(self.tool_calls)}
        return {"role": "assistant", "content": self.text}


class Chunk(NamedTuple):
    """A piece of a streamed reply. All pieces come from one model, and only the last has `reply`."""

    text: str
    reasoning: str
    tool_calls: Sequence[dict[str, Any]]
    """Fragments in OpenAI's streamed form. A call's first fragment has its id, and no later one does."""
    model: str
    decision: Decision
    attempts: tuple[Attempt, ...]
    reply: Reply | None = None


class Draft:
    """One model's reply as it arrives."""

    def __init__(self, model: str, decision: Decision, attempts: Sequence[Attempt]) -> None:
        self._origin = (model, decision, tuple(attempts))
        self._splitter = ReasoningSplitter()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._logprobs: list[dict[str, Any]] = []
        self._calls: list[dict[str, Any]] = []
        self._slots: dict[int, int] = {}
        self.finish_reason: str | None = None
        self.usage: Usage | None = None

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def called(self) -> list[str]:
        return [call["function"]["name"] for call in self._calls]

    def add(self, delta: Delta) -> Chunk | None:
        """Take a delta in, and return what of it the caller should see."""
        self.finish_reason = delta.finish_reason or self.finish_reason
        self.usage = delta.usage or self.usage
        self._logprobs += delta.logprobs
        thought, text = self._splitter.feed(delta.text, last=self.finish_reason is not None)
        reasoning = delta.reasoning + thought
        if not (text or reasoning or delta.tool_calls):
            return None
        self._text.append(text)
        self._reasoning.append(reasoning)
        return Chunk(text, reasoning, [self._add_call(fragment) for fragment in delta.tool_calls], *self._origin)

    def finish(self, cost: float | None) -> Chunk:
        model, decision, attempts = self._origin
        finish_reason = "tool_calls" if self._calls and self.finish_reason == "stop" else self.finish_reason or "stop"
        calls = tuple(
            {**call, "function": {**call["function"], "arguments": "".join(call["function"]["arguments"]) or "{}"}}
            for call in self._calls
        )
        reasoning = "".join(self._reasoning)
        reply = Reply(
            self.text, model, decision, self.usage, finish_reason, reasoning, calls, attempts, cost, self._logprobs
        )
        return Chunk("", "", (), *self._origin, reply)

    def _add_call(self, fragment: dict[str, Any]) -> dict[str, Any]:
        name, arguments = fragment["function"].get("name") or "", fragment["function"].get("arguments") or ""
        slot = self._slots.get(fragment["index"])
        # Some servers give every parallel call index 0, and some give no id.
        if slot is None or (name and fragment.get("id") not in (None, "", self._calls[slot]["id"])):
            slot = self._slots[fragment["index"]] = len(self._calls)
            call = {key: value for key, value in fragment.items() if key != "index"}
            call |= {"id": fragment.get("id") or f"call_{uuid.uuid4().hex[:24]}", "type": "function"}
            self._calls.append({**call, "function": {"name": name, "arguments": [arguments]}})
            return {**call, "index": slot, "function": {"name": name, "arguments": arguments}}
        function = self._calls[slot]["function"]
        function["arguments"].append(arguments)
        if name and not function["name"]:
            function["name"] = name
            return {"index": slot, "function": {"name": name, "arguments": arguments}}
        return {"index": slot, "function": {"arguments": arguments}}
