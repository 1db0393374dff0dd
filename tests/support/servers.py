"""Real inference servers on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx2
import pytest

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-360M-Instruct"
ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
TOOL_TEMPLATE = Path(__file__).with_name("tools.jinja")


class Server(NamedTuple):
    url: str
    process: subprocess.Popen


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(command, port, health="/health", env=None):
    """Run a server until the block ends. Its `url` ends in /v1."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env={**os.environ, **(env or {})})
        try:
            deadline = time.monotonic() + 300
            while not _healthy(f"http://127.0.0.1:{port}{health}"):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-3000:]}")
                time.sleep(0.1)
            yield Server(f"http://127.0.0.1:{port}/v1", process)
        finally:
            process.kill()
            process.wait()


def transformers_serve(model=SMALL):
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", port, "--device", "cpu", "--dtype", "float32"]
    return running([BIN / "transformers", "serve", model, *options], port, env={"OMP_NUM_THREADS": "1"})


def llama_cpp_command(model=SMALL, *, context=2048, tools=False):
    """The command without its port. The model is served as "smol"."""
    from tests.support.gguf_file import gguf_for

    program = shutil.which("llama-server") or shutil.which("llama-server", path=ROOT / ".tools/llama/bin")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs llama.cpp's llama-server; see CONTRIBUTING.md")
    command = [
        program,
        "-m",
        gguf_for(model),
        "--alias",
        "smol",
        "--host",
        "127.0.0.1",
        "-c",
        context,
        "-np",
        1,
        "-t",
        1,
    ]
    return [str(word) for word in command + (["--chat-template-file", TOOL_TEMPLATE] if tools else [])]


def llama_cpp(model=SMALL, **options):
    port = free_port()
    return running([*llama_cpp_command(model, **options), "--port", port], port)


def _healthy(url):
    try:
        return httpx2.get(url, timeout=2).status_code == 200
    except httpx2.TransportError:
        return False
