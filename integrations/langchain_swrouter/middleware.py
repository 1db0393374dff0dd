"""`SimilarityWindowMiddleware`: the window for `create_agent`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_swrouter.memory import select
from langchain_swrouter.messages import to_openai
from swrouter_sdk import Selection, SimilarityWindow
from swrouter_sdk.adapters import resolve_window


class SimilarityWindowMiddleware(AgentMiddleware[Any, Any]):
    """Trims what the model sees at every step. The agent's state, and so its checkpointer, keeps everything.

    Args:
        window: The window to use, such as `router.window`.
        **options: Or the options of a new `SimilarityWindow`, such as `max_tokens`.
    """

    def __init__(self, *, window: SimilarityWindow | None = None, **options: Any) -> None:
        self.window = resolve_window(window, options)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse]
    ) -> ModelResponse:
        trimmed, selection = self._trim(request)
        return self._prepared(handler(trimmed), selection)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        trimmed, selection = await asyncio.to_thread(self._trim, request)
        return self._prepared(await handler(trimmed), selection)

    def _trim(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], Selection | None]:
        system: list[BaseMessage] = [request.system_message] if request.system_message else []
        overhead: dict[str, Any] = {}
        if self.window.settings.max_tokens:
            overhead["tools"] = [convert_to_openai_tool(tool) for tool in request.tools]
            overhead["max_tokens"] = request.model_settings.get("max_tokens", getattr(request.model, "max_tokens", 0))
        kept, selection = select(self.window, [*system, *request.messages], **overhead)
        return request.override(messages=cast(list[AnyMessage], kept[len(system) :])), selection

    def _prepared(self, response: ModelResponse, selection: Selection | None) -> ModelResponse:
        replies = to_openai(response.result)
        if selection and len(replies) == 1 and "tool_calls" not in replies[0]:
            self.window.prepare(selection.conversation, replies[0])
        return response
