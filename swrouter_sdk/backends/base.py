"""The one interface through which a model is called."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Sequence
from typing import Any, ClassVar, NamedTuple

Body = dict[str, Any]
"""An OpenAI chat request: `model`, `messages`, `stream` and any other options."""


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Delta(NamedTuple):
    """A piece of a reply. A reply is complete once a piece has had a `finish_reason`."""

    text: str = ""
    reasoning: str = ""
    tool_calls: Sequence[dict[str, Any]] = ()
    """Fragments in OpenAI's streamed form, each with its `index`."""
    finish_reason: str | None = None
    usage: Usage | None = None
    logprobs: Sequence[dict[str, Any]] = ()


class Backend(ABC):
    """Calls one model. Every fault of the model or its server is raised as an `EndpointFailure`."""

    may_drop_input: ClassVar[bool] = False
    """Whether it might ignore tools or images without saying so, and has to be probed."""

    @abstractmethod
    def generate(self, body: Body) -> Generator[Delta, None, None]:
        """Yield the reply. Closing the generator ends the work."""

    async def agenerate(self, body: Body) -> AsyncGenerator[Delta, None]:
        """The same without blocking the event loop. By default it drives `generate` from a thread."""
        deltas = self.generate(body)

        def close(step: asyncio.Future[Delta | None]) -> None:
            if not step.cancelled():
                step.exception()  # Nobody is waiting for it any more.
                deltas.close()

        while True:
            step = asyncio.ensure_future(asyncio.to_thread(next, deltas, None))
            try:
                if (delta := await asyncio.shield(step)) is None:
                    return
                yield delta
            except BaseException:
                # A generator cannot be closed while its thread is inside it.
                step.add_done_callback(close)
                raise

    def context_window(self) -> int | None:
        """Ask the model for its context length. None means that it does not say."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release connections."""

    async def aclose(self) -> None:
        self.close()
