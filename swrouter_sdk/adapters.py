"""What the framework adapters share."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from swrouter_sdk.errors import ConfigError, InvalidRequestError
from swrouter_sdk.reply import Reply
from swrouter_sdk.window import SimilarityWindow, WindowSettings

METADATA_KEY = "swrouter"


def describe(reply: Reply) -> dict[str, Any]:
    """The decision behind a reply as JSON-ready data, to store with its message under `METADATA_KEY`."""
    attempts = [asdict(attempt) for attempt in reply.attempts]
    return {**reply.decision.to_dict(), "model": reply.model, "attempts": attempts, "cost": reply.cost}


def routing_options(options: Mapping[str, Any], replies: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """A framework's call options as the router's. `replies` is each earlier reply's metadata, newest first."""
    routed = {key: value for key, value in options.items() if value is not None and key != "stream"}
    if (model := routed.pop("model", None)) is not None:
        if model not in routed.get("allow", [model]):
            raise InvalidRequestError(f"model is {model!r}, which is not in allow. Add it there, or name another.")
        routed["allow"] = [model]
    routed.setdefault("previous_model", next(iter(replies), {}).get(METADATA_KEY, {}).get("model"))
    return routed


def tool_options(tools: list[dict[str, Any]], choice: Any) -> dict[str, Any]:
    """`tools` and `tool_choice` as OpenAI spells them. Frameworks also say "any", True, or a tool's name."""
    if not tools or not choice:
        return {"tools": tools}
    if choice in ("any", True):
        choice = "required"
    elif isinstance(choice, str) and choice not in ("auto", "none", "required"):
        names = [tool.get("function", {}).get("name") for tool in tools]
        if choice not in names:
            raise InvalidRequestError(f"tool_choice is {choice!r}, but the tools are {names}. Name one of them.")
        choice = {"type": "function", "function": {"name": choice}}
    return {"tools": tools, "tool_choice": choice}


def resolve_window(window: SimilarityWindow | None, options: Mapping[str, Any]) -> SimilarityWindow:
    """The window that a memory was given, or one made from `SimilarityWindow`'s options."""
    if window is None:
        if not options:
            return shared_window(WindowSettings())
        window = SimilarityWindow(**options)
        return shared_window(window.settings) if window.portable else window
    if options:
        raise ConfigError(f"Pass window or its options, not both. Move {', '.join(options)} to SimilarityWindow(...).")
    return window


@lru_cache(maxsize=16)
def shared_window(settings: WindowSettings) -> SimilarityWindow:
    """Web apps make a memory for each request, and a new window would embed the whole history again."""
    return SimilarityWindow.from_settings(settings)
