"""What the core promises about endpoints and histories holds through both frameworks."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from swrouter_sdk import Endpoint, SimilarityWindow, SWRouter
from swrouter_sdk.errors import AllModelsFailedError, ContextOverflowError, InvalidRequestError, StreamInterruptedError
from swrouter_sdk.testing import fake_endpoint
from tests.frameworks.drivers import DRIVERS
from tests.support.chats import TRIVIA, assistant, chat, system, tool, trivia, user
from tests.support.scripted import CUT, HANG, Error, Events, error, event, tool_call
from tests.support.servers import free_port

TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
HELLO = [user("Hello")]


def specialists(**options):
    return SWRouter(
        [
            fake_endpoint("general", description="Facts about nature, music, sport and history."),
            fake_endpoint("coder", description="Programming.", examples=["Write a concurrent hash map in Rust."]),
        ],
        **options,
    )


def sent(router, name):
    return router.members[name].backend.requests[-1]["messages"]


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (error(429, "slow down", Retry_After=120), "rate_limit"),
        (error(401, "bad key"), "authentication"),
        (error(404, "no such model"), "not_found"),
        (Error(502, "<html>Bad gateway</html>"), "unavailable"),
        (error(400, "This model does not support images"), "unsupported"),
        (Events([event(role="assistant"), CUT]), "connection"),
    ],
)
def test_the_next_model_answers_and_the_attempt_shows(driver, scripted, response, kind):
    answer = driver.ask(SWRouter([scripted(response).endpoint("bad"), fake_endpoint("good", "Hi there")]), HELLO)
    assert (answer.text, answer.route["model"]) == ("Hi there", "good")
    assert [(attempt["model"], attempt["kind"]) for attempt in answer.route["attempts"]] == [("bad", kind)]
    assert json.loads(json.dumps(answer.route)) == answer.route


def test_a_stall_before_any_content_falls_back(streaming_driver, scripted):
    slow = scripted(Events([event(role="assistant"), HANG])).endpoint("slow", first_token_timeout=0.1)
    assert streaming_driver.ask(SWRouter([slow, fake_endpoint("good")]), HELLO).route["model"] == "good"


@pytest.mark.parametrize("ending", [[CUT], []])
def test_a_broken_stream_raises_with_its_text(streaming_driver, scripted, ending):
    spare = fake_endpoint("spare")
    with pytest.raises(StreamInterruptedError) as caught:
        streaming_driver.ask(SWRouter([scripted(Events([event(content="Hel"), *ending])).endpoint(), spare]), HELLO)
    assert caught.value.partial_text == "Hel"
    assert not spare.backend.requests


def test_one_error_lists_each_cause_and_no_key(driver, scripted):
    quoting = scripted(error(401, "bad key sk-secret")).endpoint("locked", api_key="sk-secret")
    gone = Endpoint(name="gone", model="m", base_url=f"http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(AllModelsFailedError, match=r"(?s)locked: authentication.*gone: connection") as caught:
        driver.ask(SWRouter([quoting, gone]), HELLO)
    assert len(caught.value.attempts) == 2
    assert "sk-secret" not in repr(caught.value)


def test_an_invalid_request_makes_no_tour(driver, scripted):
    spare = fake_endpoint("spare")
    with pytest.raises(InvalidRequestError, match="temperature"):
        driver.ask(SWRouter([scripted(error(400, "temperature is too high")).endpoint(), spare]), HELLO)
    assert not spare.backend.requests


def test_history_shrinks_when_the_server_says_it_overflows(driver, scripted):
    server = scripted(lambda body: "Fits" if len(body["messages"]) < 6 else error(400, "exceeds the context size"))
    router = SWRouter([server.endpoint()], window=SimilarityWindow(policy="full"))
    answer = driver.ask(router, [*trivia(), user("And?")])
    assert answer.text == "Fits"
    assert 2 * len(answer.route["kept"]) + 1 == len(server.requests[-1]["messages"])


def test_a_template_without_a_system_role_still_gets_the_instruction(driver, scripted):
    refusal = error(400, "System role not supported")
    server = scripted(lambda body: refusal if body["messages"][0]["role"] == "system" else "Oui")
    assert driver.ask(SWRouter([server.endpoint()]), [system("In French."), *HELLO]).text == "Oui"
    assert server.requests[-1]["messages"] == [user("In French.\n\nHello")]


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"reasoning": "Hmm", "content": "Four"}, "Four"),
        ({"reasoning_content": "Hmm", "content": "Four"}, "Four"),
        ({"content": "<think>Hmm</think>Four"}, "Four"),
        ({"reasoning": "Hmm", "content": None, "finish_reason": "length"}, ""),
    ],
)
def test_reasoning_stays_apart_and_is_not_sent_back(driver, scripted, message, text):
    server = scripted(message)
    router = SWRouter([server.endpoint()], window=SimilarityWindow(policy="full"))
    answer = driver.ask(router, HELLO)
    assert (answer.text, answer.reasoning) == (text, "Hmm")
    driver.ask(router, [*HELLO, answer.message, user("Sure?")])
    assert server.requests[-1]["messages"] == chat("Hello", text, "Sure?")


def test_a_tool_loop_stays_on_the_model_that_a_fallback_chose(driver, scripted):
    flaky = scripted(error(500, "oops"))
    steady = scripted({"tool_calls": [tool_call("look_up", {"word": "é"})]})
    router = SWRouter([flaky.endpoint("first"), steady.endpoint("second", capabilities={"tools": True})])
    call = driver.ask(router, HELLO, tools=TOOLS)
    flaky.script = steady.script = "Done"
    answer = driver.ask(router, [*HELLO, call.message, tool("call_1", "found")], tools=TOOLS)
    assert (answer.route["model"], answer.route["reason"]) == ("second", "a tool loop stays on its model")
    [sent_call] = steady.requests[-1]["messages"][1]["tool_calls"]
    assert (sent_call["id"], json.loads(sent_call["function"]["arguments"])) == ("call_1", {"word": "é"})


@pytest.mark.parametrize("name", ["LangChain-stream", "LlamaIndex-stream"])
def test_closing_a_stream_closes_the_request(name, scripted):
    driver, server = DRIVERS[name], scripted(Events([event(content="Hel"), HANG]))
    stream = driver.stream(driver.build(SWRouter([server.endpoint()])))(driver.convert(HELLO))
    next(stream)
    stream.close()
    assert server.client_left.wait(10)


@pytest.mark.parametrize("name", ["LangChain-astream", "LlamaIndex-astream"])
async def test_closing_an_async_stream_closes_the_request(name, scripted):
    driver, server = DRIVERS[name], scripted(Events([event(content="Hel"), HANG]))
    stream = await driver.astream(driver.build(SWRouter([server.endpoint()])), driver.convert(HELLO))
    await anext(stream)
    await stream.aclose()
    assert await asyncio.to_thread(server.client_left.wait, 10)


@pytest.mark.parametrize("name", [name for name, driver in DRIVERS.items() if driver.mode in ("acall", "astream")])
async def test_cancelling_closes_the_request(name, scripted):
    driver, server = DRIVERS[name], scripted(HANG)
    task = asyncio.create_task(driver.apieces(driver.build(SWRouter([server.endpoint()])), driver.convert(HELLO)))
    while not server.requests:
        await asyncio.sleep(0.01)
    task.cancel()
    assert await asyncio.to_thread(server.client_left.wait, 10)


def test_concurrent_chats_through_one_object_stay_apart(driver):
    echo = fake_endpoint(reply=lambda body: " ".join(message["content"] for message in body["messages"]))
    llm = driver.build(SWRouter([echo], window=SimilarityWindow(policy="full")))

    def ask(number):
        return driver.read(driver.pieces(llm, driver.convert(chat(f"q{number}", f"a{number}", f"r{number}")))).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(24))) == [f"q{number} a{number} r{number}" for number in range(24)]


def test_a_follow_up_keeps_its_code_and_its_model(driver):
    code = chat("Write a thread-safe queue in Go.", "type Queue struct { mu sync.Mutex; items []int }")
    answer = driver.ask(specialists(), [*trivia(3), *code, user("now commit it")])
    assert answer.route["model"] == "coder"
    assert 3 in answer.route["kept"]


def test_a_standing_instruction_stays(driver):
    messages = [*chat("Answer only in French from now on.", "D'accord."), *trivia(), user("Why is the sky blue?")]
    assert 0 in driver.ask(specialists(), messages).route["kept"]


def test_image_parts_are_forwarded_intact(driver):
    router, question = specialists(), user([{"type": "text", "text": "Which bird is this?"}, IMAGE])
    assert sent(router, driver.ask(router, [question]).route["model"]) == [question]


def test_tool_arguments_count_and_their_turn_goes_whole(driver):
    router = SWRouter([fake_endpoint()], window=SimilarityWindow(policy="full", max_tokens=500))
    calls = [tool_call("a", {"text": "word " * 5000}, "a"), tool_call("b", {}, "b")]
    history = [user("Go"), assistant(None, tool_calls=calls), tool("a", "x"), tool("b", "y"), assistant("Done")]
    driver.ask(router, [*history, *HELLO])
    assert sent(router, "fake") == HELLO


def test_a_system_prompt_over_the_budget_is_an_error(driver):
    with pytest.raises(ContextOverflowError, match="budget is 50"):
        driver.ask(specialists(window=SimilarityWindow(max_tokens=50)), [system("rule " * 200), *HELLO])


def test_a_chat_with_no_question_is_an_error(driver):
    with pytest.raises(InvalidRequestError, match="no user message"):
        driver.ask(specialists(), [system("Be brief.")])


def test_a_call_can_force_a_model_or_weigh_cost(driver):
    router = SWRouter([fake_endpoint("dear", input_price=9), fake_endpoint("cheap", input_price=1)])
    assert driver.ask(router, HELLO).route["model"] == "dear"
    assert driver.ask(router, HELLO, model="cheap").route["model"] == "cheap"
    assert driver.ask(router, HELLO, cost_weight=1).route["model"] == "cheap"
    with pytest.raises(InvalidRequestError, match="Did you mean 'cheap'"):
        driver.ask(router, HELLO, model="chaep")
    with pytest.raises(InvalidRequestError, match="not in allow"):
        driver.ask(router, HELLO, model="dear", allow=["cheap"])


QUESTIONS = [question for question, _ in TRIVIA] + ["Write a binary search in C.", "Make it shorter.", ""]
question = st.sampled_from(QUESTIONS)
answer = st.sampled_from([answer for _, answer in TRIVIA])
turn = st.one_of(
    st.tuples(question, answer).map(lambda texts: chat(*texts)),
    question.map(lambda text: [user(text)]),
    answer.map(lambda text: [assistant(text)]),
    st.just([system("Be brief.")]),
    question.map(lambda text: [user([{"type": "text", "text": text}, IMAGE]), assistant("A bird.")]),
    st.tuples(question, answer).map(
        lambda texts: [
            user(texts[0]),
            assistant(None, tool_calls=[tool_call("look_up", {"query": texts[0]})]),
            tool("call_1", texts[1]),
        ]
    ),
)


@hypothesis_settings(max_examples=40)
@given(st.lists(turn, max_size=8), question)
def test_the_core_and_both_frameworks_decide_alike(turns, last):
    router, messages = specialists(), [*(message for turn in turns for message in turn), user(last)]
    expected = router.route(messages)
    for driver in (DRIVERS["LangChain-call"], DRIVERS["LlamaIndex-stream"]):
        route = driver.ask(router, messages).route
        for key in ("model", "scores", "kept", "kept_reasons", "reason"):
            assert route[key] == expected.to_dict()[key]
        assert sent(router, route["model"]) == expected.selection.messages
