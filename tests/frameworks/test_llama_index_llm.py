import copy
import pickle

import pytest
from llama_index.core import Document, SummaryIndex
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, DocumentBlock, ImageBlock, TextBlock
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler, TokenCountingHandler
from llama_index.core.prompts import PromptTemplate
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.response_synthesizers import get_response_synthesizer
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel, ValidationError

from llama_index_swrouter import SimilarityWindowMemory, SWRouterLLM
from swrouter_sdk import Endpoint, SWRouter
from swrouter_sdk.errors import ConfigError, InvalidRequestError, ProviderError
from swrouter_sdk.testing import fake_endpoint
from tests.support.chats import TRIVIA
from tests.support.scripted import error, tool_call

CAN_CALL = {"tools": True}


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 18 degrees and sunny in {city}."


class City(BaseModel):
    """A city."""

    name: str


def model(*endpoints, **fields):
    return SWRouterLLM(router=SWRouter(endpoints), **fields)


async def test_completion_in_each_form_counts_its_usage_once(scripted):
    counter = TokenCountingHandler(tokenizer=list)
    llm = model(
        scripted({"reasoning": "Hmm", "content": "Hello"}).endpoint(), callback_manager=CallbackManager([counter])
    )
    streams = [list(llm.stream_complete("Hi")), [piece async for piece in await llm.astream_complete("Hi")]]
    for stream in streams:
        assert [(piece.delta, piece.text) for piece in stream if piece.delta] == [("Hel", "Hel"), ("lo", "Hello")]
    for response in (llm.complete("Hi"), await llm.acomplete("Hi"), streams[0][-1], streams[1][-1]):
        assert (response.text, response.additional_kwargs["reasoning"]) == ("Hello", "Hmm")
        assert response.additional_kwargs["swrouter"]["model"] == "scripted"
    assert counter.completion_llm_token_count == 4 * 2


def test_no_key_reaches_a_callback(scripted):
    locked = scripted(error(401, "bad key sk-secret")).endpoint("locked", api_key="sk-secret")
    handler = LlamaDebugHandler(print_trace_on_end=False)
    llm = model(locked, fake_endpoint(), callback_manager=CallbackManager([handler]))
    llm.chat([ChatMessage("Hi")])
    trace = repr(handler.get_events())
    assert "bad key [key]" in trace
    assert "sk-secret" not in trace + repr(llm) + llm.to_json()


def test_a_calls_options_override_the_models():
    endpoint = fake_endpoint()
    model(endpoint, temperature=0.5, max_tokens=9, additional_kwargs={"seed": 1}).complete("Hi", temperature=0)
    assert [endpoint.backend.requests[0][key] for key in ("temperature", "max_tokens", "seed")] == [0, 9, 1]
    with pytest.raises(ValidationError, match="temprature"):
        model(endpoint, temprature=0)


async def test_an_agent_streams_parallel_calls(scripted):
    calls = [tool_call("get_weather", {"city": city}, city) for city in ("Oslo", "Lima")]

    def script(body):
        results = sorted(message["content"] for message in body["messages"] if message["role"] == "tool")
        return " ".join(results) or {"reasoning": "Two cities.", "tool_calls": calls}

    run = FunctionAgent(llm=model(scripted(script).endpoint(capabilities=CAN_CALL)), tools=[get_weather]).run("Hi")
    streamed = [item async for item in run.stream_events() if isinstance(item, AgentStream)]
    assert "".join(item.delta for item in streamed) == str(await run) == f"{get_weather('Lima')} {get_weather('Oslo')}"
    assert "".join(item.thinking_delta or "" for item in streamed) == "Two cities."


def test_tool_choice_and_a_single_call():
    endpoint = fake_endpoint(reply={"tool_calls": [tool_call("get_weather", {"city": city}, city) for city in "ab"]})
    llm, tools = model(endpoint), [FunctionTool.from_defaults(get_weather)]
    response = llm.chat_with_tools(tools, "Hi", tool_required=True)
    assert [call.tool_kwargs for call in llm.get_tool_calls_from_response(response)] == [{"city": "a"}]
    llm.chat_with_tools(tools, "Hi", tool_choice="get_weather")
    named = {"type": "function", "function": {"name": "get_weather"}}
    assert [request["tool_choice"] for request in endpoint.backend.requests] == ["required", named]


