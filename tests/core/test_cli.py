import json
import subprocess

import pytest

from tests.support.chats import chat, trivia, user
from tests.support.scripted import CUT, Events, event
from tests.support.servers import BIN, ROOT


def swrouter(*arguments, stdin=""):
    command = [BIN / "swrouter", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=600, check=False)


@pytest.fixture
def pool(tmp_path):
    def write(server):
        (tmp_path / "pool.yaml").write_text(f"endpoints: [{{name: a, model: m, base_url: '{server.url}'}}]")
        return tmp_path / "pool.yaml"

    return write


def test_the_demo_gets_answers_from_both_real_models():
    result = swrouter("chat", "--max-tokens", 24, stdin=(ROOT / "examples/questions.txt").read_text())
    assert result.returncode == 0, result.stderr
    for expected in ("turn 1 | smollm2-360m | kept: 0 |", "turn 2 | smollm2-135m | kept: none", "Canberra"):
        assert expected in result.stdout
    assert "turn 3 | smollm2-360m | kept: 0, 1" in result.stdout


def test_a_broken_answer_is_reported_and_left_out_of_the_history(scripted, pool):
    broken = Events([event(content="Hel"), CUT])
    server = scripted(lambda request: broken if request["messages"][-1] == user("one") else "[bold]\x1b[2Jok")
    result = swrouter("chat", "-c", pool(server), stdin="\ufeffone\r\n\r\ntwo\r\n")
    assert (result.returncode, server.requests[-1]["messages"]) == (1, [user("two")])
    assert "The stream broke" in result.stderr
    assert "[bold][2Jok" in result.stdout


@pytest.mark.parametrize("wrap", [lambda messages: messages, lambda messages: {"messages": messages}])
def test_explain_calls_no_model(scripted, pool, tmp_path, wrap):
    server, path = scripted(), tmp_path / "chat.json"
    path.write_text(json.dumps(wrap([*trivia(1), *chat("In feet?", "35,876.")])), encoding="utf-8-sig")
    turns = json.loads(swrouter("explain", path, "-c", pool(server), "--json").stdout)
    assert [(turn["turn"], turn["model"], turn["kept"]) for turn in turns] == [(0, "a", []), (1, "a", [0])]
    assert "kept       turn 0: " in swrouter("explain", path, "-c", pool(server)).stdout
    assert server.headers == []


def test_text_that_the_terminal_cannot_encode_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "chat.json").write_text(json.dumps([user("好")]))
    assert "Turn 0: \\u597d" in swrouter("explain", tmp_path / "chat.json").stdout


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "Cannot read"), ("{", "not one JSON"), ("{}", "list of messages")]
)
def test_bad_input_gets_one_line_and_no_traceback(tmp_path, content, cause):
    if content:
        (tmp_path / "chat.json").write_text(content)
    result = swrouter("explain", tmp_path / "chat.json")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
