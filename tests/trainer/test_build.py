import json
import subprocess
import threading
import time
from collections import Counter

import pytest

from swrouter_sdk import SimilarityWindow
from swrouter_sdk.errors import ConfigError, ProviderError
from swrouter_sdk.testing import fake_endpoint
from swrouter_trainer import DataError, build, read_rows
from tests.support.chats import assistant, chat, trivia, user
from tests.support.scripted import HANG, error
from tests.trainer.data import command, write_lines, write_logs, write_pool


def echo(body):
    return f"{body['model']} saw {len(body['messages'])}: {body['messages'][-1]['content']}"


def half(history, answer, reference):
    return 0.5


def material(body):
    return json.loads(body["messages"][-1]["content"].partition("\n\n")[0])


@pytest.fixture
def logs(tmp_path):
    return write_logs(tmp_path / "logs.jsonl", 6)


def test_models_get_the_window_and_the_judge_gets_the_whole_history(tmp_path):
    messages = [*trivia(2), user("And now?"), assistant("Now this.")]
    model, judge = (
        fake_endpoint("a", echo, input_price=1, output_price=2),
        fake_endpoint("j", '{"reason": "", "score": 4}'),
    )
    logs = write_lines(tmp_path / "logs.jsonl", [{"messages": messages, "conversation_id": "c"}])
    window = SimilarityWindow(policy="current")
    built = build(logs, out=tmp_path, pool=[model], judge=judge, window=window, variants=["full"], samples=2)
    served, full = read_rows(built.rows)[-1], read_rows(built.variants["full"])[-1]
    assert (served.messages, served.kept, served.window) == (messages[:-1], [], window.settings)
    assert (served.answers["a"], served.scores) == (["a saw 1: And now?"] * 2, {"a": pytest.approx(3 / 9)})
    assert (full.kept, full.answers["a"][0], full.id) == ([0, 1], "a saw 5: And now?", served.id)
    assert served.costs["a"] > served.output_tokens["a"] * 2e-6
    judged = [material(body) for body in judge.backend.requests]
    assert [len(each["history"]) for each in judged if each["request"] == "And now?"] == [4, 4]
    assert all(body["response_format"]["type"] == "json_schema" for body in judge.backend.requests)
    # Both windows send the same first turn, which is paid for once.
    assert built.spend["a"].calls == len(model.backend.requests) == 2 * 5
    assert {body["temperature"] for body in model.backend.requests} == {0.2}


def test_a_second_run_pays_only_for_what_is_new(tmp_path, logs):
    a, b, judge = fake_endpoint("a", echo), fake_endpoint("b", echo), fake_endpoint("j", '{"reason": "", "score": 9}')

    def calls(pool, **options):
        built = build(logs, out=tmp_path, pool=pool, judge=judge, **options)
        return {name: spend.calls for name, spend in built.spend.items()}

    assert calls([a], limit=4) == {"a": 4, "j": 4}
    assert calls([a, b], dry_run=True) == calls([a, b]) == {"a": 2, "b": 6, "j": 8}
    assert calls([b, a], variants=["adjacent:0.3"]) == {"a": 0, "b": 0, "j": 0}
    assert calls([a], temperature=1)["a"] == 6
    assert (tmp_path / "rows-adjacent-0.3.jsonl").exists()


def test_a_dry_run_needs_no_key_and_touches_nothing(tmp_path, logs, scripted):
    server = scripted()
    pool = [server.endpoint("a", api_key_env="NOT_SET_ANYWHERE", output_price=10)]
    built = build(logs, out=tmp_path / "out", pool=pool, judge=half, max_tokens=100, dry_run=True)
    assert (built.spend["a"].output_tokens, built.spend["a"].dollars) == (600, pytest.approx(0.006))
    assert not server.headers
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("named", [True, False])
def test_a_servers_log_builds_each_turn_once_in_one_conversation(tmp_path, named):
    messages = chat("Q1", "A1", "Q2", "A2", "Q3", "A3")
    lines = [
        {"id": f"r{end}", "conversation_id": "c" if named else None, "messages": messages[:end]} for end in (2, 4, 6)
    ]
    built = build(write_lines(tmp_path / "log.jsonl", lines), out=tmp_path, pool=[fake_endpoint()], judge=half)
    rows = read_rows(built.rows)
    assert [row.reference for row in rows] == ["A1", "A2", "A3"]
    assert len({row.group for row in rows}) == 1


def test_the_first_model_supplies_a_reply_that_mt_bench_lacks(tmp_path):
    logs = write_lines(tmp_path / "questions.jsonl", [{"category": "writing", "turns": ["Q1", "Q2"]}])
    built = build(logs, out=tmp_path, pool=[fake_endpoint("a", echo), fake_endpoint("b", echo)], judge=half)
    last = read_rows(built.rows)[-1]
    assert (last.messages, last.task) == (chat("Q1", "a saw 1: Q1", "Q2"), "writing")
    assert built.spend["a"].calls == 2


