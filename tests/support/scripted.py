"""An OpenAI-compatible server that does what a test tells it to, over real sockets."""

import json
import select
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from swrouter_sdk import Endpoint

CUT = object()
"""In `Events`: drop the connection."""
HANG = object()
"""In `Events`, or as a whole response: say nothing more until the client leaves."""
KEEP_ALIVE = object()
"""In `Events`: send only comment lines until the client leaves."""


@dataclass
class Error:
    status: int
    body: object = "error"
    headers: dict = field(default_factory=dict)


class Events(list):
    """A stream, event by event: dicts, seconds to wait, `CUT`, `HANG` or `KEEP_ALIVE`."""


def error(status, message, **headers):
    return Error(status, {"error": {"message": message}}, {k.replace("_", "-"): v for k, v in headers.items()})


def event(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def tool_call(name, arguments, call_id="call_1"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


class ScriptedServer(ThreadingHTTPServer):
    """`script` is a response, or a function from the request's body to one.

    A response is a text, an assistant message (which may carry `finish_reason`), an `Error`, `Events` or `HANG`.
    """

    request_queue_size = 256

    def __init__(self, script="OK", context_window=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.context_window = context_window
        self.requests = []
        self.headers = []
        self.client_left = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def endpoint(self, name="scripted", **settings):
        return Endpoint(**{"name": name, "model": name, "base_url": self.url, **settings})

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        self.client_left.set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.headers.append({key.lower(): value for key, value in self.headers.items()})
        self._send(Error(200, {"data": [{"id": "scripted", "max_model_len": self.server.context_window}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.headers.append({key.lower(): value for key, value in self.headers.items()})
        script = self.server.script
        response = script(body) if callable(script) else script
        if isinstance(response, str | dict):
            response = _answer(body, {"content": response} if isinstance(response, str) else dict(response))
        if response is HANG:
            self._wait_for_client_to_leave()
        elif isinstance(response, Error):
            self._send(response)
        else:
            self._stream(response)

    def _send(self, response):
        is_text = isinstance(response.body, str)
        data = (response.body if is_text else json.dumps(response.body)).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "text/html" if is_text else "application/json", "Content-Length": len(data)}
        for key, value in (headers | response.headers).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for item in events:
            if item is CUT:
                self.close_connection = True
                return
            if item is HANG or item is KEEP_ALIVE:
                self._wait_for_client_to_leave(ping=item is KEEP_ALIVE)
                return
            if isinstance(item, float):
                time.sleep(item)
            else:
                self._chunk(f"data: {json.dumps(item)}\n\n")
        self._chunk("data: [DONE]\n\n", end=b"0\r\n\r\n")

    def _chunk(self, text, end=b""):
        self.wfile.write(b"%x\r\n%s\r\n%s" % (len(text), text.encode(), end))

    def _wait_for_client_to_leave(self, ping=False):
        self.close_connection = True
        for _ in range(1500):
            if select.select([self.connection], [], [], 0.02)[0]:
                self.server.client_left.set()
                return
            if ping:
                self._chunk(": ping\n\n")


def _answer(body, message):
    calls = message.get("tool_calls", [])
    finish_reason = message.pop("finish_reason", "tool_calls" if calls else "stop")
    prompt = len(json.dumps([body["messages"], body.get("tools")])) // 4
    usage = {"prompt_tokens": prompt, "completion_tokens": 2, "total_tokens": prompt + 2}
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
        return Error(200, {"id": "1", "model": body["model"], "choices": [choice], "usage": usage})
    events = Events([event(role="assistant")])
    for key in ("reasoning", "reasoning_content", "content"):
        text = message.get(key) or ""
        events += [event(**{key: text[start : start + 3]}) for start in range(0, len(text), 3)]
    for index, call in enumerate(calls):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        events.append(event(tool_calls=[{**call, "index": index, "function": {"name": name, "arguments": ""}}]))
        for piece in (arguments[:5], arguments[5:]):
            events.append(event(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    return Events([*events, event(finish_reason), {"choices": [], "usage": usage}])
