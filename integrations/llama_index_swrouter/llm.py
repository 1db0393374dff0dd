"""`SWRouterLLM`: a whole pool as one LlamaIndex LLM."""

import contextlib
import json
import os
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from typing import Any, Self, TypeVar

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, CompletionResponse, LLMMetadata, ToolCallBlock
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.llms.utils import parse_partial_json
from llama_index.core.tools import BaseTool
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt

from llama_index_swrouter.messages import ROLES, to_openai
from llama_index_swrouter.replies import Accumulator, to_completion, to_response
from swrouter_sdk import SWRouter
from swrouter_sdk.adapters import METADATA_KEY, routing_options, tool_options
from swrouter_sdk.errors import ProviderError

T = TypeVar("T")

_CALL_FIELDS = ("model", "allow", "cost_weight", "temperature", "max_tokens")
_UNKNOWN_CONTEXT = 128_000
_ESTIMATED_SHARE = 0.6
"""LlamaIndex fills a context to the brim by its own count. The router's estimate of that text is higher."""
_ANSWER_TOKENS = 512


class SWRouterLLM(FunctionCallingLLM):
    """Answers with the best model in a pool. A reply's `message.additional_kwargs["swrouter"]` holds the decision.

    A call's keyword arguments override the fields below, and any other OpenAI chat option passes through.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    router: SWRouter = Field(exclude=True)
    model: str | None = None
    """The name of an endpoint to force."""
    allow: list[str] | None = None
    cost_weight: NonNegativeFloat | None = None
    temperature: float | None = None
    max_tokens: PositiveInt | None = None
    context_window: PositiveInt | None = None
    """How far LlamaIndex may fill a prompt. The default suits the pool's largest model."""
    additional_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Other options for every call, such as `top_p` or `seed`."""

    # LlamaIndex's own version deletes whatever it cannot pickle from the live object.
    __getstate__ = BaseModel.__getstate__

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] | None = None, **fields: Any) -> Self:
        """Load a pool file, or with no path the embedded SmolLM2 pool."""
        return cls(router=SWRouter.from_config(path), **fields)

    @classmethod
    def class_name(cls) -> str:
        return "SWRouterLLM"

    @property
    def metadata(self) -> LLMMetadata:
        names = [self.model] if self.model else self.allow or self.router.members
        members = [member for name, member in self.router.members.items() if name in names]
        sizes = [int((m.context_window or 0) * (1 if m.endpoint.tokenizer else _ESTIMATED_SHARE)) for m in members]
        context = self.context_window or max(sizes, default=0) or _UNKNOWN_CONTEXT
        answer = max((member.defaults.get("max_tokens", 0) for member in members), default=0)
        return LLMMetadata(
            context_window=context,
            num_output=self.max_tokens or answer or min(_ANSWER_TOKENS, context // 4),
            is_chat_model=True,
            is_function_calling_model=any(member.can["tools"] is not False for member in members),
            model_name=self.model or "swrouter",
        )

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return to_response(self.router.chat(**self._request(messages, kwargs)))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return to_response(await self.router.achat(**self._request(messages, kwargs)))

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Generator[ChatResponse, None, None]:
        return self._stream(self._request(messages, kwargs), lambda response: response)

    @llm_chat_callback()
    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> AsyncGenerator[ChatResponse, None]:
        return self._astream(self._request(messages, kwargs), lambda response: response)

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return to_completion(to_response(self.router.chat(**self._request([ChatMessage(prompt)], kwargs))))

    @llm_completion_callback()
    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return to_completion(to_response(await self.router.achat(**self._request([ChatMessage(prompt)], kwargs))))

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> Generator[CompletionResponse, None, None]:
        return self._stream(self._request([ChatMessage(prompt)], kwargs), to_completion)

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> AsyncGenerator[CompletionResponse, None]:
        return self._astream(self._request([ChatMessage(prompt)], kwargs), to_completion)

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        calls = [block for block in response.message.blocks if isinstance(block, ToolCallBlock)]
        if not calls and error_on_no_tool_call:
            raise ValueError("Expected at least one tool call, but the reply has none.")
        finished = METADATA_KEY in response.message.additional_kwargs
        return [
            ToolSelection(tool_id=c.tool_call_id or "", tool_name=c.tool_name, tool_kwargs=_arguments(c, finished))
            for c in calls
        ]

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        question = [ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg] if user_msg else []
        schemas = [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools]
        options = tool_options(schemas, kwargs.pop("tool_choice", None) or tool_required)
        if tools and not allow_parallel_tool_calls:
            options["parallel_tool_calls"] = False
        return {"messages": [*(chat_history or ()), *question], **options, **kwargs}

    def _validate_chat_with_tools_response(
        self, response: ChatResponse, tools: Sequence[BaseTool], allow_parallel_tool_calls: bool = False, **kwargs: Any
    ) -> ChatResponse:
        message = response.message
        if not allow_parallel_tool_calls:  # Many servers ignore the option.
            for extra in [block for block in message.blocks if isinstance(block, ToolCallBlock)][1:]:
                message.blocks.remove(extra)
                message.additional_kwargs["tool_calls"].pop()
        return response

    def _request(self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]) -> dict[str, Any]:
        fields = {name: value for name in _CALL_FIELDS if (value := getattr(self, name)) is not None}
        replies = (message.additional_kwargs for message in reversed(messages) if ROLES[message.role] == "assistant")
        return {"messages": to_openai(messages), **routing_options(self.additional_kwargs | fields | kwargs, replies)}

    def _stream(self, request: dict[str, Any], convert: Callable[[ChatResponse], T]) -> Generator[T, None, None]:
        so_far = Accumulator()
        with contextlib.closing(self.router.stream(**request)) as chunks:
            for chunk in chunks:
                yield convert(so_far.add(chunk))

    async def _astream(self, request: dict[str, Any], convert: Callable[[ChatResponse], T]) -> AsyncGenerator[T, None]:
        so_far = Accumulator()
        async with contextlib.aclosing(self.router.astream(**request)) as chunks:
            async for chunk in chunks:
                yield convert(so_far.add(chunk))


def _arguments(call: ToolCallBlock, finished: bool) -> dict[str, Any]:
    if isinstance(call.tool_kwargs, dict):
        return call.tool_kwargs
    with contextlib.suppress(ValueError):
        # A finished call is never repaired: its tool would run on half of an argument.
        arguments = json.loads(call.tool_kwargs, strict=False) if finished else parse_partial_json(call.tool_kwargs)
        if isinstance(arguments, dict):
            return arguments
    if finished:
        raise ProviderError(f"The arguments for {call.tool_name!r} are not a JSON object. If cut, raise max_tokens.")
    return {}
