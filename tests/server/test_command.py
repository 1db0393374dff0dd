"""`swrouter serve` as a process, and in front of real models."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import psutil
import pytest
from langchain_openai import ChatOpenAI

from swrouter_sdk import Endpoint
from tests.support import servers
from tests.support.chats import user
from tests.support.scripted import Events, event


def swrouter(*arguments, **env):
    command = [servers.BIN / "swrouter", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env}, timeout=120, check=False)


def entry(upstream):
    return {"name": "a", "model": "a", "base_url": upstream.url}


def test_help_imports_nothing_heavy():
    for arguments in (["--help"], ["serve", "--help"], ["pool", "up", "--help"]):
        result = swrouter(*arguments, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "typer" in imported
        assert imported.isdisjoint({"torch", "fastapi", "openai", "numpy", "swrouter_sdk"})


def test_a_missing_extra_gives_its_install_command():
    code = "import sys; sys.modules['fastapi'] = None; import swrouter_cli; swrouter_cli.main()"
    result = subprocess.run([sys.executable, "-c", code, "serve"], capture_output=True, text=True, check=False)
    assert (result.returncode, "pip install 'swrouter[serve]'" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("options", "env", "says"),
    [
        (["--host", "0.0.0.0"], {}, "export SWROUTER_API_KEY"),
        (["--host", ""], {}, "export SWROUTER_API_KEY"),
        ([], {"SWROUTER_API_KEY": " "}, "set but empty"),
        (["--workers", 2], {}, "Cannot read the pool file"),
    ],
)
def test_it_refuses_to_start_unsafely_or_broken(tmp_path, options, env, says):
    result = swrouter("serve", "-c", tmp_path / "missing.yaml", *options, **env)
    assert (result.returncode, says in result.stderr, "Traceback" in result.stderr) == (1, True, False)


@pytest.mark.parametrize("workers", [1, 2])
def test_it_binds_loopback_and_finishes_streams_on_sigterm(serve_command, scripted, eventually, workers):
    release = threading.Event()

    class Held(Events):
        def __iter__(self):
            yield event(content="One")
            release.wait(60)
            yield from (event(content=" two"), event("stop"))

    served, process = serve_command([entry(scripted(Held()))], "--workers", workers)

    def listening():
        return [c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr.port == port]

    port = urlsplit(served.url).port
    assert set(listening()) == {"127.0.0.1"}
    chunks = served.create(stream=True)
    assert next(chunks).choices[0].delta.content == "One"
    process.send_signal(signal.SIGTERM)
    try:
        eventually(lambda: not listening())
    finally:
        release.set()
    rest = [(chunk.choices[0].delta.content, chunk.choices[0].finish_reason) for chunk in chunks]
    assert rest == [(" two", None), (None, "stop")]
    process.wait(30)


def test_workers_share_their_key_metrics_and_log(serve_command, scripted, tmp_path, eventually):
    upstream, log = scripted("x" * 100_000), tmp_path / "turns.jsonl"
    served, process = serve_command([entry(upstream)], "--workers", 2, "--conversation-log", log, key="secret")
    assert served.post(headers={"authorization": ""}).status_code == 401
    workers = [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]
    sent = []

    def both_have_answered():
        with ThreadPoolExecutor(8) as threads:
            sent.extend(threads.map(lambda _: served.post(headers={"connection": "close"}).json()["id"], range(16)))
        ports = [[c.raddr.port for c in worker.net_connections() if c.raddr] for worker in workers]
        return [upstream.server_port in used for used in ports] == [True, True]

    eventually(both_have_answered)
    assert served.metric("turns_total") == len(sent)
    assert sorted(json.loads(line)["id"] for line in log.read_text().splitlines()) == sorted(sent)


def test_llama_cpp_killed_mid_stream_gives_the_typed_error_and_the_next_turn_goes_elsewhere(serve, llama_server):
    with servers.llama_cpp() as doomed:
        urls = {"doomed": doomed.url, "spare": llama_server.url}
        served = serve(*(Endpoint(name=name, model="smol", base_url=url) for name, url in urls.items()))
        chunks = served.create("Tell a long story.", stream=True, max_tokens=1500, extra_body={"ignore_eos": True})
        assert next(chunks).model == "doomed"
        doomed.process.kill()
        with pytest.raises(openai.APIError, match="doomed: connection") as caught:
            list(chunks)
    assert caught.value.code == "stream_interrupted"
    answer = served.create("What is the capital of France?", max_tokens=12, temperature=0)
    assert (answer.model, "Paris" in answer.choices[0].message.content) == ("spare", True)


def test_real_tool_calls_skip_a_server_that_drops_tools(serve, llama_server, llama_tool_server):
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""

    urls = {"plain": llama_server.url, "tools": llama_tool_server.url}
    served = serve(*(Endpoint(name=name, model="smol", base_url=url) for name, url in urls.items()))
    llm = ChatOpenAI(model="swrouter", base_url=served.url, api_key="unused", temperature=0, max_tokens=48)
    first, *rest = llm.bind_tools([get_weather]).stream([user("What is the weather in Paris?")])
    message = sum(rest, first)
    assert message.response_metadata["model_name"] == "tools"
    assert [(call["name"], call["args"]) for call in message.tool_calls] == [("get_weather", {"city": "Paris"})]
