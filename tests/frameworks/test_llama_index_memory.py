import asyncio
import copy
import json
import pickle

import pytest
from llama_index.core import Document, SummaryIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ImageBlock
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
)
from llama_index.core.llms import MockLLM
from llama_index.core.storage.chat_store import SimpleChatStore
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from llama_index.core.workflow import Context

from llama_index_swrouter import SimilarityWindowMemory, SWRouterLLM
from swrouter_sdk import SimilarityWindow, SWRouter, SWRouterError
from swrouter_sdk.errors import ConfigError, ContextOverflowError, StreamInterruptedError
from swrouter_sdk.testing import fake_endpoint
from tests.frameworks.drivers import to_llama_index
from tests.frameworks.test_llama_index_llm import get_weather
from tests.support.chats import chat, trivia, user
from tests.support.scripted import CUT, Events, error, event, tool_call

QUESTION = "Where is the Challenger Deep?"
ENGINES = ["simple", "context", "condense_plus_context", "condense_question"]
MODES = ["chat", "achat", "stream_chat", "astream_chat"]

# An engine's thread raises a stream's error a second time, after handing it to the reader.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


def history(messages=None):
    return [to_llama_index(message) for message in messages or trivia(3)]


def pinned_memory(**options):
    """It keeps the first of three turns, and no other."""
    return SimilarityWindowMemory.from_defaults(history(), policy="current", pin=[0], **options)


def passing_everything(endpoint):
    return SWRouterLLM(router=SWRouter([endpoint], window=SimilarityWindow(policy="full")))


def build(kind, llm, memory):
    index = SummaryIndex.from_documents([Document(text="The trench lies near Guam.")])
    if kind == "simple":
        return SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt="Be brief.")
    if kind == "condense_question":
        return CondenseQuestionChatEngine.from_defaults(index.as_query_engine(llm=llm), llm=llm, memory=memory)
    engine = ContextChatEngine if kind == "context" else CondensePlusContextChatEngine
    return engine.from_defaults(index.as_retriever(), llm=llm, memory=memory)


def ask(engine, mode, question=QUESTION):
    async def asynchronously():
        if mode == "achat":
            return str(await engine.achat(question))
        return "".join([text async for text in (await engine.astream_chat(question)).async_response_gen()])

    if mode.startswith("a"):
        return asyncio.run(asynchronously())
    return str(engine.chat(question)) if mode == "chat" else "".join(engine.stream_chat(question).response_gen)


def texts(messages):
    return [message.content for message in messages]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ENGINES)
def test_an_engine_sends_the_kept_turns_and_the_question_once(kind, mode):
    endpoint, memory = fake_endpoint(reply="Near Guam."), pinned_memory()
    assert ask(build(kind, passing_everything(endpoint), memory), mode) == "Near Guam."
    prompts = [json.dumps(request["messages"]) for request in endpoint.backend.requests]
    for prompt in prompts[:1] if kind == "condense_question" else prompts:
        assert (prompt.count(QUESTION), prompt.count("Mariana"), prompt.count("Vivaldi")) == (1, 1, 0)
    assert texts(memory.get_all()) == [*texts(history()), QUESTION, "Near Guam."]


@pytest.mark.parametrize("new_process", [False, True])
@pytest.mark.parametrize("mode", ["stream_chat", "astream_chat"])
@pytest.mark.parametrize("kind", ["simple", "context"])
def test_a_broken_reply_is_not_stored_and_its_retry_asks_once(scripted, kind, mode, new_process):
    server, store = scripted(Events([event(content="Hel"), CUT])), SimpleChatStore()
    llm, memory = passing_everything(server.endpoint()), SimilarityWindowMemory(chat_store=store)
    with pytest.raises(StreamInterruptedError):
        ask(build(kind, llm, memory), mode)
    assert texts(memory.get_all()) == [QUESTION]
    server.script = "Near Guam."
    ask(build(kind, llm, SimilarityWindowMemory(chat_store=store) if new_process else memory), mode)
    assert server.requests[-1]["messages"][1:] == [user(QUESTION)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ENGINES)
