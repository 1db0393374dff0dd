"""Why one call to one endpoint failed, read from the many ways in which servers say it."""

import re
from dataclasses import dataclass
from typing import Literal

FailureKind = Literal[
    "connection",
    "timeout",
    "rate_limit",
    "authentication",
    "not_found",
    "unavailable",
    "incomplete",
    "server",
    "overflow",
    "template",
    "unsupported",
    "invalid",
]

_MAX_DETAIL = 400
_BY_STATUS: dict[int, FailureKind] = {
    401: "authentication",
    402: "authentication",
    403: "authentication",
    404: "not_found",
    405: "not_found",
    408: "timeout",
    413: "overflow",
    429: "rate_limit",
}
_BY_WORDING: dict[FailureKind, str] = {
    "overflow": r"context[ _](length|size|window)|max[-_]model[-_]len|(prompt|input) is too long|too many tokens"
    r"|`inputs` tokens|max_(completion_)?tokens.{0,30}too large",
    "template": r"must alternate|system (role|message|prompt).{0,40}(support|beginning|first)|support.{0,20}system"
    r"|only user and assistant roles|unexpected role|tool.call.id.{0,80}(length|\b9\b)",
    "not_found": r"server is pinned to|model.{0,80}(does not exist|not found)",
    "unsupported": r"(not|n't) (currently )?support|unsupported|--enable-auto-tool-choice|--tool-call-parser|--jinja"
    r"|not a multimodal|at most \d+ image|only supported by|unexpected fields",
}
_CONTEXT_LIMIT = re.compile(r"(?:context (?:length|size) (?:is |\()|takes at most |max_model_len=|must be <= )(\d+)")


class EndpointFailure(Exception):
    """What a backend raises. It leads to a retry or a fallback, and reaches callers only as an `Attempt`."""

    def __init__(
        self, kind: FailureKind, detail: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        self.kind: FailureKind = kind
        self.detail = " ".join(detail.split())[:_MAX_DETAIL]
        self.status = status
        self.retry_after = retry_after
        super().__init__(self.detail)

    @property
    def context_limit(self) -> int | None:
        """The context length that an overflow message states."""
        found = _CONTEXT_LIMIT.search(self.detail)
        return int(found[1]) if found else None


@dataclass(frozen=True, slots=True)
class Attempt:
    """A model that was tried and gave no complete answer."""

    model: str
    kind: FailureKind
    detail: str
    status: int | None = None
    retry_after: float | None = None

    def __str__(self) -> str:
        return f"{self.model}: {self.kind}{f' ({self.status})' if self.status else ''}: {self.detail}"


def classify(status: int | None, detail: str) -> FailureKind:
    """The kind of an HTTP error, or with no status, of an error inside a stream."""
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if detail.lstrip().startswith("<") or (status and (status < 400 or status > 501)):
        return "unavailable"
    for kind, wording in _BY_WORDING.items():
        if re.search(wording, detail[:_MAX_DETAIL], re.IGNORECASE):
            return kind
    return "invalid" if status in (400, 422) else "server"
