"""Who may call, how much, and what never leaks."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx2
import openai
import pytest

from swrouter_sdk import SWRouter
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.testing import fake_endpoint
from swrouter_server import ServerSettings, create_app
from tests.support.chats import user
from tests.support.scripted import CUT, Events, error, event


def test_a_key_guards_everything_but_the_probes(serve):
    served = serve(fake_endpoint(), api_keys=["new", "old"])
    for wrong in ("", "Bearer", "Bearer ne", "Bearer new,old", "Basic new", "Bearer né".encode()):
        headers = {"authorization": wrong}
        assert served.post(headers=headers).json()["error"]["code"] == "invalid_api_key"
        assert served.post("/v1/route", headers).status_code == 401
        paths = ("/v1/models", "/metrics", "/v1/models/health", "/health", "/ready")
        assert [served.http.get(path, headers=headers).status_code for path in paths] == [401, 401, 401, 200, 200]
    assert not served.router.members["fake"].backend.requests
    assert served.ask()[0] == "OK"
    assert served.post(headers={"authorization": "bearer old"}).status_code == 200
    with pytest.raises(openai.AuthenticationError):
        served.client.with_options(api_key="wrong").models.list()


def test_without_a_key_only_loopback_names_are_served(serve):
    served = serve(fake_endpoint())
    for host in ("localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:8080"):
        assert served.post(headers={"host": host}).status_code == 200
    for host in ("rebound.example", "localhost.example", "127.0.0.1.example:80", "[", ""):
        assert served.post(headers={"host": host}).json()["error"]["code"] == "host_not_allowed"
    assert served.http.get("/health", headers={"host": "pod.example"}).status_code == 200


async def test_without_a_key_the_app_refuses_what_another_server_took_off_loopback():
    app = create_app(SWRouter([fake_endpoint()]))
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), headers={"host": "localhost"}) as in_process:
        assert (await in_process.get("http://127.0.0.1:8080/v1/models")).status_code == 200
        assert (await in_process.get("http://public.example:8080/v1/models")).status_code == 403


def test_with_a_key_any_name_is_served_unless_some_are_listed(serve):
    assert serve(fake_endpoint(), api_keys=["k"]).post(headers={"host": "any.example"}).status_code == 200
    served = serve(fake_endpoint(), api_keys=["k"], allowed_hosts=["Chat.example"])
    assert served.post(headers={"host": "chat.example:443"}).status_code == 200
    assert served.post(headers={"host": "any.example"}).status_code == 403


def test_a_web_page_may_call_only_from_a_listed_origin(serve):
    served = serve(fake_endpoint())
    for origin in ("https://page.example", "null", "http://localhost:3000"):
        response = served.post(headers={"origin": origin, "content-type": "text/plain"})
        assert response.json()["error"]["code"] == "origin_not_allowed"

    served = serve(fake_endpoint(), allowed_origins=["https://page.example/"], api_keys=["k"])
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    headers = {"origin": "https://page.example", "authorization": "", **asking}
    assert served.http.options("/v1/chat/completions", headers=headers).status_code == 200
    response = served.post(headers={"origin": "https://page.example"})
    assert response.headers["access-control-allow-origin"] == "https://page.example"
    assert "x-swrouter-model" in response.headers["access-control-expose-headers"]
    assert served.post(headers={"origin": "https://other.example"}).status_code == 403


@pytest.mark.parametrize(
    "settings",
    [
        {"api_keys": [""]},
        {"api_keys": ["two secret words"]},
        {"api_keys": "secret"},
        {"allowed_hosts": ["https://a.example"]},
        {"allowed_origins": ["*"]},
        {"allowed_origins": ["a.example"]},
    ],
)
def test_settings_that_would_not_guard_are_refused(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))) as caught:
        ServerSettings(**settings)
    assert "secret" not in str(caught.value)


def test_the_body_limit_holds_with_or_without_a_declared_length(serve):
    served = serve(fake_endpoint(), max_body_bytes=1000)
    assert served.post(messages=[user("a" * 900)]).status_code == 200
    assert served.post(messages=[user("a" * 1000)]).json()["error"]["code"] == "request_too_large"
    assert served.http.post("/v1/route", content=iter([b" " * 600] * 2)).status_code == 413


def test_a_full_server_refuses_at_once_and_recovers(serve, scripted, eventually):
    release = Event()
    upstream = scripted(lambda body: release.wait(30) and "Done")
    served = serve(upstream.endpoint(), max_requests=2)
    with ThreadPoolExecutor() as threads:
        busy = [threads.submit(served.ask, stream=stream) for stream in (False, True)]
        eventually(lambda: len(upstream.requests) == 2)
        refused = served.post()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert refused.json()["error"]["code"] == "overloaded"
        assert served.http.get("/health").status_code == 200
        release.set()
        assert [future.result()[0] for future in busy] == ["Done", "Done"]
    assert served.ask()[0] == "Done"


async def test_a_place_is_free_as_soon_as_its_answer_is_sent(stream):
    app = create_app(SWRouter([fake_endpoint()]), ServerSettings(max_requests=1))
    statuses, followers = [], []

    async def follow(scope, receive, send):
        async def send_and_ask_again(message):
            await send(message)
            if message["type"] == "http.response.start":
                statuses.append(message["status"])
            elif not message.get("more_body") and not followers:
                followers.append(asyncio.create_task(ask()))

        await app(scope, receive, send_and_ask_again)

    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(follow), base_url="http://localhost") as in_process:

        async def ask():
            await in_process.post("/v1/chat/completions", json={"messages": [user("Hi")], "stream": stream})

        await ask()
        await followers[0]
    assert statuses == [200, 200]


def test_keys_go_only_where_they_belong(serve, scripted, monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, "ambient-secret")
    keyed, keyless = scripted(error(503, "down")), scripted()
    served = serve(keyed.endpoint("keyed", api_key="its-secret"), keyless.endpoint(), api_keys=["client-secret"])
    assert served.post(headers={"cookie": "session-secret"}).status_code == 200
    assert {headers["authorization"] for headers in keyed.headers} == {"Bearer its-secret"}
    assert "secret" not in str(keyless.headers) + str(keyed.headers).replace("its-secret", "")
    assert "client-secret" not in repr(ServerSettings(api_keys=["client-secret"]))


def test_an_endpoints_refusal_reaches_the_client_without_its_key_or_address(serve, scripted):
    upstream = scripted()
    address = f"localhost:{upstream.server_port}"
    upstream.script = error(400, f"bad seed at {address}, via http://gpu-7.internal/v1 (10.1.2.3), for its-secret")
    served = serve(upstream.endpoint("a", base_url=f"http://{address}/v1", api_key="its-secret"))
    message = served.post().json()["error"]["message"]
    assert message == "a refused the request: bad seed at [address], via [address] ([address]), for [key]"


def test_logs_and_metrics_hold_no_text_or_key(serve, scripted, caplog, capfd, stream, tmp_path, monkeypatch):
    def crash(body):
        raise RuntimeError(body["messages"])

    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "swrouter")
    monkeypatch.chdir(tmp_path)
    private = "-".join(["my", "diagnosis"])
    endpoints = [
        scripted(error(500, f"cannot parse {private}")).endpoint("quotes", api_key=f"{private}-key"),
        scripted(Events([event(content=private), CUT])).endpoint("cut"),
        fake_endpoint("crashes", crash),
        fake_endpoint("works", private),
    ]
    served = serve(*endpoints, api_keys=[f"{private}-client"])
    responses = {
        model: served.post(messages=[user(private)], model=model, stream=stream)
        for model in ("quotes", "cut", "crashes", "works", private)
    }
    assert (responses["crashes"].status_code, responses["works"].status_code) == (500, 200)
    assert private not in responses["crashes"].text
    assert "RuntimeError" in caplog.text
    assert private not in caplog.text + "".join(capfd.readouterr()) + served.http.get("/metrics").text
    assert not list(tmp_path.iterdir()), "no conversation log unless asked"
