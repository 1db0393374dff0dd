"""Failing endpoints, over real sockets, through all four calls."""

import asyncio
import contextlib
import itertools
import json
import time

import pytest
import uvloop

from swrouter_sdk import Endpoint, SimilarityWindow, SWRouter, health
from swrouter_sdk.errors import AllModelsFailedError, ContextOverflowError, InvalidRequestError, StreamInterruptedError
from tests.support.chats import trivia, user
from tests.support.scripted import CUT, HANG, KEEP_ALIVE, Error, Events, error, event
from tests.support.servers import free_port

HI = [user("Hi")]
ROLE, HEL = event(role="assistant"), event(content="Hel")
OVERFLOWS = [
    {"error": {"code": 400, "message": "request (9031 tokens) exceeds the available context size (4096 tokens)"}},
    {"detail": "The prompt has 9031 tokens, but the model takes at most 4096, prompt and answer (`--max-model-len`)."},
    {"error": {"message": "This model's maximum context length is 4096 tokens. However, your prompt contains 9031"}},
    {"error": {"message": "prompt is too long"}},
]


@pytest.fixture
def pair(scripted):
    """A router whose first choice follows `script`, with a healthy second."""

    def make(script, **settings):
        first, second = scripted(script), scripted("Backup")
        endpoints = [first.endpoint("first", **settings), second.endpoint("second")]
        return SWRouter(endpoints, window=SimilarityWindow(policy="full")), first, second

    return make


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (error(429, "Slow down", Retry_After=100), "rate_limit"),
        (error(401, "Bad key"), "authentication"),
        (error(404, "The model `x` does not exist."), "not_found"),
        (Error(400, {"detail": "Server is pinned to 'a'; requested 'b'."}), "not_found"),
        (error(503, "Queue full"), "unavailable"),
        (Error(502, "<html>Bad gateway</html>"), "unavailable"),
        (Error(400, "<html>Plain HTTP sent to an HTTPS port</html>"), "unavailable"),
        (Error(307, "", {"Location": "/elsewhere"}), "unavailable"),
        (HANG, "timeout"),
    ],
)
def test_an_outage_falls_back_at_once_and_cools_down(ask, pair, response, kind):
    router, first, _ = pair(response, timeout=0.5 if response is HANG else 30)
    reply = ask(router, HI)
    assert (reply.text, reply.model, reply.decision.model) == ("Backup", "second", "first")
    assert [(attempt.model, attempt.kind) for attempt in reply.attempts] == [("first", kind)]
    assert len(first.requests) == 1
    assert router.route(HI).reason == "next best: first is cooling down after a failure"


@pytest.mark.parametrize("body", ["<html>Sign in</html>", {"status": "ok"}, [], {"error": "Model crashed"}])
def test_a_200_that_is_no_answer_falls_back(ask, pair, body):
    assert ask(pair(Error(200, body))[0], HI).text == "Backup"


def test_when_all_fail_one_error_lists_each_cause(ask, scripted):
    refused = Endpoint(name="refused", model="m", base_url=f"http://127.0.0.1:{free_port()}/v1")
    router = SWRouter([refused, scripted(error(429, "Slow down")).endpoint("busy")])
    with pytest.raises(
        AllModelsFailedError, match=r"refused: connection.*\n.*busy: rate_limit \(429\): Slow down"
    ) as caught:
        ask(router, HI)
    assert len(caught.value.attempts) == 2


ENDINGS = [[CUT], [HANG], [KEEP_ALIVE], [{"error": {"message": "Engine died", "code": 500}}], [], [event("abort")]]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stream_that_breaks_before_content_falls_back(ask_streamed, pair, ending):
    router, *_ = pair(Events([ROLE, *ending]), first_token_timeout=0.3)
    assert ask_streamed(router, HI).text == "Backup"


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stream_that_breaks_after_content_raises_with_the_partial_text(ask_streamed, pair, ending):
    router, _, second = pair(Events([ROLE, HEL, *ending]), stall_timeout=0.3)
    with pytest.raises(StreamInterruptedError) as caught:
        ask_streamed(router, HI)
    assert (caught.value.partial_text, caught.value.attempts[0].model, second.requests) == ("Hel", "first", [])


def test_the_first_token_may_take_longer_than_a_stall(ask_streamed, pair):
    router, *_ = pair(Events([ROLE, 0.8, HEL, event("stop")]), stall_timeout=0.4)
    assert ask_streamed(router, HI).text == "Hel"


@pytest.mark.parametrize("ending", [HANG, KEEP_ALIVE])
def test_a_stall_is_caught_on_uvloop(pair, ending):
    router, *_ = pair(Events([ROLE, HEL, ending]), stall_timeout=0.3)

    async def read():
        async with asyncio.timeout(10):
            return [chunk async for chunk in router.astream(HI)]

    with pytest.raises(StreamInterruptedError, match="the stream stalled"):
        uvloop.run(read())


def test_a_slow_reader_is_not_a_stall(pair):
    router, *_ = pair("Hello", stall_timeout=0.3)
    assert [time.sleep(0.5) or chunk.text for chunk in router.stream(HI)] == ["Hel", "lo", ""]


