"""An OpenAI-compatible server that answers at once, and a way to run servers on loopback.

    python -m benchmarks.upstream PORT

The answer repeats the user's messages, so a caller can see whose text the model got. `max_tokens` asks for
that many pieces instead, numbered so that no cache has seen the text.
POST /fault with {"fault": "error" | "stall" | "cut" | null} makes it misbehave.
"""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import uvicorn

_PIECES = 4


class Upstream:
    """Bare ASGI, so that it costs far less than whatever is measured in front of it."""

    def __init__(self):
        self.fault = None
        self.answers = itertools.count()

    async def __call__(self, scope, receive, send):
        body, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        if message["type"] == "http.disconnect":
            return
        if scope["path"] == "/fault":
            self.fault = json.loads(body)["fault"]
        if not scope["path"].endswith("/chat/completions"):
            await _send_json(send, 200, {"object": "list", "data": [{"id": "instant", "max_model_len": 1_000_000}]})
        elif self.fault == "error":
            await _send_json(send, 503, {"error": {"message": "overloaded"}})
        elif self.fault == "stall":
            await receive()
        else:
            await self._answer(json.loads(body), send)

    async def _answer(self, request, send):
        if request.get("max_tokens"):
            pieces = ["word "] * (request["max_tokens"] - 1) + [f"word {next(self.answers)}"]
        else:
            text = "\n".join(str(message["content"]) for message in request["messages"] if message["role"] == "user")
            pieces = [text[len(text) * i // _PIECES : len(text) * (i + 1) // _PIECES] for i in range(_PIECES)]
        head = {"id": "chatcmpl-1", "created": 1, "model": request["model"]}
        usage = {"prompt_tokens": 20, "completion_tokens": len(pieces), "total_tokens": 20 + len(pieces)}
        if not request.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": "".join(pieces)}, "finish_reason": "stop"}
            await _send_json(send, 200, {**head, "object": "chat.completion", "choices": [choice], "usage": usage})
            return
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces)]
        events = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": usage}]
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        for event in events[:2] if self.fault == "cut" else events:
            data = json.dumps({**head, "object": "chat.completion.chunk", **event})
            await send({"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": True})
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})


async def _send_json(send, status, data):
    body = json.dumps(data).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Service:
    """A server process on loopback, stopped when its `with` block ends. `url` ends in /v1."""

    def __init__(self, command, port, *, health="/health", env=None):
        self._command = [str(word) for word in command]
        self._env = {**os.environ, **(env or {})}
        self.root = f"http://127.0.0.1:{port}"
        self.url = f"{self.root}/v1"
        self._health = self.root + health
        self.process = None

    def start(self):
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(self._command, env=self._env, stdout=log, stderr=log)
            deadline = time.monotonic() + 120
            while self.process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError), urllib.request.urlopen(self._health, timeout=5):
                    return self
                time.sleep(0.05)
            self.stop()
            log.seek(0)
            raise RuntimeError(f"{self._command} did not start:\n{log.read().decode(errors='replace')[-3000:]}")

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


def instant_upstream():
    """`with instant_upstream() as upstream:` runs this module's server in a process of its own."""
    port = free_port()
    return Service([sys.executable, Path(__file__), port], port)


if __name__ == "__main__":
    options = {"lifespan": "off", "log_level": "error", "timeout_keep_alive": 75, "timeout_graceful_shutdown": 1}
    uvicorn.run(Upstream(), host="127.0.0.1", port=int(sys.argv[1]), **options)
