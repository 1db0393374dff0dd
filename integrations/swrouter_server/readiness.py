"""Whether this replica can reach a model."""

import asyncio
import time
from collections.abc import Iterable

from swrouter_sdk.failures import EndpointFailure
from swrouter_sdk.member import Member

_FRESH_SECONDS = 2.0


class Readiness:
    """Asks for a model listing, which costs no tokens.

    Cool-downs would be the wrong guide: they say nothing before the first call, and a replica that gets no
    traffic would never learn that a model is back.
    """

    def __init__(self, members: Iterable[Member]) -> None:
        self._members = list(members)
        self._ready = False
        self._known_until = 0.0
        self._probing = asyncio.Lock()

    def note(self, ready: bool) -> None:
        self._ready, self._known_until = ready, time.monotonic() + _FRESH_SECONDS

    async def check(self) -> bool:
        # Anyone may ask, so many questions must not become many calls to the models.
        async with self._probing:
            if time.monotonic() >= self._known_until:
                members = sorted(self._members, key=lambda member: member.health.cooling)
                self.note(await asyncio.to_thread(any, map(_reachable, members)))
            return self._ready


def _reachable(member: Member) -> bool:
    try:
        member.connect().context_window()
    except EndpointFailure as failure:
        # A server that has no listing, or that limits its rate, is still there.
        return failure.kind in ("not_found", "rate_limit", "invalid", "unsupported")
    return True