def test_an_invalid_verdict_is_retried_and_then_missing(tmp_path, logs, scripted):
    tries = Counter()

    def verdict(body):
        answer = material(body)["answer"]
        tries[answer] += "response_format" not in body
        if answer == "a saw 1: Question 3?":
            return ""
        return "I cannot rate this" if answer.startswith("b") and tries[answer] < 2 else "Rating: [[10]]"

    judge = scripted(verdict).endpoint("judge", max_concurrency=1)
    options = {"out": tmp_path, "pool": [fake_endpoint("a", echo), fake_endpoint("b", echo)], "judge": judge}
    built = build(logs, **options)
    assert [row.scores for row in read_rows(built.rows)] == [{"b": 1} if n == 3 else {"a": 1, "b": 1} for n in range(6)]
    assert built.skipped.counts == {"an answer got no valid score from the judge": 1}
    assert (built.valid_verdicts, built.verdicts) == (11, 5 + 3 + 12)
    assert build(logs, **options).spend["judge"].calls == 0


def test_reasoning_is_not_judged(tmp_path, logs):
    built = build(logs, out=tmp_path, pool=[fake_endpoint("a", "<think>Hmm</think>Yes")], judge=half)
    assert read_rows(built.rows)[0].answers == {"a": ["Yes"]}


def test_a_failed_call_is_missing_and_tried_again_by_the_next_run(tmp_path, logs, scripted):
    server = scripted(lambda body: error(500, "oops") if "3" in body["messages"][-1]["content"] else "Fine")
    options = {"out": tmp_path, "pool": [server.endpoint("a"), fake_endpoint("b")], "judge": half}
    built = build(logs, **options)
    assert read_rows(built.rows)[3].scores == {"b": 0.5}
    assert built.skipped.lines() == ["1 × a gave no reply: server (first: oops)"]
    server.script = "Fine"
    assert build(logs, **options).spend["a"].calls == 1


@pytest.mark.parametrize("status", [401, 503])
def test_a_dead_endpoint_stops_the_build_and_keeps_the_old_rows(tmp_path, scripted, status):
    logs = write_logs(tmp_path / "logs.jsonl", 40)
    before = build(logs, out=tmp_path, pool=[fake_endpoint()], judge=half).rows.read_bytes()
    with pytest.raises(ProviderError, match=r"'a' is not answering .* resume"):
        build(logs, out=tmp_path, pool=[scripted(error(status, "no")).endpoint("a")], judge=half)
    with pytest.raises(DataError, match="40 × an answer got no valid score"):
        build(logs, out=tmp_path, pool=[fake_endpoint()], judge=lambda *_: None)
    assert (tmp_path / "rows.jsonl").read_bytes() == before


def test_a_judge_function_must_keep_to_its_scale(tmp_path, logs):
    with pytest.raises(ConfigError, match="returned 7"):
        build(logs, out=tmp_path, pool=[fake_endpoint()], judge=lambda *_: 7)


def test_a_limit_is_reached_and_shared_with_the_judge(tmp_path, logs, scripted):
    active, peak, full = [], [], threading.Event()

    def answer(body):
        active.append(None)
        peak.append(len(active))
        if len(active) == 3:
            full.set()
        full.wait(30)
        time.sleep(0.01)
        active.pop()
        return '{"reason": "", "score": 5}'

    build(logs, out=tmp_path, pool=[scripted(answer).endpoint("a", max_concurrency=3)], judge="a")
    assert max(peak) == 3


def test_a_slow_model_holds_up_no_other(tmp_path, logs, scripted):
    fast, finished, waits = [], threading.Event(), []

    def quick(body):
        fast.append(None)
        if len(fast) == 6:
            finished.set()
        return "Quick"

    slow = scripted(lambda body: waits.append(finished.wait(30)) or "Slow")
    pool = [slow.endpoint("slow", max_concurrency=1), scripted(quick).endpoint("fast", max_concurrency=1)]
    build(logs, out=tmp_path, pool=pool, judge=half)
    assert waits == [True] * 6


def test_a_killed_run_repeats_only_the_calls_in_flight(tmp_path, scripted):
    stuck = threading.Semaphore(0)

    def answer(body):
        if int(body["messages"][-1]["content"][9:-1]) < 20:
            return echo(body)
        stuck.release()
        return HANG

    server = scripted(answer)
    logs, pool = write_logs(tmp_path / "logs.jsonl", 30), tmp_path / "pool.yaml"
    write_pool(pool, server.endpoint("a", max_concurrency=2))
    options = {"out": tmp_path, "pool": pool, "judge": "reference-similarity"}
    with subprocess.Popen(command("build", logs, "-o", tmp_path, "-c", pool, "--judge", options["judge"])) as process:
        try:
            assert stuck.acquire(timeout=120)
            assert stuck.acquire(timeout=120)
            with pytest.raises(DataError, match="Another build is using it"):
                build(logs, **options)
        finally:
            process.kill()
    with (tmp_path / "calls.sqlite-wal").open("ab") as log:
        log.write(b"half a record")
    server.script = echo
    rows = read_rows(build(logs, **options).rows)
    assert [row.answers["a"] for row in rows] == [[f"a saw 1: Question {number}?"] for number in range(30)]
    assert len(server.requests) == 30 + 2
