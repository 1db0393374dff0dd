import contextlib
import json
import socket
import threading
import time

import httpx2
import openai
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from swrouter_sdk import SimilarityWindow, SWRouter
from swrouter_server import ServerSettings, create_app
from tests.support import servers


class Served:
    """Clients of one running server."""

    def __init__(self, url, router=None, key=None):
        self.url, self.router = url, router
        self.client = openai.OpenAI(base_url=url, api_key=key or "unused", max_retries=0, timeout=60)
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = httpx2.Client(base_url=url.removesuffix("/v1"), headers=headers, timeout=60)

    def close(self):
        self.client.close()
        self.http.close()

    def create(self, messages="Hi", **options):
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self.client.chat.completions.create(**{"model": "swrouter", "messages": messages, **options})

    def ask(self, messages="Hi", *, stream=False, **options):
        """The answer's text and the response's headers."""
        answer = self.create(messages, stream=stream, extra_headers={"X-Stainless-Raw-Response": "true"}, **options)
        if not stream:
            return answer.parse().choices[0].message.content, answer.headers
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer.parse()), answer.headers

    def post(self, /, path="/v1/chat/completions", headers=None, **fields):
        body = {"messages": [{"role": "user", "content": "Hi"}], **fields}
        return self.http.post(path, content=json.dumps(body), headers=headers)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"swrouter_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.fixture
def serve():
    """Serves endpoints under uvicorn in a thread. With no descriptions, they are tried in order."""
    with contextlib.ExitStack() as stack:

        def start(*endpoints, window=None, **settings):
            router = SWRouter(endpoints, window=window or SimilarityWindow(policy="full"))
            config = uvicorn.Config(create_app(router, ServerSettings(**settings)), log_config=None, ws="none")
            server = uvicorn.Server(config)
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join, 30)
            stack.callback(setattr, server, "should_exit", True)
            served = Served(url, router, next(iter(settings.get("api_keys", ())), None))
            return stack.enter_context(contextlib.closing(served))

        yield start


@pytest.fixture
def serve_command(tmp_path):
    """Runs `swrouter serve` on endpoints, given as a pool file's entries."""
    with contextlib.ExitStack() as stack:

        def start(endpoints, *options, key=None):
            pool, port = tmp_path / "pool.yaml", servers.free_port()
            pool.write_text(json.dumps({"endpoints": endpoints}))
            command = [servers.BIN / "swrouter", "serve", "-c", pool, "--port", port, *options]
            server = stack.enter_context(servers.running(command, port, env={"SWROUTER_API_KEY": key} if key else {}))
            # Not killed: that would leave its workers running.
            stack.callback(server.process.wait, 60)
            stack.callback(server.process.terminate)
            return stack.enter_context(contextlib.closing(Served(server.url, key=key))), server.process

        yield start


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    return wait
