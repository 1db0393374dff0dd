"""What a client sees when endpoints fail."""

import contextlib
import http.client
import json
from urllib.parse import urlsplit

import openai
import pytest

from swrouter_sdk import Endpoint, SimilarityWindow
from swrouter_sdk.encoders import load_encoder
from swrouter_sdk.testing import fake_endpoint
from tests.support.chats import assistant, chat, system, tool, trivia, user
from tests.support.scripted import CUT, HANG, KEEP_ALIVE, Error, Events, error, event, tool_call
from tests.support.servers import free_port

ROLE = event(role="assistant")
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
IMAGE = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}]


def dead(name="dead"):
    return Endpoint(name=name, model=name, base_url=f"http://127.0.0.1:{free_port()}/v1")


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (Events([CUT]), "connection"),
        (Events([ROLE, CUT]), "connection"),
        (Events([ROLE]), "incomplete"),
        (Events([ROLE, {"error": {"message": "the engine died"}}]), "server"),
        (Events([ROLE, HANG]), "timeout"),
        (Events([ROLE, KEEP_ALIVE]), "timeout"),
        (HANG, "timeout"),
    ],
)
def test_a_stream_that_fails_before_content_goes_to_the_next_model(serve, scripted, response, kind):
    bad = scripted(response).endpoint("bad", first_token_timeout=0.3 if kind == "timeout" else 30, stall_timeout=0.3)
    text, headers = serve(bad, fake_endpoint("good")).ask(stream=True)
    assert (text, headers["x-swrouter-model"], headers["x-swrouter-failed"]) == ("OK", "good", f"bad={kind}")


@pytest.mark.parametrize("ending", [[CUT], [], [HANG], [{"error": {"message": "the engine died"}}]])
def test_a_stream_that_breaks_after_content_is_a_typed_error(serve, scripted, tmp_path, ending):
    bad, good = scripted(Events([ROLE, event(content="Hel"), *ending])), fake_endpoint("good")
    served = serve(bad.endpoint("bad", stall_timeout=0.3), good, conversation_log=tmp_path / "log")
    chunks = []
    with pytest.raises(openai.APIError, match="incomplete") as caught:
        chunks.extend(served.create(stream=True))
    assert caught.value.code == "stream_interrupted"
    assert [(chunk.choices[0].delta.content, chunk.choices[0].finish_reason) for chunk in chunks] == [("Hel", None)]
    assert not good.backend.requests
    assert (tmp_path / "log").read_text() == ""
    assert (served.metric("turns_total"), served.metric("errors_total", code="stream_interrupted")) == (0, 1)


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "request (4524 tokens) exceeds the available context size (4096 tokens), try increasing it"),
        Error(400, {"detail": "The prompt has 4524 tokens, but the model takes at most 4096 (`--max-model-len`)."}),
        error(400, "This model's maximum context length is 4096 tokens. However, you requested 1024 output tokens"),
    ],
)
def test_an_overflow_shrinks_the_history_and_marks_nothing_down(serve, scripted, stream, refusal):
    small = scripted(lambda body: refusal if len(body["messages"]) > 100 else "Fits")
    served = serve(small.endpoint("small"), fake_endpoint("large"))
    assert served.ask([*trivia(80), user("And now?")], max_tokens=1024, stream=stream)[0] == "Fits"
    assert small.requests[-1]["messages"][-1] == user("And now?")
    assert served.create("word " * 5000).model == "large"
    assert served.create().model == "small"


def test_a_request_too_long_for_every_model_has_openais_code(serve, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        serve(fake_endpoint(context_window=100)).ask("word " * 500, stream=stream)
    assert caught.value.code == "context_length_exceeded"


def test_strict_templates_get_an_adapted_copy_also_on_fallback(serve, scripted, stream):
    def strict(body):
        roles = [message["role"] for message in body["messages"]]
        if "system" in roles:
            return error(400, "System role not supported")
        if any(len(message.get("tool_call_id", "123456789")) != 9 for message in body["messages"]):
            return error(400, "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.")
        return error(400, "roles must alternate") if roles[:2] == ["user", "user"] else body["messages"][0]["content"]

    loop = [assistant(None, tool_calls=[tool_call("weather", {})]), tool("call_1", "Rain")]
    served = serve(dead(), scripted(strict).endpoint())
    text, _ = served.ask([system("Be brief."), user("One"), user("Two"), *loop], stream=stream)
    assert text == "Be brief.\n\nOne\n\nTwo"


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"reasoning": "Hmm", "content": "Four"}, "Four"),
        ({"reasoning_content": "Hmm", "content": "Four"}, "Four"),
        ({"content": "<think>Hmm</think>Four"}, "Four"),
        ({"reasoning": "Hmm", "content": None, "finish_reason": "length"}, ""),
    ],
)
def test_reasoning_comes_apart(serve, scripted, tmp_path, message, text):
    served = serve(scripted(message).endpoint(), conversation_log=tmp_path / "log")
    whole = served.create().choices[0].message
    assert (whole.reasoning, whole.reasoning_content, whole.content) == ("Hmm", "Hmm", text)
    deltas = [chunk.choices[0].delta for chunk in served.create(stream=True)]
    assert "".join(getattr(delta, "reasoning", "") for delta in deltas) == "Hmm"
    assert "".join(delta.content or "" for delta in deltas) == text
    assert "Hmm" not in (tmp_path / "log").read_text()


