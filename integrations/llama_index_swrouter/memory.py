"""`SimilarityWindowMemory`: stores the whole chat, and gives the model the turns that the question needs."""

import asyncio
from collections.abc import Sized
from typing import Any, Self

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory
from llama_index.core.memory.types import DEFAULT_CHAT_STORE_KEY
from llama_index.core.storage.chat_store import SimpleChatStore
from pydantic import ConfigDict, Field, InstanceOf, PositiveInt, model_serializer

from llama_index_swrouter.messages import to_openai
from llama_index_swrouter.stores import ChatStore, acall, call
from swrouter_sdk import SimilarityWindow
from swrouter_sdk.adapters import resolve_window, shared_window
from swrouter_sdk.conversation import Conversation, Message, text_of
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.tokens import estimate
from swrouter_sdk.window import WindowSettings

_CONTEXT_SHARE = 0.75


class SimilarityWindowMemory(BaseMemory):
    """One chat's memory, for any chat engine or agent and any LLM. Make it with `from_defaults`."""

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    window: InstanceOf[SimilarityWindow] = Field(default_factory=lambda: resolve_window(None, {}))
    chat_store: ChatStore = Field(default_factory=SimpleChatStore, repr=False)
    chat_store_key: str = DEFAULT_CHAT_STORE_KEY
    token_limit: PositiveInt | None = None

    # An agent stores its question and wants it back from `get(input=question)`. A context engine adds the question
    # itself, yet leaves it in the store when its call fails. Only the order of their calls tells the two apart.
    _caller_stored_question: bool = False
    _last_input: str | None = None
    _selected_from: Conversation | None = None

    @classmethod
    def from_defaults(
        cls,
        chat_history: list[ChatMessage] | None = None,
        llm: LLM | None = None,
        *,
        chat_store: ChatStore | None = None,
        chat_store_key: str | None = None,
        session_id: str | None = None,
        token_limit: int | None = None,
        window: SimilarityWindow | None = None,
        **options: Any,
    ) -> Self:
        """Make a memory.

        Args:
            chat_history: Messages that replace what is stored.
            llm: Sets `token_limit` to three quarters of its context.
            chat_store: Any LlamaIndex chat store. The default is a new one in memory.
            chat_store_key: The chat's key in the store. Give each chat its own.
            session_id: The same, under the name that LlamaIndex's `Memory` uses.
            token_limit: A budget for the history, the question and the engine's system prompt.
            window: The window to use, such as `router.window`.
            **options: Or the options of a new `SimilarityWindow`, such as `policy`.
        """
        keys = {key for key in (chat_store_key, session_id) if key is not None} or {DEFAULT_CHAT_STORE_KEY}
        if len(keys) > 1:
            raise ConfigError("chat_store_key and session_id are two names for one thing. Pass only one.")
        if token_limit is None and llm is not None:
            token_limit = int(llm.metadata.context_window * _CONTEXT_SHARE)
        memory = cls(
            window=resolve_window(window, options),
            chat_store=SimpleChatStore() if chat_store is None else chat_store,
            chat_store_key=keys.pop(),
            token_limit=token_limit,
        )
        if chat_history:
            memory.set(chat_history)
        return memory

    @classmethod
    def class_name(cls) -> str:
        return "SimilarityWindowMemory"

    def get(self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any) -> list[ChatMessage]:
        """The stored messages that `input` needs, or with no `input`, that the last stored question needs."""
        return self._select(self.get_all(), input, initial_token_count)

    async def aget(self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any) -> list[ChatMessage]:
        return await asyncio.to_thread(self._select, await self.aget_all(), input, initial_token_count)

    def get_all(self) -> list[ChatMessage]:
        return list(call(self.chat_store, "get_messages", self.chat_store_key))

    async def aget_all(self) -> list[ChatMessage]:
        return list(await acall(self.chat_store, "get_messages", self.chat_store_key))

    def put(self, message: ChatMessage) -> None:
        call(self.chat_store, "add_message", self.chat_store_key, message)
        self._note(message)

    async def aput(self, message: ChatMessage) -> None:
        await acall(self.chat_store, "add_message", self.chat_store_key, message)
        self._note(message)

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        for message in messages:
            await self.aput(message)

    def set(self, messages: list[ChatMessage]) -> None:
        # A copy, because a store may append to the list, and two chats may start from the same one.
        call(self.chat_store, "set_messages", self.chat_store_key, list(messages))
        self._caller_stored_question = False

    async def aset(self, messages: list[ChatMessage]) -> None:
        await acall(self.chat_store, "set_messages", self.chat_store_key, list(messages))
        self._caller_stored_question = False

    def reset(self) -> None:
        call(self.chat_store, "delete_messages", self.chat_store_key)

    async def areset(self) -> None:
        await acall(self.chat_store, "delete_messages", self.chat_store_key)

    def tokenizer_fn(self, text: str) -> Sized:
        """How `SimpleChatEngine` measures its system prompt."""
        return range(estimate(text))

    @model_serializer(mode="wrap")
    def custom_model_dump(self, handler: Any, info: Any) -> dict[str, Any]:
        """This chat alone. The store itself would bring other users' chats and its connection string."""
        return {
            "class_name": self.class_name(),
            "chat_store_key": self.chat_store_key,
            "token_limit": self.token_limit,
            "window": self.window.settings.model_dump(mode="json") if self.window.portable else None,
            "messages": [message.model_dump(mode="json") for message in self.get_all()],
            "caller_stored_question": self._caller_stored_question,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any], **kwargs: Any) -> Self:
        """Restore `to_dict`'s result. Given a `chat_store` that already has this chat, the store's copy wins."""
        if "window" not in kwargs:
            if data["window"] is None:
                raise ConfigError("This memory's window had a pin function or an Encoder object. Pass window= again.")
            kwargs["window"] = shared_window(WindowSettings(**data["window"]))
        memory = cls(**{key: data[key] for key in ("chat_store_key", "token_limit")} | kwargs)
        if not memory.get_all():
            memory.set([ChatMessage.model_validate(message) for message in data["messages"]])
        memory._caller_stored_question = data["caller_stored_question"]
        return memory

    def to_string(self) -> str:
        return self.to_json()

    @classmethod
    def from_string(cls, json_str: str) -> Self:
        return cls.from_json(json_str)

    def __reduce__(self) -> tuple[Any, ...]:
        # LlamaIndex's own pickling would delete the window from the live object.
        return type(self).from_dict, (self.to_dict(),)

    def _select(self, stored: list[ChatMessage], question: str | None, reserved: int) -> list[ChatMessage]:
        messages = to_openai(stored, load_media=False)
        self._last_input = question
        if question is None:
            self._caller_stored_question = True
        elif not (self._caller_stored_question and _is_being_answered(question, messages)):
            messages.append({"role": "user", "content": question})
        if not any(message["role"] == "user" for message in messages):
            return stored
        # A failed call leaves its question behind, and the retry brings the same one.
        while len(messages) > 1 and messages[-1]["role"] == "user" and _repeats(messages, stored):
            del messages[-2], stored[len(messages) - 1]
        selection = self.window.select(messages, max_tokens=reserved)
        if self.token_limit:
            selection = selection.fit(self.token_limit, overhead=reserved)
        self._selected_from = selection.conversation
        return [stored[position] for position in selection.positions if position < len(stored)]

    def _note(self, message: ChatMessage) -> None:
        [converted] = to_openai([message], load_media=False)
        if converted["role"] == "user":
            self._caller_stored_question = text_of(converted) != self._last_input
        elif _is_answer(converted) and (conversation := self._selected_from):
            self._selected_from = None
            self.window.prepare(conversation, converted)


def _repeats(messages: list[dict[str, Any]], stored: list[ChatMessage]) -> bool:
    """Whether the last two messages are the same. Media are not in `messages`, so they are compared in `stored`."""
    return messages[-1] == messages[-2] and (len(messages) > len(stored) or stored[-1].blocks == stored[-2].blocks)


def _is_answer(message: Message) -> bool:
    return message["role"] == "assistant" and "tool_calls" not in message


def _is_being_answered(question: str, messages: list[dict[str, Any]]) -> bool:
    last = next((message for message in reversed(messages) if message["role"] == "user" or _is_answer(message)), None)
    # Not equality: an agent with state wraps the stored question in a prompt.
    return last is not None and last["role"] == "user" and question in text_of(last)
