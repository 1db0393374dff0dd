"""First-token and stall timeouts. A socket's read timeout cannot do this: keep-alive lines would reset it."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from swrouter_sdk.backends.base import Delta
from swrouter_sdk.failures import EndpointFailure


class Deadline:
    """When the next token of a stream is due. Time that the caller spends between tokens does not count."""

    def __init__(self, first_token: float, stall: float) -> None:
        self._stall = stall
        self._due = time.monotonic() + first_token
        self._missed = f"no first token in {first_token:g} s"
        self.paused = False

    @property
    def remaining(self) -> float:
        return self._stall if self.paused else self._due - time.monotonic()

    def resume(self, after: Delta) -> None:
        if after.text or after.reasoning or after.tool_calls:
            self._due = time.monotonic() + self._stall
            self._missed = "the stream stalled"
        self.paused = False

    def failure(self) -> EndpointFailure:
        return EndpointFailure("timeout", self._missed)

    @contextlib.contextmanager
    def enforced_on(self, connection: socket.socket) -> Iterator[None]:
        """Break a blocking read that outlasts the deadline."""
        done, expired = threading.Event(), threading.Event()

        def watch() -> None:
            while not done.wait(min(self.remaining, self._stall)):
                if self.remaining <= 0:
                    expired.set()
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
                    return

        threading.Thread(target=watch, name="swrouter-deadline", daemon=True).start()
        try:
            yield
        except Exception:
            if not expired.is_set():
                raise
        finally:
            done.set()
        if expired.is_set():
            raise self.failure()

    async def enforced_over(self, events: AsyncIterator[object]) -> AsyncGenerator[object, None]:
        """The same for an async read. One timer serves the whole stream: one for each token would slow it."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def watch() -> None:
            nonlocal timer
            remaining = self.remaining
            if remaining <= 0 and not read.expired():
                read.reschedule(0)
            timer = loop.call_later(remaining if 0 < remaining < self._stall else self._stall, watch)

        timer = loop.call_later(min(self.remaining, self._stall), watch)
        try:
            while True:
                async with asyncio.timeout(None) as read:
                    event = await anext(events)
                yield event
        except StopAsyncIteration:
            return
        except TimeoutError:
            raise self.failure() from None
        finally:
            timer.cancel()
