"""The API, through the real `openai` and LangChain clients."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from swrouter_sdk import SimilarityWindow, SWRouter
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.testing import fake_endpoint
from swrouter_server import create_app
from swrouter_server.errors import ApiError
from swrouter_server.requests import read_call
from tests.support.chats import assistant, chat, tool, trivia, user
from tests.support.scripted import tool_call

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
CALLS = [tool_call("weather", {"city": "Zürich"}, "a"), tool_call("weather", {"city": "Oslo"}, "b")]


def specialists():
    return [
        fake_endpoint("cook", "Simmer it.", description="Cooking, recipes and food."),
        fake_endpoint("coder", "Use sorted().", description="Programming in Python, and debugging code."),
    ]


def test_the_real_encoder_routes_and_the_headers_say_how(serve, stream):
    served = serve(*specialists(), window=SimilarityWindow(policy="current", pin=[0, 1, 3]))
    text, headers = served.ask([*trivia(), user("How do I sort a list in Python?")], stream=stream)
    assert text == "Use sorted()."
    assert headers["x-swrouter-model"] == "coder"
    assert headers["x-swrouter-reason"] == "best description match"
    assert headers["x-swrouter-kept"] == "0-1,3"
    assert [pair.split("=")[0] for pair in headers["x-swrouter-scores"].split(",")] == ["coder", "cook"]
    assert headers["x-swrouter-failed"] == ""
    assert float(headers["x-swrouter-routing-ms"]) > 0
    assert len(served.router.members["coder"].backend.requests[0]["messages"]) == 7
    assert served.ask("How long do I boil an egg?", stream=stream)[0] == "Simmer it."


def test_responses_pass_the_clients_strict_types(serve, scripted):
    served = serve(scripted("Hello there").endpoint("small"))
    whole = ChatCompletion.model_validate(served.post().json(), strict=True)
    assert (whole.model, whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("small", "stop", 2)

    *events, done = served.post(stream=True, stream_options={"include_usage": True}).text.split("\n\n")[:-1]
    chunks = [ChatCompletionChunk.model_validate_json(event.removeprefix("data: "), strict=True) for event in events]
    assert done == "data: [DONE]"
    assert len({chunk.id for chunk in chunks}) == 1
    assert [chunk.choices[0].delta.role for chunk in chunks[:2]] == ["assistant", None]
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)
    assert all(chunk.choices for chunk in served.create(stream=True)), "usage is sent only when asked for"


def test_tool_calls_arrive_whole_or_streamed(serve, scripted):
    served = serve(scripted({"content": None, "tool_calls": CALLS}).endpoint())
    with served.client.chat.completions.stream(model="swrouter", messages=[user("Weather?")], tools=[WEATHER]) as s:
        streamed = s.get_final_completion()
    for choice in (served.create(tools=[WEATHER]).choices[0], streamed.choices[0]):
        assert choice.finish_reason == "tool_calls"
        calls = [(call.id, json.loads(call.function.arguments)["city"]) for call in choice.message.tool_calls]
        assert calls == [("a", "Zürich"), ("b", "Oslo")]


def test_a_tool_loop_stays_on_the_model_in_the_header_on_any_replica(serve):
    loop = [user("Weather?"), assistant(None, tool_calls=CALLS[:1]), tool("a", "Rain")]
    served = serve(fake_endpoint("first"), fake_endpoint("größer, 2"))
    previous = served.post(model="größer, 2").headers["x-swrouter-model"]
    replica = serve(fake_endpoint("first"), fake_endpoint("größer, 2"))
    assert replica.create(loop).model == "first"
    assert replica.create(loop, extra_headers={"x-swrouter-previous-model": previous}).model == "größer, 2"
    assert replica.create(loop, extra_body={"swrouter": {"previous_model": "größer, 2"}}).model == "größer, 2"
    assert replica.create(loop, extra_headers={"x-swrouter-previous-model": "since-removed"}).model == "first"


def test_the_client_can_force_restrict_and_economise(serve):
    served = serve(*(fake_endpoint(name, input_price=price) for name, price in (("a", 9), ("b", 5), ("c", 1))))
    assert served.create().model == "a"
    assert served.create(model="b").model == "b"
    assert served.create(extra_body={"swrouter": {"allow": ["c", "b"]}}).model == "b"
    assert served.create(extra_body={"swrouter": {"cost_weight": 0.5}}).model == "c"
    with pytest.raises(openai.NotFoundError, match="/v1/models") as caught:
        served.create(model="gpt-4o")
    assert caught.value.code == "model_not_found"


def test_other_options_reach_the_model_and_ours_do_not(serve, scripted):
    upstream = scripted()
    options = {"temperature": 0.2, "top_k": 5, "options": 1, "cls": 2, "func": 3, "not a name": 4}
    assert serve(upstream.endpoint("a", model="org/a")).post(swrouter={"allow": ["a"]}, **options).status_code == 200
    assert upstream.requests == [{"model": "org/a", "messages": [user("Hi")], "stream": False, **options}]


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"allow": ["a"]}, "belongs in the swrouter object"),
        ({"extra_body": {"messages": []}}, "not a request field"),
        ({"self": 1}, "not a request field"),
        ({"swrouter": {"alow": ["a"]}}, "Did you mean 'allow'"),
        ({"swrouter": {"self": 1}}, "unknown key"),
        ({"swrouter": {"allow": []}}, "swrouter.allow"),
        ({"swrouter": {"allow": ["z"]}}, "no model 'z'"),
        ({"swrouter": {"cost_weight": -1}}, "swrouter.cost_weight"),
        ({"swrouter": {"cost_weight": 1}}, "needs prices"),
        ({"model": "a", "swrouter": {"allow": ["b"]}}, "rules out"),
        ({"model": 3}, "model must be a string"),
        ({"stream": "false"}, "stream must be true or false"),
        ({"messages": "Hi"}, "list of messages"),
        ({"messages": []}, "no user message"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0]"),
        ({"messages": [user("Hi")] * 50_001}, "50,000 messages"),
        ({"n": 2}, "n must be 1"),
        ({"temperature": float("nan")}, "NaN"),
        ({"api_key": "theirs"}, "own endpoint"),
    ],
)
def test_a_bad_request_is_told_what_to_change(serve, fields, says):
    served = serve(fake_endpoint("a"), fake_endpoint("b"))
    response = served.post(**fields)
    assert response.status_code == 400
    assert response.json()["error"]["type"] == "invalid_request_error"
    assert says in response.json()["error"]["message"]
    assert not any(member.backend.requests for member in served.router.members.values())


def test_bodies_that_are_not_json_and_unknown_urls_get_openai_errors(serve):
    http = serve(fake_endpoint()).http
    for body in (b"", b"{", b"\xff\xfe\xfd", b"[]", b"[" * 100_000, b"1" * 10_000):
        response = http.post("/v1/chat/completions", content=body)
        assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_request")
    assert "/v1" in http.post("/chat/completions").json()["error"]["message"]
    assert http.get("/v1/chat/completions").status_code == 405


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "swrouter"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["allow", "cost_weight", "x"]), inner),
    max_leaves=4,
)
FIELDS = ["model", "stream", "stream_options", "swrouter", "self", "allow", "extra_body", "messages", "other"]


@given(st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=3))
def test_any_body_is_a_call_or_a_client_error(fields):
    try:
        call = read_call(json.dumps({"messages": [], **fields}).encode(), {}, "swrouter", ["a"])
    except ApiError as error:
        assert error.status in (400, 404)  # noqa: PT017
    else:
        assert set(call.options) <= {"other"}
        assert set(call.routing) <= set(fields.get("swrouter") or {}) | ({"allow"} if fields.get("model") else set())


def test_the_route_call_asks_no_model(serve):
    served = serve(*specialists())
    response = served.post("/v1/route", messages=chat("Hi", "Hello", "Why does my Python code crash?"))
    assert response.json()["model"] == response.headers["x-swrouter-model"] == "coder"
    assert response.json()["kept"] == [0]
    assert not served.router.members["coder"].backend.requests


def test_models_lists_the_router_and_each_member(serve):
    client = serve(fake_endpoint("org/a"), fake_endpoint("b"), name="auto").client
    assert [model.id for model in client.models.list()] == ["auto", "org/a", "b"]
    assert client.models.retrieve("org/a").id == "org/a"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("c")
    with pytest.raises(ConfigError, match="both named"):
        create_app(SWRouter([fake_endpoint("swrouter")]))


def test_names_stay_text_in_headers_and_labels(serve, stream):
    name = 'a\r\nSet-Cookie: x="1",模型%'
    served = serve(fake_endpoint(name))
    _, headers = served.ask(stream=stream)
    assert "set-cookie" not in headers
    assert unquote(headers["x-swrouter-model"]) == name
    assert served.metric("turns_total", model=name) == 1


def test_headers_stay_small_on_a_long_chat(serve):
    served = serve(fake_endpoint(), window=SimilarityWindow(policy="current", pin=range(0, 2000, 2)))
    _, headers = served.ask([*trivia(2000), user("And now?")])
    assert headers["x-swrouter-kept"].startswith("0,2,4,")
    assert headers["x-swrouter-kept"].endswith(",...")
    assert sum(len(name) + len(value) for name, value in headers.items()) < 2000


def test_half_a_surrogate_pair_passes_through(serve, stream):
    served = serve(fake_endpoint(reply=lambda body: body["messages"][-1]["content"]))
    assert "\\ud83d" in served.post(messages=[user("cut \ud83d")], stream=stream).text


async def test_concurrent_chats_stay_apart(serve, scripted):
    served = serve(scripted(lambda body: " ".join(m["content"] for m in body["messages"])).endpoint())

    async def converse(client, number):
        messages = chat(f"q{number}", f"a{number}", f"r{number}")
        chunks = await client.chat.completions.create(model="swrouter", messages=messages, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    async with openai.AsyncOpenAI(base_url=served.url, api_key="unused") as client:
        texts = await asyncio.gather(*(converse(client, number) for number in range(50)))
    assert texts == [f"q{number} a{number} r{number}" for number in range(50)]


def test_routing_does_not_block_the_event_loop(serve):
    routing, release = threading.Event(), threading.Event()

    def slow_pin(message):
        if message["content"] == "slow":
            routing.set()
            assert release.wait(30)

    served = serve(fake_endpoint(), window=SimilarityWindow(policy="full", pin=slow_pin))
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(served.ask, chat("slow", "OK", "Next"))
        assert routing.wait(30)
        assert served.ask()[0] == "OK"
        assert not slow.done()
        release.set()
        assert slow.result()[0] == "OK"


class City(BaseModel):
    """A city."""

    city: str


def test_langchains_client(serve, scripted):
    def script(body):
        if body.get("tools"):
            return {"content": None, "tool_calls": [tool_call("City", {"city": "Oslo"})]}
        return '{"city": "Bern"}' if body.get("response_format") else "Hello there"

    served = serve(scripted(script).endpoint("small"))
    llm = ChatOpenAI(
        model="swrouter", base_url=served.url, api_key="unused", include_response_headers=True, stream_usage=True
    )
    message = llm.invoke("Hi")
    assert (message.text, message.response_metadata["model_name"]) == ("Hello there", "small")
    assert message.response_metadata["headers"]["x-swrouter-model"] == "small"
    first, *rest = llm.stream("Hi")
    merged = sum(rest, first)
    assert (merged.text, merged.usage_metadata["output_tokens"]) == ("Hello there", 2)
    assert merged.response_metadata["model_name"] == "small"
    assert llm.bind_tools([City]).invoke("Where?").tool_calls[0]["args"] == {"city": "Oslo"}
    assert llm.with_structured_output(City).invoke("Where?") == City(city="Bern")
