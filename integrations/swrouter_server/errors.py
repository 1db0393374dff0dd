"""Errors in OpenAI's shape. They tell a client what to change, and nothing about where the models run."""

import logging
import math
import re
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from swrouter_sdk.errors import (
    ContextOverflowError,
    InvalidRequestError,
    NoCapableModelError,
    ProviderError,
    StreamInterruptedError,
)

logger = logging.getLogger("swrouter")

_ADDRESS = re.compile(r"\w{1,16}://[^\s'\"<>]+|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers or {}

    @property
    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self.code}}


def invalid(message: str) -> ApiError:
    return ApiError(400, "invalid_request", message)


def translate(error: Exception, private_hosts: Sequence[str]) -> ApiError:
    """The client's view of any error. `private_hosts` are cut from what an endpoint said."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ProviderError):
        return _pool_failure(error)
    if isinstance(error, InvalidRequestError):
        codes = {ContextOverflowError: "context_length_exceeded", NoCapableModelError: "no_capable_model"}
        message = _ADDRESS.sub("[address]", str(error))
        for host in private_hosts:
            message = message.replace(host, "[address]")
        return ApiError(400, codes.get(type(error), "invalid_request"), message)
    # Not the error's message, which may quote the user.
    logger.error("A request raised %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return ApiError(500, "internal_error", "The server failed on this request. Its log says where.")


def _pool_failure(error: ProviderError) -> ApiError:
    # Not the attempts' details: they can hold a proxy's page, an account's name or part of a key.
    causes = "; ".join(f"{a.model}: {a.kind}{f' ({a.status})' if a.status else ''}" for a in error.attempts)
    if isinstance(error, StreamInterruptedError):
        return ApiError(502, "stream_interrupted", f"The stream broke, so the answer is incomplete. {causes}")
    message = f"Every model failed. {causes}"
    kinds = {attempt.kind for attempt in error.attempts}
    if kinds == {"rate_limit"}:
        wait = math.ceil(min(attempt.retry_after or 1 for attempt in error.attempts))
        return ApiError(429, "rate_limit_exceeded", message, {"Retry-After": str(wait)})
    return ApiError(504 if kinds == {"timeout"} else 502, "all_models_failed", message)
