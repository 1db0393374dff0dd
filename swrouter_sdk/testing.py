"""A fake endpoint for your own tests. It needs no server, key or language model."""

import re
from collections.abc import Callable, Generator, Mapping
from typing import Any

from swrouter_sdk.backends.base import Backend, Body, Delta, Usage
from swrouter_sdk.backends.wire import read_delta
from swrouter_sdk.endpoint import Endpoint
from swrouter_sdk.tokens import count_messages

Answer = str | Mapping[str, Any]


class FakeBackend(Backend):
    """Answers with a text, an assistant message, or a function from the request to either.

    The function may raise `EndpointFailure` to act out a fault. `requests` records every call.
    """

    def __init__(self, reply: Answer | Callable[[Body], Answer]) -> None:
        self._reply = reply
        self.requests: list[Body] = []

    def generate(self, body: Body) -> Generator[Delta, None, None]:
        self.requests.append(body)
        answer = self._reply(body) if callable(self._reply) else self._reply
        whole = read_delta({"choices": [{"message": {"content": answer} if isinstance(answer, str) else answer}]})
        words = re.findall(r"\S+\s*|\s+", whole.text)
        yield Delta(reasoning=whole.reasoning)
        yield from map(Delta, words)
        usage = Usage(count_messages(body["messages"]), len(words) + len(whole.tool_calls))
        yield Delta(tool_calls=whole.tool_calls, finish_reason="stop", usage=usage)


def fake_endpoint(name: str = "fake", reply: Answer | Callable[[Body], Answer] = "OK", **settings: Any) -> Endpoint:
    """An endpoint whose `backend` is a `FakeBackend`. `settings` are `Endpoint`'s fields."""
    return Endpoint(**{"name": name, "model": name, "backend": FakeBackend(reply), **settings})
