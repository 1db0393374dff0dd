"""What the server's benchmarks share: a pool, `swrouter serve` in front of it, and questions never seen before."""

import contextlib
import json
import secrets
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.upstream import Service, free_port

KEY = f"sk-{secrets.token_hex(32)}"
AUTHORIZATION = {"authorization": f"Bearer {KEY}"}
SUBJECTS = {
    "code": (
        "Programming and debugging.",
        ["Why does my Python loop skip the last item?", "Write a Go function that merges two sorted slices."],
    ),
    "maths": (
        "Mathematics and step-by-step calculation.",
        ["What is the derivative of x squared times sin x?", "How likely are two sixes in three throws of a die?"],
    ),
    "general": (
        "History, travel, cooking and everyday questions.",
        ["What should I see on a weekend in Lisbon?", "How long does a sourdough loaf need to prove?"],
    ),
}
_QUESTIONS = [question for _, questions in SUBJECTS.values() for question in questions]


def question(rng, tag):
    """`tag` makes it new, so that no cache has its vector."""
    return f"{rng.choice(_QUESTIONS)} ({tag})"


def pool_file(folder, urls, **endpoint_settings):
    """One described endpoint for each URL, with the default window."""
    endpoints = [
        {"name": name, "model": name, "base_url": url, "description": SUBJECTS[name][0], **endpoint_settings}
        for name, url in zip(SUBJECTS, urls, strict=True)
    ]
    path = Path(folder, "pool.yaml")
    path.write_text(json.dumps({"endpoints": endpoints}))
    return path


@contextlib.contextmanager
def swrouter(urls, *options, **endpoint_settings):
    """`swrouter serve` in front of those endpoints."""
    with tempfile.TemporaryDirectory() as folder:
        pool, port = pool_file(folder, urls, **endpoint_settings), free_port()
        command = [sys.executable, "-m", "swrouter_cli", "serve", "--config", pool, "--port", port, *options]
        with Service(command, port, health="/ready", env={"SWROUTER_API_KEY": KEY}) as service:
            yield service


def _family(service):
    process = psutil.Process(service.process.pid)
    return [process, *process.children(recursive=True)]


def resident_mb(service):
    return sum(process.memory_info().rss for process in _family(service)) / 1e6


def cpu_seconds(service):
    return sum(sum(process.cpu_times()[:2]) for process in _family(service))