def test_a_refused_request_is_an_error_and_not_an_empty_response(scripted, kind, mode):
    memory = SimilarityWindowMemory()
    with pytest.raises(SWRouterError, match="temperature"):
        ask(build(kind, passing_everything(scripted(error(400, "bad temperature")).endpoint()), memory), mode)
    assert all(message.role == "user" for message in memory.get_all())


def weather_model(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else {"tool_calls": [tool_call("get_weather", {"city": "Oslo"})]}


@pytest.mark.parametrize("options", [{"streaming": True}, {"streaming": False}, {"initial_state": {"plan": "free"}}])
async def test_an_agent_sends_the_question_once_at_every_step(options):
    endpoint, memory = fake_endpoint(reply=weather_model), pinned_memory()
    agent = FunctionAgent(llm=passing_everything(endpoint), tools=[get_weather], **options)
    for _ in range(2):
        assert str(await agent.run(QUESTION, memory=memory)) == get_weather("Oslo")
    prompts = [json.dumps(request["messages"]) for request in endpoint.backend.requests]
    assert [(p.count(QUESTION), p.count("Mariana"), p.count("Vivaldi")) for p in prompts] == [(1, 1, 0)] * 4
    assert len(memory.get_all()) == 6 + 2 * 4


async def test_a_handoff_keeps_the_turn_whole():
    handoff = {"tool_calls": [tool_call("handoff", {"to_agent": "second", "reason": "Theirs."})]}
    endpoint = fake_endpoint(reply=lambda body: "Done" if body["messages"][-1]["role"] == "tool" else handoff)
    agents = [FunctionAgent(name=n, description=n, llm=passing_everything(endpoint)) for n in ("first", "second")]
    memory = SimilarityWindowMemory.from_defaults(history(), policy="current")
    await AgentWorkflow(agents, root_agent="first").run(QUESTION, memory=memory)
    assert [message["role"] for message in endpoint.backend.requests[-1]["messages"]] == ["user", "assistant", "tool"]


async def test_it_is_restored_with_an_agents_context():
    agent = FunctionAgent(llm=passing_everything(fake_endpoint(reply=weather_model)), tools=[get_weather])
    context, memory = Context(agent), pinned_memory()
    await agent.run(QUESTION, ctx=context, memory=memory)
    restored = await Context.from_dict(agent, json.loads(json.dumps(context.to_dict()))).store.get("memory")
    assert restored.get_all() == memory.get_all()
    assert restored.window.settings == memory.window.settings


def test_it_selects_as_the_core_does_in_either_order_of_calls():
    messages = [*trivia(20), user("Why do leaves fall in autumn?")]
    expected = [message["content"] for message in SimilarityWindow().select(messages).messages]
    assert len(expected) < len(messages)
    memory = SimilarityWindowMemory.from_defaults(history(messages[:-1]))
    assert texts(memory.get(input=expected[-1])) == expected[:-1]
    memory.put(ChatMessage(expected[-1]))
    assert texts(memory.get()) == texts(memory.get(input=expected[-1])) == expected


def test_it_serves_any_llm():
    engine = SimpleChatEngine.from_defaults(llm=MockLLM(), memory_cls=SimilarityWindowMemory)
    engine.chat("My queue is written in Go.")
    assert "My queue is written in Go." in str(engine.chat("Make it thread-safe."))


def test_the_limit_counts_the_engines_system_prompt():
    memory = SimilarityWindowMemory.from_defaults(token_limit=100)
    engine = SimpleChatEngine.from_defaults(llm=MockLLM(), memory=memory, system_prompt="rule " * 200)
    with pytest.raises(ContextOverflowError, match="budget is 100"):
        engine.chat("Hi")


def test_two_images_in_a_row_are_not_a_retry():
    images = [ChatMessage(blocks=[ImageBlock(url=f"https://example.com/{name}.png")]) for name in "ab"]
    assert SimilarityWindowMemory.from_defaults(images).get() == images


def test_chats_stay_apart():
    store, start = SimpleChatStore(), history(chat("Hi", "Hello"))
    ann, bob = (SimilarityWindowMemory.from_defaults(start, chat_store=store, session_id=name) for name in "ab")
    ann.put(ChatMessage("My PIN is 1234."))
    assert texts(bob.get_all()) == texts(start) == ["Hi", "Hello"]
    assert "1234" not in bob.to_json() + repr(bob)
    bob.reset()
    assert (len(ann.get_all()), bob.get(), SimilarityWindowMemory().get_all()) == (3, [], [])


async def test_a_sql_store_survives_a_restart(tmp_path):
    def reopen(key="ann"):
        store = SQLAlchemyChatStore("chats", f"sqlite+aiosqlite:///{tmp_path}/chats.db")
        return SimilarityWindowMemory.from_defaults(chat_store=store, chat_store_key=key)

    memory, llm = reopen(), passing_everything(fake_endpoint(reply=weather_model))
    await memory.aset(history())
    await FunctionAgent(llm=llm, tools=[get_weather]).run(QUESTION, memory=memory)
    memory.put(ChatMessage("Thanks"))
    assert len(reopen().get_all()) == 6 + 4 + 1
    assert await reopen().aget() == memory.get()
    assert await reopen("bob").aget_all() == []
    await memory.areset()
    assert reopen().get_all() == []


def test_a_store_keeps_its_chat_and_each_decision():
    memory = pinned_memory()
    ask(build("simple", passing_everything(fake_endpoint()), memory), "stream_chat")
    stale = memory.to_dict()
    memory.put(ChatMessage("Thanks"))
    reopened = SimilarityWindowMemory.from_defaults(chat_history=[], chat_store=memory.chat_store)
    restored = SimilarityWindowMemory.from_dict(stale, chat_store=memory.chat_store)
    assert len(reopened.get_all()) == len(restored.get_all()) == 6 + 2 + 1
    assert SimilarityWindowMemory.from_dict(stale).get_all()[-1].additional_kwargs["swrouter"]["model"] == "fake"


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda memory: SimilarityWindowMemory.from_json(memory.to_json()),
        lambda memory: pickle.loads(pickle.dumps(memory)),
        copy.deepcopy,
    ],
)
def test_it_serializes(round_trip):
    memory = pinned_memory(token_limit=5000, chat_store_key="ann")
    memory.put(ChatMessage(blocks=[ImageBlock(image=b"GIF89a\xff")]))
    restored = round_trip(memory)
    assert restored.get_all() == memory.get_all()
    assert (restored.get(), restored.token_limit, restored.chat_store_key) == (memory.get(), 5000, "ann")


def test_a_window_with_code_in_it_has_to_be_passed_again():
    memory = SimilarityWindowMemory.from_defaults(history(), pin=lambda message: True)
    with pytest.raises(ConfigError, match="Pass window="):
        SimilarityWindowMemory.from_dict(memory.to_dict())
    assert SimilarityWindowMemory.from_dict(memory.to_dict(), window=memory.window).get_all() == history()


def test_only_new_text_is_embedded(monkeypatch):
    store = SimpleChatStore()
    store.set_messages("ann", history(chat(*[f"Fact number {number} about owls." for number in range(60)])))
    first = SimilarityWindowMemory.from_defaults(chat_store=store, chat_store_key="ann")
    first.get(input="What about owls?")
    encoder, encoded = first.window.encoder, []
    encode = encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda text: encoded.append(text) or encode(text))
    SimilarityWindowMemory.from_defaults(chat_store=store, chat_store_key="ann").get(input="Are owls wise?")
    assert [text for text in encoded if "owls" in text] == ["Are owls wise?"]
