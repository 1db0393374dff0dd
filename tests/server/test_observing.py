"""Metrics, readiness and the conversation log."""

import json
import stat

import pytest

from swrouter_sdk import SimilarityWindow
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.testing import fake_endpoint
from swrouter_sdk.tokens import count_messages
from swrouter_trainer.logs import Skipped, read_chats
from tests.support.chats import assistant, chat, system, tool, trivia, user
from tests.support.scripted import ScriptedServer, error, tool_call


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_metrics_count_turns_fallbacks_tokens_and_cost(serve, scripted, stream):
    down, good = scripted(error(503, "down", Retry_After=60)), scripted()
    endpoints = down.endpoint("down"), good.endpoint("good", input_price=2, output_price=10)
    served = serve(*endpoints, window=SimilarityWindow(policy="current"))
    assert 'swrouter_turns_total{model="good"} 0.0' in served.http.get("/metrics").text
    for _ in range(2):
        served.ask([*trivia(), user("Hi")], stream=stream)
    prompt = len(json.dumps([[user("Hi")], None])) // 4
    assert served.metric("turns_total", model="good") == served.metric("turns_total") == 2
    assert served.metric("fallbacks_total", model="good") == 1
    assert served.metric("endpoint_failures_total", model="down", kind="unavailable") == 1
    assert (served.metric("tokens_sent_total"), served.metric("tokens_received_total")) == (2 * prompt, 4)
    assert served.metric("tokens_saved_total") == pytest.approx(2 * count_messages(trivia()), abs=4)
    assert served.metric("cost_dollars_total") == pytest.approx(2 * (2 * prompt + 10 * 2) / 1e6)
    assert served.metric("routing_seconds_count") == served.metric("answer_seconds_count") == 2
    assert 0 < served.metric("routing_seconds_sum") < served.metric("answer_seconds_sum")
    assert served.metric("first_token_seconds_count") == (2 if stream else 0)

    assert served.post(model="down").status_code == 502
    assert served.metric("endpoint_failures_total", model="down") == 2
    assert served.metric("errors_total", code="all_models_failed") == 1


def test_ready_means_that_some_model_can_be_reached(serve, scripted, eventually, monkeypatch):
    monkeypatch.setattr("swrouter_server.readiness._FRESH_SECONDS", 0)
    gone, upstream = ScriptedServer(), scripted()
    gone.stop()
    alone, pair = serve(gone.endpoint()), serve(gone.endpoint("gone"), upstream.endpoint())
    assert (alone.http.get("/ready").status_code, alone.http.get("/health").status_code) == (503, 200)
    assert pair.http.get("/ready").status_code == 200
    assert not upstream.requests, "it costs no tokens"


def test_readiness_probes_do_not_multiply(serve, scripted, monkeypatch):
    monkeypatch.setattr("swrouter_server.readiness._FRESH_SECONDS", 60)
    upstream = scripted()
    served = serve(upstream.endpoint())
    assert {served.http.get("/ready").status_code for _ in range(10)} == {200}
    assert len(upstream.headers) == 1


def test_the_log_has_each_turn_with_its_whole_history(serve, tmp_path, stream):
    log = tmp_path / "new" / "turns.jsonl"
    served = serve(fake_endpoint("a", "Ça va"), window=SimilarityWindow(policy="current"), conversation_log=log)
    first, second = [system("Be brief."), user("Hi")], [system("Be brief."), *chat("Hi", "Ça va", "And you?")]
    for messages in (first, second, [system("Be brief."), user("Another chat")]):
        served.ask(messages, stream=stream)
    answer = served.post(messages=[user("cut \ud83d\n\u2028")], headers={"x-swrouter-conversation": "thread-7"})
    served.post("/v1/route")
    one, two, other, named = rows(log)
    assert (two["messages"], two["model"], two["kept"]) == ([*second, assistant("Ça va")], "a", [])
    assert one["conversation_id"] == two["conversation_id"] != other["conversation_id"]
    assert (named["id"], named["conversation_id"]) == (answer.json()["id"], "thread-7")
    assert named["messages"][0] == user("cut \ud83d\n\u2028")
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_the_trainer_reads_the_log(serve, tmp_path):
    served = serve(fake_endpoint(reply="Hello"), conversation_log=tmp_path / "turns.jsonl")
    served.ask("Hi")
    served.ask(chat("Hi", "Hello", "Again"), stream=True)
    skipped = Skipped()
    turns = {turn.id: turn for row in read_chats([tmp_path / "turns.jsonl"], skipped) for turn in row.turns(skipped)}
    assert [turn.messages for turn in turns.values()] == [chat("Hi"), chat("Hi", "Hello", "Again")]
    assert len({turn.conversation_id for turn in turns.values()}) == 1
    assert not skipped.counts


def test_a_tool_loop_is_one_line(serve, tmp_path):
    calling = assistant(None, tool_calls=[tool_call("weather", {})])
    tools = [{"type": "function", "function": {"name": "weather"}}]
    endpoint = fake_endpoint(reply=lambda body: "Rain" if len(body["messages"]) > 1 else calling)
    served = serve(endpoint, conversation_log=tmp_path / "log")
    served.create("Weather?", tools=tools)
    served.create([user("Weather?"), calling, tool("call_1", "wet")], tools=tools)
    [row] = rows(tmp_path / "log")
    assert (len(row["messages"]), row["tools"]) == (4, tools)


def test_the_log_survives_a_half_line_rotation_and_a_write_error(serve, tmp_path):
    log = tmp_path / "turns.jsonl"
    log.write_text('{"id": "half')
    log.chmod(0o644)
    served = serve(fake_endpoint(), conversation_log=log)
    served.ask("One")
    half, whole = log.read_text().splitlines()
    assert (half, json.loads(whole)["messages"][0]) == ('{"id": "half', user("One"))
    assert stat.S_IMODE(log.stat().st_mode) == 0o600

    log.rename(tmp_path / "old.jsonl")
    served.ask("Two")
    assert len(rows(log)) == 1

    log.unlink()
    log.mkdir()
    assert served.ask("Three")[0] == "OK"
    assert served.metric("log_failures_total") == 1


def test_a_log_that_cannot_be_written_stops_the_start(serve, tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "log"):
        with pytest.raises(ConfigError, match="conversation log"):
            serve(fake_endpoint(), conversation_log=path)