def outages(scripted):
    responses = {
        "busy": error(429, "slow down", Retry_After=120),
        "locked": error(401, "Incorrect API key provided: sk-ab***yz"),
        "gone": error(404, "no such model"),
        "proxy": Error(502, "<html>nginx at gpu-7.internal</html>"),
    }
    return [*(scripted(response).endpoint(name) for name, response in responses.items()), dead()]


def test_outages_fall_back_at_once_and_then_cool_down(serve, scripted, stream):
    served = serve(*outages(scripted), fake_endpoint("good"))
    text, headers = served.ask(stream=stream)
    failed = "busy=rate_limit,locked=authentication,gone=not_found,proxy=unavailable,dead=connection"
    assert (text, headers["x-swrouter-failed"]) == ("OK", failed)
    assert "busy is cooling down" in served.ask(stream=stream)[1]["x-swrouter-reason"]


def test_if_all_fail_one_error_lists_each_cause_and_no_address(serve, scripted, stream):
    with pytest.raises(openai.InternalServerError) as caught:
        serve(*outages(scripted)).ask(stream=stream)
    assert (caught.value.status_code, caught.value.code) == (502, "all_models_failed")
    assert caught.value.body["message"] == (
        "Every model failed. busy: rate_limit (429); locked: authentication (401); gone: not_found (404); "
        "proxy: unavailable (502); dead: connection"
    )


def test_a_pool_that_is_only_busy_or_slow_says_so(serve, scripted, stream):
    busy = [scripted(error(429, "slow down", Retry_After=wait)).endpoint(f"m{wait}") for wait in (30, 7)]
    response = serve(*busy).post(stream=stream)
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert serve(scripted(HANG).endpoint(timeout=0.2)).post(stream=stream).status_code == 504


def test_a_forced_model_has_no_fallback(serve):
    assert serve(fake_endpoint("good"), dead()).post(model="dead").status_code == 502


def test_a_failed_endpoint_comes_back_by_itself(serve, scripted, eventually):
    flaky = scripted(error(503, "restarting", Retry_After=1))
    served = serve(flaky.endpoint("flaky"), fake_endpoint("good"))
    assert served.create().model == "good"
    flaky.script = "Back"
    eventually(lambda: served.create().model == "flaky")


def test_an_invalid_request_makes_no_tour_and_marks_nothing_down(serve, scripted, stream):
    first = scripted(lambda body: error(400, "temperature must be at most 2") if "temperature" in body else "Fine")
    second = fake_endpoint("second")
    served = serve(first.endpoint("first"), second)
    with pytest.raises(openai.BadRequestError, match="temperature must be at most 2"):
        served.ask(temperature=9, stream=stream)
    assert served.ask(stream=stream)[0] == "Fine"
    assert not second.backend.requests


@pytest.mark.parametrize(
    ("request_", "refusal"),
    [
        ({"tools": TOOLS}, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        ({"messages": [user(IMAGE)]}, "small is not a multimodal model"),
    ],
)
def test_a_model_that_cannot_do_it_hands_over(serve, scripted, stream, request_, refusal):
    text, headers = serve(scripted(error(400, refusal)).endpoint("small"), fake_endpoint()).ask(
        stream=stream, **request_
    )
    assert (text, headers["x-swrouter-failed"]) == ("OK", "small=unsupported")


def test_one_users_bad_history_does_not_take_an_endpoint_down(serve, scripted, stream):
    first = scripted(lambda body: error(500, "template error") if "poison" in str(body) else "Fine")
    served = serve(first.endpoint("first"), fake_endpoint("second"))
    for _ in range(8):
        assert served.ask("poison", stream=stream)[1]["x-swrouter-failed"] == "first=server"
    assert served.create().model == "first"


@pytest.mark.parametrize(
    ("response", "streamed"), [(HANG, False), (HANG, True), (Events([event(content="Hel"), HANG]), True)]
)
def test_a_client_that_leaves_closes_the_upstream_request(serve, scripted, eventually, response, streamed):
    upstream, other = scripted(response), fake_endpoint("other")
    served = serve(upstream.endpoint(), other, max_requests=1)
    with contextlib.closing(http.client.HTTPConnection(urlsplit(served.url).netloc)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps({"messages": [user("Hi")], "stream": streamed}))
        eventually(lambda: upstream.requests)
        if response is not HANG:
            assert b"Hel" in connection.getresponse().readline()
    assert upstream.client_left.wait(20)
    eventually(lambda: served.metric("errors_total", code="client_disconnected") == 1)
    assert not other.backend.requests
    upstream.script = "Still first, and the place is free"
    assert served.create().model == "scripted"


def test_a_turn_is_answered_when_the_encoder_fails(serve, stream):
    class Breaking:
        name, fingerprint = "breaking", load_encoder().fingerprint

        def encode(self, text):
            if "boom" in text:
                raise RuntimeError(text)
            return load_encoder().encode(text)

    served = serve(fake_endpoint(), window=SimilarityWindow(policy="adjacent", threshold=0.5, encoder=Breaking()))
    text, headers = served.ask(chat("One", "Two", "boom"), stream=stream)
    assert (text, headers["x-swrouter-kept"]) == ("OK", "0")
    assert "the encoder failed" in headers["x-swrouter-reason"]
    assert served.metric("encoder_failures_total") == 1
