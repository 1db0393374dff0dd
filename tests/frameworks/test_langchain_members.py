"""LangChain chat models inside the pool."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import FakeListChatModel, SimpleChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_openai import ChatOpenAI

from langchain_swrouter import as_endpoint
from swrouter_sdk import Endpoint, SWRouter
from swrouter_sdk.errors import ConfigError, StreamInterruptedError
from swrouter_sdk.testing import fake_endpoint
from tests.frameworks.test_langchain_model import City, get_weather, model, weather_model
from tests.support.chats import user
from tests.support.scripted import CUT, HANG, Events, error, event, tool_call


def member(server, **fields):
    return as_endpoint(ChatOpenAI(model="inner", base_url=server.url, api_key="sk-secret", max_retries=0, **fields))


async def test_tokens_and_usage_are_counted_once(scripted):
    agent = create_agent(model(member(scripted("ab"))))
    with get_usage_metadata_callback() as usage:
        chunks = list(agent.stream({"messages": ["Hi"]}, stream_mode="messages"))
        events = [item async for item in agent.astream_events({"messages": ["Hi"]})]
    assert "".join(chunk.text for chunk, _ in chunks) == "ab"
    assert "".join(item["data"]["chunk"].text for item in events if item["event"] == "on_chat_model_stream") == "ab"
    assert {name: counts["output_tokens"] for name, counts in usage.usage_metadata.items()} == {"inner": 2 + 2}


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_tool_loop(scripted, streaming):
    agent = create_agent(model(member(scripted(weather_model)), streaming=streaming), [get_weather])
    for result in (agent.invoke({"messages": ["Hi"]}), await agent.ainvoke({"messages": ["Hi"]})):
        assert result["messages"][-1].text == "It is 18 degrees and sunny in Oslo."


def test_structured_output_goes_through_a_tool(scripted):
    server = scripted(lambda body: {"tool_calls": [tool_call(body["tools"][0]["function"]["name"], {"name": "Oslo"})]})
    llm = model(member(server)).with_structured_output(City)
    assert llm.invoke("Hi") == list(llm.stream("Hi"))[-1] == City(name="Oslo")


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (error(401, "bad key sk-secret"), "authentication"),
        (error(429, "no"), "rate_limit"),
        (error(500, "no"), "server"),
    ],
)
def test_its_errors_lead_to_a_fallback(driver, scripted, response, kind):
    answer = driver.ask(SWRouter([member(scripted(response)), fake_endpoint()]), [user("Hi")])
    assert (answer.route["model"], answer.route["attempts"][0]["kind"]) == ("fake", kind)
    assert "sk-secret" not in repr(answer.route)


@pytest.mark.parametrize("ending", [[CUT], []])
def test_its_broken_stream_is_an_error(streaming_driver, scripted, ending):
    with pytest.raises(StreamInterruptedError):
        streaming_driver.ask(SWRouter([member(scripted(Events([event(content="Hel"), *ending])))]), [user("Hi")])


async def test_closing_the_stream_closes_its_request(scripted):
    blocking, concurrent = (scripted(Events([event(content="Hel"), HANG])) for _ in range(2))
    stream, astream = model(member(blocking)).stream("Hi"), model(member(concurrent)).astream("Hi")
    next(stream), await anext(astream)
    stream.close(), await astream.aclose()
    assert blocking.client_left.wait(10)
    assert await asyncio.to_thread(concurrent.client_left.wait, 10)


class Terse(SimpleChatModel):
    """Like Ollama's model, it has its own name for max_tokens. It cannot stream or call tools."""

    num_predict: int = 0
    _llm_type = "terse"

    def _call(self, messages, stop=None, run_manager=None, suffix=""):
        return f"{self.num_predict}{suffix}"


def test_options_and_bound_arguments_reach_a_model_that_cannot_stream(driver):
    inner = Terse()
    assert driver.ask(SWRouter([as_endpoint(inner.bind(suffix="!"))]), [user("Hi")], max_tokens=7).text == "7!"
    assert inner.num_predict == 0


def test_settings_default_to_what_the_model_says():
    endpoint = as_endpoint(Terse(profile={"max_input_tokens": 999}), description="Numbers.")
    assert (endpoint.name, endpoint.context_window, endpoint.capabilities.tools) == ("Terse", 999, False)
    with pytest.raises(ConfigError, match="takes a chat model"):
        as_endpoint(Terse() | StrOutputParser())


def test_the_cache_tells_members_apart():
    cache, inner = InMemoryCache(), [Terse(num_predict=1), Terse(num_predict=2), FakeListChatModel(responses=["3"])]
    assert [model(as_endpoint(llm, name="m"), cache=cache).invoke("Hi").text for llm in inner] == ["1", "2", "3"]


def test_a_real_model_as_a_member(llama_tool_server):
    options = {"temperature": 0, "max_tokens": 8}
    direct = model(Endpoint(name="smol", model="smol", base_url=llama_tool_server.url), **options)
    wrapped = model(member(llama_tool_server), streaming=True, **options)
    expected, reply = direct.invoke("Name a fruit."), wrapped.invoke("Name a fruit.")
    assert reply.text == expected.text != ""
    assert reply.usage_metadata["total_tokens"] == expected.usage_metadata["total_tokens"]
