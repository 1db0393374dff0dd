"""Any LangChain chat model as a member of the pool."""

import contextlib
import inspect
import json
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Any

from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration
from langchain_core.runnables import Runnable, RunnableBinding
from pydantic import SecretStr

from langchain_swrouter.messages import from_openai
from swrouter_sdk import Endpoint, Usage
from swrouter_sdk.backends.base import Backend, Body, Delta
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.failures import EndpointFailure, FailureKind, classify

_SCHEMA_TOOL = "structured_answer"
_FIELDS_FOR = {"max_tokens": ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")}
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "normalized_finish_reason")
_FINISH_REASONS = {
    "length": "length",
    "max_tokens": "length",
    "incomplete": "length",
    "content_filter": "content_filter",
    "refusal": "content_filter",
    "safety": "content_filter",
}
_KINDS: dict[type[Exception], FailureKind] = {
    exceptions.ContextOverflowError: "overflow",
    exceptions.IncompleteStreamError: "incomplete",
    exceptions.ModelAuthenticationError: "authentication",
    exceptions.ModelPermissionDeniedError: "authentication",
    exceptions.ModelNotFoundError: "not_found",
    exceptions.ModelRateLimitError: "rate_limit",
    exceptions.ModelTimeoutError: "timeout",
    exceptions.ModelConnectionError: "connection",
    TimeoutError: "timeout",
    ConnectionError: "connection",
    NotImplementedError: "unsupported",
}


def as_endpoint(chat_model: Runnable[Any, Any], /, **settings: Any) -> Endpoint:
    """An endpoint that answers with a LangChain chat model. `settings` are `Endpoint`'s fields.

    The name, the context window and what the model cannot take default to what the model says of itself.
    """
    backend = ChatModelBackend(chat_model)
    model, profile = backend.model, dict(backend.model.profile or {})
    name = model._get_ls_params().get("ls_model_name") or type(model).__name__
    tools = type(model).bind_tools is not BaseChatModel.bind_tools and profile.get("tool_calling")
    defaults: dict[str, Any] = {
        "name": name,
        "model": name,
        "context_window": profile.get("max_input_tokens"),
        "capabilities": {"tools": tools, "images": profile.get("image_inputs")},
    }
    return Endpoint(**defaults | settings, backend=backend)


class ChatModelBackend(Backend):
    """Calls the model's private methods. Its public ones start a run, which would double each token and usage."""

    def __init__(self, chat_model: Runnable[Any, Any]) -> None:
        self.model, self._bound = _unbind(chat_model)

    @property
    def cache_key(self) -> str:
        # Many models leave their identifying parameters empty.
        fields = {name: value for name, value in self.model if isinstance(value, str | int | float | list | dict)}
        return f"{type(self.model).__qualname__} {fields} {self.model._get_llm_string(**self._bound)}"

    def generate(self, body: Body) -> Generator[Delta, None, None]:
        with self._as_failures():
            model, arguments = self._call(body)
            if model.rate_limiter:
                model.rate_limiter.acquire()
            reader = _Reader()
            if body["stream"] and model._should_stream(async_api=False, stream=True, **arguments):
                yield from map(reader.read, model._stream(**arguments))
                yield reader.finish(assume_complete=reader.may_omit_finish(model))
            else:
                yield reader.read(model._generate(**arguments).generations[0])
                yield reader.finish(assume_complete=True)

    async def agenerate(self, body: Body) -> AsyncGenerator[Delta, None]:
        with self._as_failures():
            model, arguments = self._call(body)
            if model.rate_limiter:
                await model.rate_limiter.aacquire()
            reader = _Reader()
            if body["stream"] and model._should_stream(async_api=True, stream=True, **arguments):
                async for chunk in model._astream(**arguments):
                    yield reader.read(chunk)
                yield reader.finish(assume_complete=reader.may_omit_finish(model))
            else:
                yield reader.read((await model._agenerate(**arguments)).generations[0])
                yield reader.finish(assume_complete=True)

    def _call(self, body: Body) -> tuple[BaseChatModel, dict[str, Any]]:
        options = self._bound | {key: value for key, value in body.items() if key not in ("model", "stream")}
        messages, stop = from_openai(options.pop("messages")), options.pop("stop", None)
        tools, choice = options.pop("tools", []), options.pop("tool_choice", None)
        parallel = options.pop("parallel_tool_calls", None)
        if schema := options.pop("response_format", {}).get("json_schema"):
            # Providers spell response formats in their own ways, but all of them bind tools alike.
            function = {"description": "Give the final answer.", "parameters": schema.get("schema", {})}
            tools, choice = [*tools, {"type": "function", "function": {"name": _SCHEMA_TOOL, **function}}], "required"

        # Providers name options differently in a call, but agree on the model's fields.
        fields = type(self.model).model_fields
        update = {"stream_usage": True} if getattr(self.model, "stream_usage", False) is None else {}
        for option in list(options):
            if field := next((name for name in _FIELDS_FOR.get(option, [option]) if name in fields), None):
                update[field] = options.pop(option)
        model = self.model.model_copy(update=update) if update else self.model

        if tools and choice != "none":
            binding: dict[str, Any] = {}
            if choice not in (None, "auto"):
                binding["tool_choice"] = "any" if choice == "required" else choice["function"]["name"]
            if parallel is not None and "parallel_tool_calls" in inspect.signature(model.bind_tools).parameters:
                binding["parallel_tool_calls"] = parallel
            model, bound = _unbind(model.bind_tools(tools, **binding))
            options |= bound
        return model, {"messages": messages, "stop": [stop] if isinstance(stop, str) else stop, **options}

    @contextlib.contextmanager
    def _as_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each provider has its own errors, and any of them should lead to a fallback.
            detail = f"{type(error).__name__}: {error}"
            for _, value in self.model:
                if isinstance(value, SecretStr) and value:
                    detail = detail.replace(value.get_secret_value(), "[key]")
            refused = 400 if isinstance(error, exceptions.ModelInvalidRequestError) else None
            status = getattr(error, "status_code", refused)
            kind = next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), None)
            raise EndpointFailure(kind or classify(status, detail), detail, status=status) from None


