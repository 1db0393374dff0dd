"""One way to ask through each framework, blocking or async, streamed or not."""

import asyncio
import functools
import operator
from typing import NamedTuple

from langchain_core.messages import convert_to_messages
from llama_index.core.base.llms.types import ChatMessage, ImageBlock, TextBlock, ThinkingBlock, ToolCallBlock

from langchain_swrouter import SWRouterChatModel
from llama_index_swrouter import SWRouterLLM
from swrouter_sdk.conversation import parts_of


class Answer(NamedTuple):
    text: str
    reasoning: str
    route: dict
    message: object
    """The framework's own message, to put back in a history."""


class Driver:
    def __init__(self, mode):
        self.mode = mode
        self.streams = "stream" in mode

    def ask(self, router, messages, **options):
        """`messages` are OpenAI-style dicts or the framework's own."""
        return self.read(self.pieces(self.build(router), self.convert(messages), **options))

    def pieces(self, llm, messages, **options):
        if self.mode == "call":
            return [self.call(llm)(messages, **options)]
        if self.mode == "stream":
            return list(self.stream(llm)(messages, **options))
        return asyncio.run(self.apieces(llm, messages, **options))

    async def apieces(self, llm, messages, **options):
        if self.mode == "acall":
            return [await self.acall(llm)(messages, **options)]
        return [piece async for piece in await self.astream(llm, messages, **options)]


class LangChain(Driver):
    call, acall, stream = map(operator.attrgetter, ["invoke", "ainvoke", "stream"])

    def build(self, router):
        return SWRouterChatModel(router=router)

    def convert(self, messages):
        return convert_to_messages(messages)

    async def astream(self, llm, messages, **options):
        return llm.astream(messages, **options)

    def read(self, pieces):
        message = functools.reduce(operator.add, pieces)
        reasoning = "".join(block["reasoning"] for block in message.content_blocks if block["type"] == "reasoning")
        return Answer(message.text, reasoning, message.response_metadata["swrouter"], message)


class LlamaIndex(Driver):
    call, acall, stream = map(operator.attrgetter, ["chat", "achat", "stream_chat"])

    def build(self, router):
        return SWRouterLLM(router=router)

    def convert(self, messages):
        return [to_llama_index(message) if isinstance(message, dict) else message for message in messages]

    async def astream(self, llm, messages, **options):
        return await llm.astream_chat(messages, **options)

    def read(self, pieces):
        message = pieces[-1].message
        if self.streams:
            assert "".join(piece.delta for piece in pieces) == (message.content or "")
        reasoning = "".join(block.content for block in message.blocks if isinstance(block, ThinkingBlock))
        return Answer(message.content or "", reasoning, message.additional_kwargs["swrouter"], message)


def to_llama_index(message):
    blocks = [
        TextBlock(text=part["text"]) if part["type"] == "text" else ImageBlock(url=part["image_url"]["url"])
        for part in parts_of(message)
    ]
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        blocks.append(ToolCallBlock(tool_call_id=call["id"], tool_name=name, tool_kwargs=arguments))
    extras = {"tool_call_id": message["tool_call_id"]} if message["role"] == "tool" else {}
    return ChatMessage(role=message["role"], blocks=blocks, additional_kwargs=extras)


DRIVERS = {
    f"{kind.__name__}-{mode}": kind(mode)
    for kind in (LangChain, LlamaIndex)
    for mode in ("call", "acall", "stream", "astream")
}
