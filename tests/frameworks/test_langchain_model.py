import asyncio
import copy
import functools
import operator
import pickle

import pytest
from langchain.agents import create_agent
from langchain_core import exceptions
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import UsageMetadataCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, trim_messages
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField
from langchain_core.tools import tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, ValidationError

from langchain_swrouter import SWRouterChatModel
from swrouter_sdk import Endpoint, SimilarityWindow, SWRouter, SWRouterError
from swrouter_sdk.testing import fake_endpoint
from tests.support.scripted import CUT, HANG, Events, error, event, tool_call

THREAD = {"configurable": {"thread_id": "1"}, "recursion_limit": 8}


@tool
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 18 degrees and sunny in {city}."


class City(BaseModel):
    """A city."""

    name: str


def model(*endpoints, **fields):
    return SWRouterChatModel(router=SWRouter(endpoints), **fields)


def weather_model(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else {"tool_calls": [tool_call("get_weather", {"city": "Oslo"})]}


async def test_it_drops_into_a_chain():
    llm = model(fake_endpoint(reply=lambda body: f"Re: {body['messages'][-1]['content']}"))
    chain = ChatPromptTemplate([("system", "Be brief."), ("human", "{q}")]) | llm | StrOutputParser()
    assert chain.invoke({"q": "a"}) == await chain.ainvoke({"q": "a"}) == "Re: a"
    assert "".join(chain.stream({"q": "a"})) == "".join([text async for text in chain.astream({"q": "a"})]) == "Re: a"
    assert chain.batch([{"q": "a"}, {"q": "b"}]) == await chain.abatch([{"q": "a"}, {"q": "b"}]) == ["Re: a", "Re: b"]


async def test_closing_an_async_chains_stream_closes_the_request(scripted):
    server = scripted(Events([event(content="Hel"), HANG]))
    stream = (ChatPromptTemplate(["{q}"]) | model(server.endpoint()) | StrOutputParser()).astream("Hi")
    assert await anext(stream) == "Hel"
    await stream.aclose()
    assert await asyncio.to_thread(server.client_left.wait, 10)


def test_a_calls_options_override_the_models():
    endpoint = fake_endpoint()
    llm = model(endpoint, temperature=0.5, max_tokens=9, stop=["x"], model_kwargs={"seed": 1})
    llm.invoke("Hi", temperature=0)
    options = {key: value for key, value in endpoint.backend.requests[0].items() if key not in ("model", "messages")}
    assert options == {"temperature": 0, "max_tokens": 9, "stop": ["x"], "seed": 1, "stream": False}


def test_no_constructor_argument_is_dropped_silently():
    with pytest.raises(ValidationError, match="temprature"):
        model(fake_endpoint(), temprature=0)
    with pytest.warns(UserWarning, match="api_key_env"):
        assert "sk-secret" not in repr(model(fake_endpoint(), api_key="sk-secret"))


def test_no_key_reaches_a_trace(scripted):
    locked = scripted(error(401, "bad key sk-secret")).endpoint("locked", api_key="sk-secret")
    llm, tracer = model(locked, fake_endpoint()), RunCollectorCallbackHandler()
    llm.invoke("Hi", {"callbacks": [tracer]})
    trace = repr(vars(tracer.traced_runs[0]))
    assert "bad key [key]" in trace
    assert "sk-secret" not in trace + repr(llm) + repr(llm.to_json()) + llm.model_dump_json()


@pytest.mark.parametrize(
    ("response", "kind", "retryable"),
    [
        (error(401, "no"), exceptions.ModelAuthenticationError, False),
        (error(404, "no"), exceptions.ModelNotFoundError, False),
        (error(429, "no"), exceptions.ModelRateLimitError, True),
        (error(408, "no"), exceptions.ModelTimeoutError, True),
        (error(500, "no"), exceptions.ModelAPIError, True),
        (error(400, "no"), exceptions.ModelInvalidRequestError, False),
        (error(400, "does not support that"), exceptions.ModelInvalidRequestError, False),
        (error(400, "exceeds the context size"), exceptions.ContextOverflowError, False),
        (Events([CUT]), exceptions.ModelConnectionError, True),
        (Events([event(content="Hel"), CUT]), exceptions.IncompleteStreamError, True),
    ],
)
def test_errors_are_langchains_and_ours(scripted, response, kind, retryable):
    with pytest.raises(kind) as caught:
        list(model(scripted(response).endpoint()).stream("Hi"))
    assert isinstance(caught.value, SWRouterError)
    assert caught.value.is_retryable is retryable
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_agent_stores_no_broken_reply(scripted):
    llm = model(scripted(Events([event(content="Hel"), CUT])).endpoint())
    agent = create_agent(llm, checkpointer=InMemorySaver())
    with pytest.raises(exceptions.IncompleteStreamError) as caught:
        list(agent.stream({"messages": ["Hi"]}, THREAD, stream_mode="messages"))
    assert caught.value.raw_message.text == "Hel"
    assert [message.text for message in agent.get_state(THREAD).values["messages"]] == ["Hi"]


def test_an_agents_stream_has_each_token_and_the_usage_once(scripted):
    agent, handler = create_agent(model(scripted("ab").endpoint())), UsageMetadataCallbackHandler()
    with get_usage_metadata_callback() as everything:
        chunks = list(agent.stream({"messages": ["Hi"]}, {"callbacks": [handler]}, stream_mode="messages"))
    assert "".join(chunk.text for chunk, _ in chunks) == "ab"
    assert handler.usage_metadata == everything.usage_metadata
    assert handler.usage_metadata["scripted"]["output_tokens"] == 2


@pytest.mark.parametrize("output_version", [None, "v1"])
def test_a_stream_of_reasoning_text_and_parallel_calls_adds_up(scripted, output_version):
    calls = [tool_call("get_weather", {"city": city}, city) for city in ("Oslo", "Lima")]
    server = scripted({"reasoning": "Two cities.", "content": "Checking.", "tool_calls": calls})
    llm = model(server.endpoint(capabilities={"tools": True}), output_version=output_version).bind_tools([get_weather])
    streamed = functools.reduce(operator.add, llm.stream("Hi"))
    for message in (streamed, llm.stream_events("Hi", version="v3").output, llm.invoke("Hi")):
        assert [block["type"] for block in message.content_blocks] == ["reasoning", "text", "tool_call", "tool_call"]
        assert (message.content_blocks[0]["reasoning"], message.text) == ("Two cities.", "Checking.")
        assert [(call["id"], call["args"]["city"]) for call in message.tool_calls] == [("Oslo",) * 2, ("Lima",) * 2]
        assert message.response_metadata["swrouter"]["model"] == "scripted"
        assert message.response_metadata["finish_reason"] == "tool_calls"


async def test_an_agent_with_a_checkpointer_keeps_each_decision():
    agent = create_agent(model(fake_endpoint(reply=weather_model)), [get_weather], checkpointer=InMemorySaver())
    agent.invoke({"messages": ["Weather in Oslo?"]}, THREAD)
    messages = (await agent.ainvoke({"messages": ["Is it still the same?"]}, THREAD))["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"] * 2
    assert [m.response_metadata["swrouter"]["kept"] for m in messages if m.type == "ai"] == [[], [], [0], [0]]


def test_a_malformed_call_can_be_answered_with_an_error():
    broken = {"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": "{oops"}}
    endpoint = fake_endpoint(reply={"tool_calls": [broken]})
    reply = model(endpoint).invoke("Hi")
    assert (reply.tool_calls, reply.invalid_tool_calls[0]["args"]) == ([], "{oops")
    model(endpoint).invoke(["Hi", reply, ToolMessage("Not JSON", tool_call_id="1")])
    assert endpoint.backend.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_other_providers_blocks_become_openai_parts():
    endpoint = fake_endpoint()
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    model(endpoint).invoke(
        [
            HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}, "What is it?"], name="ann"),
            AIMessage([{"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "Wait."}, use]),
            HumanMessage([{"type": "tool_result", "tool_use_id": "1", "content": "A cat"}]),
        ]
    )
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert endpoint.backend.requests[0]["messages"] == [
        {"role": "user", "name": "ann", "content": [image, {"type": "text", "text": "What is it?"}]},
        {"role": "assistant", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "A cat"},
    ]


def test_structured_output_uses_a_tool_when_no_model_takes_schemas():
    endpoint = fake_endpoint(
        reply={"tool_calls": [tool_call("City", {"name": "Oslo"})]}, capabilities={"schemas": False}
    )
    result = model(endpoint).with_structured_output(City, include_raw=True).invoke("Hi")
    assert (result["parsed"], result["parsing_error"]) == (City(name="Oslo"), None)
    assert endpoint.backend.requests[0]["tool_choice"] == "required"


def test_structured_output_falls_back_past_a_server_that_ignores_the_schema():
    llm = model(fake_endpoint("prose", "It is Oslo."), fake_endpoint("json", '{"name": "Oslo"}'))
    assert llm.with_structured_output(City).invoke("Hi") == City(name="Oslo")


@pytest.mark.parametrize("schemas", [True, None])
def test_an_agent_gives_a_structured_response(schemas):
    reply = '{"name": "Oslo"}' if schemas else {"tool_calls": [tool_call("City", {"name": "Oslo"})]}
    agent = create_agent(model(fake_endpoint(reply=reply, capabilities={"schemas": schemas})), response_format=City)
    assert agent.invoke({"messages": ["Hi"]})["structured_response"] == City(name="Oslo")


def test_the_profile_is_what_some_model_can_do():
    small = fake_endpoint("small", context_window=2048, capabilities={"tools": False, "images": False})
    profile = model(small, fake_endpoint("large", context_window=8192, capabilities={"images": False})).profile
    assert (profile["max_input_tokens"], profile["tool_calling"], profile["image_inputs"]) == (8192, True, False)


def test_it_counts_tokens_for_trim_messages():
    messages = [HumanMessage("word " * 200), AIMessage("Yes"), HumanMessage("Hi")]
    assert trim_messages(messages, max_tokens=50, token_counter=model(fake_endpoint())) == messages[1:]


def test_the_cache_tells_pools_and_options_apart(scripted):
    server, other, cache = scripted(), scripted(), InMemoryCache()

    def calls_made(endpoint=None, window=None, cost_weight=0, **fields):
        before = len(server.requests + other.requests)
        router = SWRouter([endpoint or server.endpoint()], window=window, cost_weight=cost_weight)
        SWRouterChatModel(router=router, cache=cache, **fields).invoke("Hi")
        return len(server.requests + other.requests) - before

    assert (calls_made(), calls_made()) == (1, 0)
    for change in (
        {"endpoint": other.endpoint()},
        {"endpoint": server.endpoint(params={"seed": 1})},
        {"window": SimilarityWindow(policy="current")},
        {"cost_weight": 0.5},
        {"temperature": 0},
        {"stop": ["x"]},
    ):
        assert (calls_made(**change), calls_made(**change)) == (1, 0), change
    assert [model(fake_endpoint(reply=text), cache=cache).invoke("Hi").text for text in "ab"] == ["a", "b"]


def test_a_config_can_pick_the_model():
    llm = model(fake_endpoint("a"), fake_endpoint("b", "x y")).configurable_fields(model=ConfigurableField(id="model"))
    assert [chunk.text for chunk in llm.stream("Hi", {"configurable": {"model": "b"}})] == ["x ", "y", ""]


def test_a_copy_shares_the_router():
    llm = model(fake_endpoint())
    assert copy.deepcopy(llm).router is llm.router


def test_a_real_tool_loop(llama_tool_server):
    llm = model(Endpoint(name="smol", model="smol", base_url=llama_tool_server.url), temperature=0, max_tokens=48)
    agent = create_agent(llm, [get_weather], checkpointer=InMemorySaver())
    list(agent.stream({"messages": ["What is the weather in Paris?"]}, THREAD, stream_mode="messages"))
    _, call, result, answer = agent.get_state(THREAD).values["messages"]
    assert call.tool_calls[0]["args"] == {"city": "Paris"}
    assert result.text == "It is 18 degrees and sunny in Paris."
    assert "18" in answer.text
    assert answer.usage_metadata["input_tokens"] > call.usage_metadata["input_tokens"]


def test_real_structured_output(llama_tool_server):
    llm = model(Endpoint(name="smol", model="smol", base_url=llama_tool_server.url), temperature=0, max_tokens=48)
    assert llm.with_structured_output(City).invoke("What is the capital of France?").name.startswith("Paris")
