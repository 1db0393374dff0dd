"""Both command lines, each as a whole process on one chat."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.inputs import Chats, heading, milliseconds, row
from benchmarks.traffic import pool_file
from benchmarks.upstream import instant_upstream

SHAPES = [*itertools.product(["10 words"], (2, 20, 200, 2000)), ("20,000 tokens", 20)]


def seconds(package, *arguments, typed=""):
    command = [sys.executable, "-m", package, *map(str, arguments)]
    options = {"input": typed, "text": True, "check": True, "capture_output": True}
    return f"{milliseconds(lambda: subprocess.run(command, **options)) / 1000:.2f}"


def report(cases):
    helps = [seconds(package, "--help") for package in ("swrouter_cli", "swrouter_trainer")]
    print(f"Seconds for --help: swrouter {helps[0]}, swrouter-train {helps[1]}\n")
    heading(
        "Seconds for the whole chat", "Turns", "swrouter explain", "swrouter chat", "swrouter-train build --dry-run"
    )
    with instant_upstream() as upstream, tempfile.TemporaryDirectory() as folder:
        pool, log = pool_file(folder, [upstream.url] * 3), Path(folder, "chat.json")
        for language, (size, turns) in itertools.product(("English", "Chinese"), SHAPES):
            history = Chats(cases, language, size).history(turns)
            log.write_text(json.dumps({"messages": history}))
            typed = "\n".join(" ".join(message["content"].split()) for message in history[::2])
            build = ["build", log, "--judge", "reference-similarity", "--out", folder, "--dry-run"]
            row(
                f"{language}, {size}",
                f"{turns:,}",
                seconds("swrouter_cli", "explain", log, "--config", pool),
                seconds("swrouter_cli", "chat", "--max-tokens", 20, "--config", pool, typed=typed),
                seconds("swrouter_trainer", *build, "--config", pool),
            )
