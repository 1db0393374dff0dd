"""`SWRouterChatModel`: a whole pool as one LangChain chat model."""

import os
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from operator import itemgetter
from typing import Any, Literal, Self

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.output_parsers.openai_tools import JsonOutputKeyToolsParser, PydanticToolsParser
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableMap, RunnablePassthrough
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveInt, model_validator

from langchain_swrouter.cache_key import fingerprint
from langchain_swrouter.errors import as_langchain_errors
from langchain_swrouter.messages import to_openai
from langchain_swrouter.replies import to_chunks, to_result
from swrouter_sdk import SWRouter
from swrouter_sdk.adapters import routing_options, tool_options
from swrouter_sdk.endpoint import Feature
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.tokens import count_messages, count_overhead, estimate

Schema = dict[str, Any] | type

_ENDPOINT_SETTINGS = {
    "api_key": "Set api_key_env on each endpoint.",
    "timeout": "Set timeout on each endpoint.",
    "max_retries": "The router falls back to the next model; add .with_retry() to repeat the whole call.",
}


class SWRouterChatModel(BaseChatModel):
    """Answers with the best model in a pool. A reply's `response_metadata["swrouter"]` holds the decision.

    A call's keyword arguments override the fields below, and any other OpenAI chat option passes through.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, populate_by_name=True)

    router: SWRouter = Field(exclude=True)
    model: str | None = None
    """The name of an endpoint to force."""
    allow: list[str] | None = None
    cost_weight: NonNegativeFloat | None = None
    temperature: float | None = None
    max_tokens: PositiveInt | None = None
    stop: list[str] | str | None = Field(default=None, alias="stop_sequences")
    streaming: bool | None = None
    model_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Other options for every call, such as `top_p` or `seed`."""

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] | None = None, **fields: Any) -> Self:
        """Load a pool file, or with no path the embedded SmolLM2 pool."""
        return cls(router=SWRouter.from_config(path), **fields)

    @model_validator(mode="before")
    @classmethod
    def _without_endpoint_settings(cls, fields: dict[str, Any]) -> dict[str, Any]:
        # LangChain gives these to every chat model, but one value cannot be right for a whole pool.
        for name, advice in _ENDPOINT_SETTINGS.items():
            if fields.get(name) is not None:
                warnings.warn(f"SWRouterChatModel ignores {name}. {advice}", stacklevel=4)
        return {name: value for name, value in fields.items() if name not in _ENDPOINT_SETTINGS}

    def bind_tools(
        self,
        tools: Sequence[Schema | Callable[..., Any] | BaseTool],
        *,
        tool_choice: dict[str, Any] | str | bool | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        schemas = [convert_to_openai_tool(tool, strict=strict) for tool in tools]
        with as_langchain_errors():
            return self.bind(**tool_options(schemas, tool_choice), **kwargs)

    def with_structured_output(
        self,
        schema: Schema,
        *,
        include_raw: bool = False,
        method: Literal["json_schema", "json_mode", "function_calling"] | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """`method` defaults to `json_schema`, or to `function_calling` if no model in the pool takes schemas."""
        method = method or ("json_schema" if self._pool_can("schemas") else "function_calling")
        parser: Runnable[Any, Any]
        pydantic_class = schema if isinstance(schema, type) and is_basemodel_subclass(schema) else None
        kwargs["ls_structured_output_format"] = {"kwargs": {"method": method, "strict": strict}, "schema": schema}
        if method == "function_calling":
            name = convert_to_openai_tool(schema)["function"]["name"]
            # Not the tool's name, which llama.cpp ignores.
            model = self.bind_tools([schema], tool_choice="any", strict=strict, **kwargs)
            parser = (
                PydanticToolsParser(tools=[pydantic_class], first_tool_only=True)
                if pydantic_class
                else JsonOutputKeyToolsParser(key_name=name, first_tool_only=True)
            )
        elif method in ("json_schema", "json_mode"):
            response_format = {"type": "json_object"} if method == "json_mode" else _response_format(schema, strict)
            model = self.bind(response_format=response_format, **kwargs)
            parser = PydanticOutputParser(pydantic_object=pydantic_class) if pydantic_class else JsonOutputParser()
        else:
            raise ConfigError(f"method is {method!r}. Use json_schema, json_mode or function_calling.")
        if not include_raw:
            return model | parser
        parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
        unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
        return RunnableMap(raw=model) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")

    def get_num_tokens(self, text: str) -> int:
        """The router's estimate, which errs high. LangChain's default would download GPT-2's tokenizer."""
        return len(self.custom_get_token_ids(text)) if self.custom_get_token_ids else estimate(text)

    def get_num_tokens_from_messages(self, messages: list[BaseMessage], tools: Sequence[Any] | None = None) -> int:
        schemas = {"tools": [convert_to_openai_tool(tool) for tool in tools or ()]}
        return count_messages(to_openai(messages), self.get_num_tokens) + count_overhead(schemas, self.get_num_tokens)

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        with as_langchain_errors():
            return to_result(self.router.chat(**self._request(messages, stop, kwargs)))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        with as_langchain_errors():
            return to_result(await self.router.achat(**self._request(messages, stop, kwargs)))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        with as_langchain_errors(), closing(self.router.stream(**self._request(messages, stop, kwargs))) as chunks:
            for chunk in chunks:
                yield from to_chunks(chunk, self.output_version)

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        with as_langchain_errors():
            async with aclosing(self.router.astream(**self._request(messages, stop, kwargs))) as chunks:
                async for chunk in chunks:
                    for converted in to_chunks(chunk, self.output_version):
                        yield converted

    def _request(self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        options = {**self._defaults, **kwargs, "stop": stop or self.stop or None}
        if isinstance(options.get("response_format"), type):
            options["response_format"] = _response_format(options["response_format"], None)
        replies = (message.response_metadata for message in reversed(messages) if isinstance(message, AIMessage))
        return {"messages": to_openai(messages), **routing_options(options, replies)}

    @property
    def _defaults(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("model", "allow", "cost_weight", "temperature", "max_tokens")}
        return self.model_kwargs | {name: value for name, value in fields.items() if value is not None}

    @property
    def _llm_type(self) -> str:
        return "swrouter"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"pool": list(self.router.members), **self._defaults}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        stop = stop or ([self.stop] if isinstance(self.stop, str) else self.stop)
        params = super()._get_ls_params(stop, **kwargs)
        return params | {"ls_provider": "swrouter", "ls_model_name": params.get("ls_model_name", "swrouter")}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        call = super()._get_llm_string(stop, **kwargs)
        return f"{fingerprint(self.router)} {self.output_version} {self.stop} {call}"

    def _resolve_model_profile(self) -> ModelProfile:
        tools = self._pool_can("tools")
        profile = ModelProfile(
            text_inputs=True,
            text_outputs=True,
            image_inputs=self._pool_can("images"),
            tool_calling=tools,
            tool_choice=tools,
            # This makes `create_agent` send a schema beside its tools, and many servers then call no tool.
            structured_output=all(endpoint.capabilities.schemas for endpoint in self.router.endpoints),
        )
        if largest := max(member.context_window or 0 for member in self.router.members.values()):
            profile["max_input_tokens"] = largest
        return profile

    def _pool_can(self, feature: Feature) -> bool:
        return any(member.can[feature] is not False for member in self.router.members.values())


def _response_format(schema: Schema, strict: bool | None) -> dict[str, Any]:
    function = convert_to_openai_tool(schema, strict=strict)["function"]
    return {"type": "json_schema", "json_schema": {"schema": function.pop("parameters"), **function}}
