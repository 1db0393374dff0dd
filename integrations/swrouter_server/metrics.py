"""Prometheus metrics. Labels are the pool's names and fixed words, never a client's text."""

import os
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from swrouter_sdk import Reply
from swrouter_sdk.failures import Attempt

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_ROUTING_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_ANSWER_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self, models: Iterable[str]) -> None:
        self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"swrouter_{name}", meaning, labels, registry=self._registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"swrouter_{name}_seconds", meaning, labels, registry=self._registry, buckets=buckets)

        totals = (
            counter("turns", "Requests answered completely.", "model"),
            counter("fallbacks", "Requests answered after another model failed.", "model"),
            counter("tokens_sent", "Prompt tokens, as the model reported them, or else estimated.", "model"),
            counter("tokens_saved", "Estimated tokens of history left out.", "model"),
            counter("tokens_received", "Answer tokens, as the model reported them.", "model"),
            counter("cost_dollars", "Cost at the pool file's prices.", "model"),
        )
        # Made now, so that each series starts at zero and its first increase shows in a rate.
        self._totals = {model: [total.labels(model) for total in totals] for model in models}
        self._failures = counter("endpoint_failures", "Calls to a model that failed.", "model", "kind")
        self._errors = counter("errors", "Requests that were refused, failed or were abandoned.", "code")
        self._degraded = counter("encoder_failures", "Requests answered without the window's encoder.")
        self.log_failures = counter("log_failures", "Turns that could not be written to the conversation log.")
        self._routing = histogram("routing", "Time to pick the turns and the model.", _ROUTING_BUCKETS)
        self._first_token = histogram("first_token", "Time to a stream's first piece.", _ANSWER_BUCKETS, "model")
        self._answer = histogram("answer", "Time to a complete answer.", _ANSWER_BUCKETS, "model")

    def count_reply(self, reply: Reply, seconds: float) -> None:
        selection, usage = reply.decision.selection, reply.usage
        sent, received = (usage.input_tokens, usage.output_tokens) if usage else (selection.tokens, 0)
        amounts = (1, bool(reply.attempts), sent, selection.tokens_saved, received, reply.cost or 0)
        for total, amount in zip(self._totals[reply.model], amounts, strict=True):
            if amount > 0:
                total.inc(amount)
        if selection.degraded:
            self._degraded.inc()
        self.count_failures(reply.attempts)
        self._routing.observe(reply.decision.seconds)
        self._answer.labels(reply.model).observe(seconds)

    def count_first_token(self, model: str, seconds: float) -> None:
        self._first_token.labels(model).observe(seconds)

    def count_failures(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self._failures.labels(attempt.model, attempt.kind).inc()

    def count_error(self, code: str) -> None:
        self._errors.labels(code).inc()

    def render(self) -> bytes:
        """The text that Prometheus scrapes: with several workers, their sum."""
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