def test_a_call_cut_short_is_not_run():
    cut = {"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Os'}}
    with pytest.raises(ProviderError, match="max_tokens"):
        model(fake_endpoint(reply={"tool_calls": [cut]})).predict_and_call(
            [FunctionTool.from_defaults(get_weather)], "Hi"
        )


def test_structured_prediction(scripted):
    llm = model(scripted({"tool_calls": [tool_call("City", {"name": "Oslo"})]}).endpoint(capabilities=CAN_CALL))
    assert llm.structured_predict(City, PromptTemplate("Hi")) == City(name="Oslo")
    assert list(llm.stream_structured_predict(City, PromptTemplate("Hi")))[-1].name == "Oslo"
    assert llm.as_structured_llm(City).complete("Hi").raw == City(name="Oslo")


def test_media_and_older_tool_calls_are_converted():
    endpoint, call = fake_endpoint(), tool_call("f", {})
    media = [ImageBlock(image=b"GIF89a!", detail="low"), DocumentBlock(data=b"%PDF-1", title="a.pdf")]
    model(endpoint).chat(
        [
            ChatMessage(blocks=[TextBlock(text="Look"), *media]),
            ChatMessage(role="model", content="Wait.", additional_kwargs={"tool_calls": [call]}),
            ChatMessage(role="tool", content="A cat", additional_kwargs={"tool_call_id": "call_1"}),
        ]
    )
    question, reply, result = endpoint.backend.requests[0]["messages"]
    assert question["content"][1:] == [
        {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlhIQ==", "detail": "low"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}},
    ]
    assert reply == {"role": "assistant", "content": "Wait.", "tool_calls": [call]}
    assert result == {"role": "tool", "content": "A cat", "tool_call_id": "call_1"}


def test_a_query_engine_that_fills_the_context_is_answered():
    endpoint = fake_endpoint(reply="Summary", context_window=4096)
    index = SummaryIndex.from_documents([Document(text=" ".join(answer for _, answer in TRIVIA * 120))])
    assert str(index.as_query_engine(llm=model(endpoint)).query("Sum it up.")) == "Summary"
    assert len(endpoint.backend.requests) > 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output_cls": City},
        {"output_cls": City, "streaming": True},
        {"structured_answer_filtering": True},
        {"structured_answer_filtering": True, "streaming": True},
    ],
    ids=lambda options: "+".join(options),
)
@pytest.mark.parametrize(
    ("fields", "raised", "cause"),
    [({}, InvalidRequestError, "refused the request"), ({"cost_weight": 1}, ConfigError, "needs prices")],
)
async def test_a_query_engine_hides_no_error(scripted, options, fields, raised, cause):
    server = scripted(error(400, "Bad request"))
    llm = model(*(server.endpoint(name, capabilities=CAN_CALL) for name in "ab"), **fields)
    retriever = SummaryIndex.from_documents([Document(text="Lima")]).as_retriever()
    engine = RetrieverQueryEngine(retriever, get_response_synthesizer(llm, **options))
    with pytest.raises(raised, match=cause):
        engine.query("Which city?")
    with pytest.raises(raised, match=cause):
        await engine.aquery("Which city?")


def test_metadata_follows_the_models_that_may_answer():
    pool = (
        fake_endpoint("small", context_window=2000, capabilities={"tools": False}),
        fake_endpoint("large", context_window=9000),
    )
    whole, forced = model(*pool).metadata, model(*pool, model="small").metadata
    assert (whole.is_function_calling_model, forced.is_function_calling_model) == (True, False)
    assert forced.context_window <= 2000 < whole.context_window <= 9000


def test_copying_or_a_failed_pickle_leaves_it_working():
    llm = model(fake_endpoint(reply=lambda body: "OK"))
    with pytest.raises((AttributeError, TypeError, pickle.PicklingError)):
        pickle.dumps(llm)
    assert llm.complete("Hi").text == copy.deepcopy(llm).complete("Hi").text == "OK"


async def test_a_real_tool_loop(llama_tool_server):
    llm = model(Endpoint(name="smol", model="smol", base_url=llama_tool_server.url), temperature=0, max_tokens=48)
    memory = SimilarityWindowMemory.from_defaults()
    answer = await FunctionAgent(llm=llm, tools=[get_weather]).run(
        "What is the weather in Paris?", memory=memory, max_iterations=4
    )
    assert [message.role for message in memory.get_all()] == ["user", "assistant", "tool", "assistant"]
    assert memory.get_all()[2].content == get_weather("Paris")
    assert "18" in str(answer)
