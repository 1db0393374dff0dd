"""Limits on one request, far above real use, so that absurd input is refused before it costs anything."""

from typing import Any

from swrouter_sdk.errors import InvalidRequestError

MAX_MESSAGES = 50_000
MAX_CHARACTERS = 64_000_000
MAX_NESTING = 64


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidRequestError(f"The request has over {limit:,} {what}, which is the limit. Send less.")


def measure(value: Any, depth: int = 0) -> int:
    """Count the characters in a JSON-like value, refusing one that nests too deeply."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, list | tuple):
        return 1
    check_size("levels of nesting", depth, MAX_NESTING)
    return sum([measure(item, depth + 1) for item in value])
