"""First-token and stall timeouts. A socket's read timeout cannot do this: keep-alive lines would reset it."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator

import httpx2

from swrouter_sdk.backends.base import Delta
from swrouter_sdk.failures import EndpointFailure


class Deadline:
    """When the next token of a stream is due. Time that the caller spends between tokens does not count.

    An overdue read is broken by shutting its socket down, which costs nothing for each token.
    """

    def __init__(self, first_token: float, stall: float) -> None:
        self._stall = stall
        self._due = time.monotonic() + first_token
        self._missed = f"no first token in {first_token:g} s"
        self._expired = False
        self.paused = False

    def resume(self, after: Delta) -> None:
        if after.text or after.reasoning or after.tool_calls:
            self._due = time.monotonic() + self._stall
            self._missed = "the stream stalled"
        self.paused = False

    def watched_by_thread(self, response: httpx2.Response) -> contextlib.AbstractContextManager[None]:
        done = threading.Event()

        def watch() -> None:
            while (wait := self._enforce(response)) and not done.wait(wait):
                pass

        threading.Thread(target=watch, name="swrouter-deadline", daemon=True).start()
        return self._as_timeout(done.set)

    def watched_by_loop(self, response: httpx2.Response) -> contextlib.AbstractContextManager[None]:
        loop = asyncio.get_running_loop()
        timer: asyncio.Handle

        def watch() -> None:
            nonlocal timer
            if wait := self._enforce(response):
                timer = loop.call_later(wait, watch)

        timer = loop.call_soon(watch)
        return self._as_timeout(lambda: timer.cancel())

    def _enforce(self, response: httpx2.Response) -> float | None:
        """The seconds until the next look, or None once the connection is broken."""
        remaining = self._stall if self.paused else self._due - time.monotonic()
        if remaining > 0:
            return min(remaining, self._stall)
        self._expired = True
        connection = response.extensions["network_stream"].get_extra_info("socket")
        # A copy, because uvloop's sockets have no shutdown of their own.
        with contextlib.suppress(OSError), socket.socket(fileno=socket.dup(connection.fileno())) as copy:
            copy.shutdown(socket.SHUT_RDWR)
        return None

    @contextlib.contextmanager
    def _as_timeout(self, stop_watching: Callable[[], None]) -> Iterator[None]:
        try:
            yield
        except Exception:
            if not self._expired:
                raise
        finally:
            stop_watching()
        if self._expired:
            raise EndpointFailure("timeout", self._missed)
