"""`SimilarityWindowMemory`: the window as a Runnable, for any chat model."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import BaseMessage, MessageLikeRepresentation, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig

from langchain_swrouter.errors import as_langchain_errors
from langchain_swrouter.messages import one_for_one
from swrouter_sdk import Selection, SimilarityWindow
from swrouter_sdk.adapters import resolve_window

Messages = Iterable[MessageLikeRepresentation] | PromptValue


class SimilarityWindowMemory(Runnable[Messages, list[BaseMessage]]):
    """Keeps the turns that the last question needs. It goes wherever `trim_messages` does, and stores nothing.

    Args:
        window: The window to use, such as `router.window`.
        **options: Or the options of a new `SimilarityWindow`, such as `max_tokens`.
    """

    def __init__(self, *, window: SimilarityWindow | None = None, **options: Any) -> None:
        self.window = resolve_window(window, options)

    def invoke(self, input: Messages, config: RunnableConfig | None = None, **kwargs: Any) -> list[BaseMessage]:
        """The caller's own message objects, in order. `tools` and `max_tokens` count in the window's budget."""

        def trim(messages: Messages) -> list[BaseMessage]:
            return select(self.window, convert_to_messages(messages), **kwargs)[0]

        return self._call_with_config(trim, input, config)


def select(
    window: SimilarityWindow, messages: list[BaseMessage], **options: Any
) -> tuple[list[BaseMessage], Selection | None]:
    """The messages to send. Until there is a question to select by, that is all of them."""
    converted = one_for_one(messages)
    if not any(message["role"] == "user" for message in converted):
        return list(messages), None
    with as_langchain_errors():
        selection = window.select(converted, **options)
    return [messages[position] for position in selection.positions], selection