class _Reader:
    """Reads one reply, whole or in chunks."""

    def __init__(self) -> None:
        self._finish_reason: str | None = None
        self._usage: Usage | None = None
        self._provider: str | None = None
        self._calls = 0
        self._schema_index: int | None = None

    def read(self, generation: ChatGeneration) -> Delta:
        message = generation.message
        assert isinstance(message, AIMessage)
        self._note_metadata(message, {**(generation.generation_info or {}), **message.response_metadata})
        text, calls = str(message.text), []
        for name, arguments, call_id, index in _fragments(message):
            if index is None:  # A whole call.
                index = self._calls = self._calls - 1
            if name == _SCHEMA_TOOL:
                self._schema_index = index
            if index == self._schema_index:
                text += arguments or ""
            else:
                calls.append({"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}})
        plain = isinstance(message.content, str) and not message.additional_kwargs
        blocks = () if plain else message.content_blocks
        reasoning = "".join(block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")
        return Delta(text, reasoning, calls)

    def may_omit_finish(self, model: BaseChatModel) -> bool:
        if model.require_finish_signal is None and self._provider == "openai":
            return False  # LangChain lets a compatible server's stream end anywhere. The router does not.
        return not model._requires_finish_signal()

    def finish(self, *, assume_complete: bool) -> Delta:
        return Delta(finish_reason=self._finish_reason or ("stop" if assume_complete else None), usage=self._usage)

    def _note_metadata(self, message: AIMessage, metadata: dict[str, Any]) -> None:
        self._provider = metadata.get("model_provider", self._provider)
        if reason := next(filter(None, map(metadata.get, _FINISH_KEYS)), None):
            self._finish_reason = _FINISH_REASONS.get(str(reason).lower(), "stop")
        if usage := message.usage_metadata:
            cached = usage.get("input_token_details", {}).get("cache_read") or 0
            reasoning = usage.get("output_token_details", {}).get("reasoning") or 0
            counts = (usage["input_tokens"], usage["output_tokens"], cached, reasoning)
            self._usage = Usage(*map(sum, zip(counts, self._usage or Usage(0, 0), strict=True)))


def _fragments(message: AIMessage) -> list[tuple[str | None, str | None, str | None, int | None]]:
    if isinstance(message, AIMessageChunk):
        return [(call["name"], call["args"], call["id"], call["index"]) for call in message.tool_call_chunks]
    valid = [
        (call["name"], json.dumps(call["args"], ensure_ascii=False), call["id"], None) for call in message.tool_calls
    ]
    return [*valid, *[(call["name"], call["args"], call["id"], None) for call in message.invalid_tool_calls]]


def _unbind(runnable: Runnable[Any, Any]) -> tuple[BaseChatModel, dict[str, Any]]:
    if isinstance(runnable, RunnableBinding):
        model, bound = _unbind(runnable.bound)
        return model, {**bound, **runnable.kwargs}
    if not isinstance(runnable, BaseChatModel):
        raise ConfigError(f"as_endpoint takes a chat model, not a {type(runnable).__name__}. Pass the model itself.")
    return runnable, {}
