"""One way to call both of LlamaIndex's kinds of chat store."""

from typing import Any, Literal

from llama_index.core.async_utils import asyncio_run
from llama_index.core.storage.chat_store import BaseChatStore
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore

ChatStore = BaseChatStore | AsyncDBChatStore
Action = Literal["get_messages", "add_message", "set_messages", "delete_messages"]


def call(store: ChatStore, action: Action, *arguments: Any) -> Any:
    if isinstance(store, AsyncDBChatStore):
        return asyncio_run(acall(store, action, *arguments))
    return getattr(store, action)(*arguments)


async def acall(store: ChatStore, action: Action, *arguments: Any) -> Any:
    if isinstance(store, BaseChatStore):
        return await getattr(store, "async_add_message" if action == "add_message" else f"a{action}")(*arguments)
    if action == "get_messages":
        return await store.get_messages(arguments[0], status=None)  # Also what LlamaIndex's `Memory` has archived.
    return await getattr(store, action)(*arguments)
