"""A cool-down for a failing endpoint."""

import time

from swrouter_sdk.failures import EndpointFailure

_FIRST_COOL_DOWN = 2.0
_LONGEST_COOL_DOWN = 60.0
_LONGEST_RETRY_AFTER = 300.0


class Health:
    """A cooling endpoint goes to the back of every ranking. Afterwards one request finds out if it is well."""

    def __init__(self) -> None:
        self._cool_down = 0.0
        self._until = 0.0
        self._failed_at = float("-inf")

    @property
    def cooling(self) -> bool:
        return self._cool_down > 0 and time.monotonic() < self._until

    def begin(self) -> float:
        """Note that a call starts, and return the time to pass to `fail`."""
        now = time.monotonic()
        self._until = max(self._until, now + self._cool_down)
        return now

    def succeed(self) -> None:
        self._cool_down = self._until = 0.0

    def fail(self, failure: EndpointFailure, began: float) -> None:
        # Calls that were in flight together are one outage, and lengthen the cool-down once.
        if began >= self._failed_at or not self._cool_down:
            self._cool_down = min(2 * self._cool_down or _FIRST_COOL_DOWN, _LONGEST_COOL_DOWN)
        self._failed_at = time.monotonic()
        self._until = self._failed_at + min(failure.retry_after or self._cool_down, _LONGEST_RETRY_AFTER)