async def test_a_slow_async_reader_is_not_a_stall(pair):
    router, *_ = pair("Hello", stall_timeout=0.3)
    assert [await asyncio.sleep(0.5) or chunk.text async for chunk in router.astream(HI)] == ["Hel", "lo", ""]


@pytest.mark.parametrize("body", OVERFLOWS)
def test_an_overflow_shrinks_the_history(ask, pair, body):
    router, first, _ = pair(lambda request: Error(400, body) if len(request["messages"]) > 60 else "Fits")
    reply = ask(router, [*trivia(50), *HI], max_tokens=1024)
    assert (reply.text, reply.attempts) == ("Fits", ())
    assert reply.decision.selection.messages == first.requests[-1]["messages"]
    assert reply.decision.selection.kept[-1] == 49
    assert router.route(HI).model == "first"


def test_a_question_too_long_for_one_model_goes_to_a_larger_one_with_its_history(ask, pair):
    router, _, second = pair(Error(400, OVERFLOWS[0]))
    assert ask(router, [*trivia(3), *HI]).decision.selection.kept == [0, 1, 2]
    assert len(second.requests[0]["messages"]) == 7
    with pytest.raises(ContextOverflowError):
        ask(router, HI, allow=["first"])
    assert router.route(HI).model == "first"


def test_the_context_length_is_read_from_the_server(ask, scripted):
    server = scripted(context_window=200)
    router = SWRouter([server.endpoint()], window=SimilarityWindow(policy="full"))
    assert ask(router, [*trivia(5), *HI], max_tokens=50).decision.selection.kept == [3, 4]
    assert len(server.requests) == 1


def test_an_invalid_request_makes_no_tour_of_the_pool(ask, pair):
    router, _, second = pair(error(400, "temperature must be at most 2"))
    with pytest.raises(InvalidRequestError, match="first refused the request: temperature"):
        ask(router, HI, temperature=9)
    assert (second.requests, router.route(HI).model) == ([], "first")


@pytest.mark.parametrize(
    "message",
    [
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
        "small is not a multimodal model",
        "This model does not support tools",
    ],
)
def test_a_model_that_cannot_do_it_hands_over_and_stays_up(ask, pair, message):
    router, *_ = pair(error(400, message))
    assert ask(router, HI).attempts[0].kind == "unsupported"
    assert router.route(HI).model == "first"


def test_one_users_500s_leave_the_endpoint_up_for_others(ask, pair):
    router, *_ = pair(lambda request: error(500, "Bad history") if "poison" in json.dumps(request) else "Fine")
    assert {ask(router, [user("poison")]).text for _ in range(7)} == {"Backup"}
    assert ask(router, HI).text == "Fine"


def test_an_endpoint_that_gives_everyone_500_cools_down(ask, pair):
    router, *_ = pair(error(500, "Engine dead"))
    assert [len(ask(router, HI).attempts) for _ in range(4)] == [1, 1, 1, 0]


def test_a_cool_down_doubles_and_ends_by_itself(pair, monkeypatch):
    clock = type("Clock", (), {"now": 0.0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr(health, "time", clock)
    router, first, _ = pair(error(503, "Down"))
    tried = []
    for clock.now in (0, 1, 2.5, 6, 7):
        tried.append(bool(router.chat(HI).attempts))
    assert tried == [True, False, True, False, True]
    first.script, clock.now = "Back", 16
    assert [router.chat(HI).text, router.chat(HI).text] == ["Back", "Back"]


def test_retry_after_sets_the_cool_down(pair, monkeypatch):
    router, *_ = pair(error(429, "Slow down", Retry_After=100))
    router.chat(HI)
    now = time.monotonic()
    for later, model in ((90, "second"), (101, "first")):
        monkeypatch.setattr(health, "time", type("Clock", (), {"monotonic": lambda at=now + later: at}))
        assert router.route(HI).model == model


def test_a_cooling_endpoint_is_still_the_last_resort(ask, scripted):
    responses = itertools.chain([error(503, "Down")], itertools.repeat("Back"))
    router = SWRouter([scripted(lambda request: next(responses)).endpoint()])
    with pytest.raises(AllModelsFailedError):
        ask(router, HI)
    assert ask(router, HI).text == "Back"


def test_a_caller_that_stops_reading_closes_the_upstream_request(pair):
    router, first, _ = pair(Events([HEL, HANG]))
    for _ in router.stream(HI):
        break
    assert first.client_left.wait(10)
    assert router.route(HI).model == "first"


@pytest.mark.parametrize("streamed", [True, False])
async def test_cancelling_closes_the_upstream_request(pair, streamed):
    router, first, second = pair(Events([HEL, HANG]) if streamed else HANG)

    async def read():
        return [chunk async for chunk in router.astream(HI)] if streamed else await router.achat(HI)

    task = asyncio.create_task(read())
    while not first.requests:
        await asyncio.sleep(0.01)
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(first.client_left.wait, 10)
    assert second.requests == []
