import sys

import httpx2
import pytest
from gradio_client import Client

from tests.examples.test_examples import EXAMPLES, write_pool
from tests.support.chats import user
from tests.support.scripted import CUT, Events, ScriptedServer, event
from tests.support.servers import free_port, running


def script(body):
    question = body["messages"][-1]["content"]
    return Events([event(content="Hel"), CUT]) if question == "Break" else f"You said: {question}"


@pytest.fixture(scope="module")
def upstream():
    server = ScriptedServer(script)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def url(upstream, tmp_path_factory):
    port, pool = free_port(), write_pool(tmp_path_factory.mktemp("chatbot"), upstream.url)
    with running([sys.executable, EXAMPLES / "chatbot.py", pool, "--port", port], port, health="/"):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def open_tab(url):
    tabs = []

    def open_tab():
        tabs.append(tab := Client(url, verbose=False, analytics_enabled=False, token=False))
        return lambda question: tab.predict(question, api_name="/answer")[1]

    yield open_tab
    for tab in tabs:
        tab.close()


def test_it_shows_the_decision_beside_each_answer(open_tab):
    ask = open_tab()
    ask("Name a fruit.")
    page = ask("Make it shorter.")
    for shown in ("You said: Name a fruit.", "<b>general</b>", "<meter", "Turn 0 kept", "0 saved"):
        assert shown in page


def test_tabs_stay_apart_and_a_broken_reply_is_left_out(open_tab, upstream):
    open_tab()("My PIN is 1234.")
    ask = open_tab()
    assert "Left out of the history" in ask("Break")
    assert "1234" not in ask("Say it again.")
    assert upstream.requests[-1]["messages"] == [user("Say it again.")]


def test_text_stays_text(open_tab):
    page = open_tab()("<script>1</script> <img src=x> ![a](https://example.com/a.png)")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<img" not in page


def test_it_sends_no_analytics_and_answers_only_to_its_own_name(url):
    assert httpx2.get(f"{url}/config").json()["analytics_enabled"] is False
    assert httpx2.get(url, headers={"Host": "example.com"}).status_code == 400
