"""One request's walk down the ranking. It does no I/O itself: it yields steps for `steps` to run."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from swrouter_sdk import verify
from swrouter_sdk.decision import Decision
from swrouter_sdk.endpoint import Feature, Quirk
from swrouter_sdk.errors import (
    AllModelsFailedError,
    ContextOverflowError,
    InvalidRequestError,
    NoCapableModelError,
    StreamInterruptedError,
    SWRouterError,
)
from swrouter_sdk.failures import Attempt, EndpointFailure
from swrouter_sdk.member import Member
from swrouter_sdk.quirks import adapt, next_quirk
from swrouter_sdk.reply import Chunk, Draft
from swrouter_sdk.request import features_needed
from swrouter_sdk.selection import Selection
from swrouter_sdk.steps import Block, Open, Read, Steps
from swrouter_sdk.window import SimilarityWindow

logger = logging.getLogger("swrouter")

_OUTAGES = ("connection", "timeout", "rate_limit", "authentication", "not_found", "unavailable", "incomplete")
_SERVER_ERRORS_BEFORE_PING = 3
_SHRINK = 0.7
_READ = Read()


class Dispatch:
    def __init__(
        self,
        members: Mapping[str, Member],
        window: SimilarityWindow,
        decision: Decision,
        selection: Selection,
        options: Mapping[str, Any],
        *,
        stream: bool,
    ) -> None:
        """`selection` is the window before it was cut to any model's context, since a fallback may have more room."""
        self._members = members
        self._window = window
        self.decision = decision
        self._selection = selection
        self._options = options
        self._stream = stream
        self._attempts: list[Attempt] = []
        self._shown: Draft | None = None

    def steps(self) -> Steps:
        waiting = [self._members[name] for name in self.decision.ranking]
        while waiting:
            # A model may have begun to cool down since the decision.
            member = min(waiting, key=lambda member: member.health.cooling)
            waiting.remove(member)
            began = member.health.begin()
            try:
                yield from self._ask(member)
                return
            except EndpointFailure as failure:
                self._attempts.append(
                    Attempt(member.name, failure.kind, failure.detail, failure.status, failure.retry_after)
                )
                # Not the detail: a server's message may quote the user.
                logger.warning("Endpoint %r failed: %s (status %s)", member.name, failure.kind, failure.status)
                yield from _update_health(member, failure, began)
                if self._shown is not None:
                    message = f"The stream broke after it began: {self._attempts[-1]}"
                    raise StreamInterruptedError(message, self._attempts, self._shown.text) from None
                if failure.kind == "invalid":
                    raise InvalidRequestError(f"{member.name} refused the request: {failure.detail}") from None
        raise self._exhausted()

    def _ask(self, member: Member) -> Steps:
        """Call one model, again with less history or plainer messages if it asks for that."""
        selection, quirks = self._selection, member.quirks
        if member.claim_discovery():
            yield Block(member.discover)
        while True:
            try:
                selection = member.fit(selection, self._options)
            except ContextOverflowError:
                raise EndpointFailure("overflow", f"its context is {member.context_window} tokens") from None
            try:
                yield from self._call(member, selection, quirks)
                return
            except EndpointFailure as failure:
                if self._shown is not None:
                    raise
                if failure.kind == "overflow":
                    member.context_window = member.context_window or failure.context_limit
                if failure.kind == "template" and (quirk := next_quirk(failure.detail, quirks)):
                    quirks |= {quirk}
                elif failure.kind == "overflow" and selection.tokens > (required := selection.required_tokens()):
                    # Servers' own counts are no guide: some report only a lower bound.
                    selection = selection.fit(max(required, int(selection.tokens * _SHRINK)))
                else:
                    raise

    def _call(self, member: Member, selection: Selection, quirks: frozenset[Quirk]) -> Steps:
        options = {**member.defaults, **self._options}
        features = features_needed(selection, options)
        if missing := member.obstacle(features):
            raise EndpointFailure("unsupported", f"it cannot take {missing}")
        if member.backend is None:
            yield Block(member.connect)
        backend = member.connect()
        body = {"model": member.endpoint.model, "messages": adapt(selection.messages, quirks), "stream": self._stream}
        yield Open(backend, {**options, **body})

        # Nothing is shown while the reply might yet prove to have ignored part of the request.
        unproven = [f for f in features if member.can[f] is None and (f == "schemas" or backend.may_drop_input)]
        forced = "tools" in features and verify.must_call_tool(options)
        draft = Draft(member.name, replace(self.decision, selection=selection), self._attempts)
        held: list[Chunk] = []
        while (delta := (yield _READ)) is not None:
            if (chunk := draft.add(delta)) is None:
                continue
            if chunk.tool_calls:
                forced = False
                if "tools" in unproven:
                    unproven.remove("tools")
                    member.can["tools"] = True
            held.append(chunk)
            if self._stream and not (unproven or forced):
                self._shown = draft
                yield from held
                held.clear()
        if draft.finish_reason is None:
            raise EndpointFailure("incomplete", "the reply ended with no finish reason")
        member.health.succeed()
        member.server_errors = 0
        member.quirks |= quirks
        yield from _verify(member, draft, options, features)

        last = draft.finish(draft.usage and member.endpoint.cost(draft.usage.input_tokens, draft.usage.output_tokens))
        if last.reply and not last.reply.tool_calls:
            self._window.prepare(selection.conversation, last.reply.message)
        yield from held
        yield last

    def _exhausted(self) -> SWRouterError:
        causes = "".join(f"\n  {attempt}" for attempt in self._attempts)
        kinds = {attempt.kind for attempt in self._attempts}
        if kinds == {"overflow"}:
            return ContextOverflowError(f"The request is too long for every model. Shorten it.{causes}")
        if kinds <= {"overflow", "unsupported", "template"}:
            return NoCapableModelError(f"No model can take this request:{causes}")
        return AllModelsFailedError(f"Every model failed:{causes}", self._attempts)


def _verify(member: Member, draft: Draft, options: Mapping[str, Any], features: list[Feature]) -> Steps:
    for feature in features:
        if feature == "schemas":
            yield Block(partial(verify.check_format, draft, options["response_format"]))
            member.can[feature] = True
        elif member.can[feature] is None and member.connect().may_drop_input:
            try:
                member.can[feature] = draft.usage is None or (yield Block(partial(verify.reads, member, feature)))
            except EndpointFailure as failure:
                # A refused probe shows a server that speaks up. An outage shows nothing, so it is tried again.
                member.can[feature] = None if failure.kind in _OUTAGES else True
            if member.can[feature] is False:
                raise EndpointFailure("unsupported", f"the server silently drops {feature}")
        if feature == "tools":
            verify.check_tool_choice(draft, options)


def _update_health(member: Member, failure: EndpointFailure, began: float) -> Steps:
    if failure.kind in _OUTAGES:
        member.health.fail(failure, began)
    elif failure.kind == "server":
        # A 500 may be one user's bad history, so only a request of our own can condemn the endpoint.
        member.server_errors += 1
        if member.server_errors >= _SERVER_ERRORS_BEFORE_PING:
            member.server_errors = 0
            try:
                yield Block(partial(verify.ping, member))
                member.health.succeed()
            except EndpointFailure as confirmed:
                if confirmed.kind in (*_OUTAGES, "server"):
                    member.health.fail(confirmed, began)
    else:
        member.health.succeed()
