"""One turn's window and routing, and the time to a first decision, against other libraries."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.cases import messages_of
from benchmarks.speed.inputs import heading, milliseconds, new_router, row
from swrouter_sdk.encoders import load_encoder

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / ".tools" / "peers"
REQUIREMENTS = (
    "semantic-router[fastembed]==1.1.1",
    "sentence-transformers==6.3.0",
    "llama-index-core==0.14.26",
    "llama-index-embeddings-huggingface",
    "llama-index-embeddings-fastembed",
)
BLOCK = 20
OURS = "SWRouter"
BARE = "One bare int8 pass"


def peer_python():
    if not (ENVIRONMENT / "bin" / "python").exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        pip = [ENVIRONMENT / "bin" / "pip", "install", "-qq", "--constraint", ROOT / "constraints-dev.txt"]
        subprocess.run([*pip, *REQUIREMENTS], check=True)
    return ENVIRONMENT / "bin" / "python"


def our_times(case):
    """With the history seen, and with its last reply unseen. Each has its own router, so the question is new."""
    messages, times = messages_of(case), []
    for seen in ([*messages[:-1], {"role": "user", "content": "And then?"}], messages[:-2]):
        router = new_router()
        router.route(seen)
        times.append(milliseconds(router.route, messages))
    return times


def turn_cpu(case):
    """A whole turn, with the embedding of its reply in the background."""
    messages, router = messages_of(case), new_router(case["history"][-1]["assistant"])
    router.route([*messages[:-3], {"role": "user", "content": "And then?"}])
    started = time.process_time()
    router.chat(messages[:-2])
    time.sleep(0.04)
    return 1000 * (time.process_time() - started)


def compare(cases):
    cases, encode = [case for case in cases if case["set"] == "real"], load_encoder().encode
    command = [peer_python(), "-m", "benchmarks.speed.peer_worker"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    with subprocess.Popen(command, env={**os.environ, "TQDM_DISABLE": "1"}, **pipes) as worker:

        def ask(name, threads, block):
            print(json.dumps([name, threads, block]), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        def fastest(name):
            settings = [partial(ask, name, threads) for threads in sorted({1, os.cpu_count()})]
            return min(settings, key=lambda run: median(times[0] for times in run(cases[::30] * 2)))

        runners = {
            OURS: lambda block: list(map(our_times, block)),
            BARE: lambda block: [[milliseconds(encode, case["question"])] for case in block],
            **{name: fastest(name) for name in json.loads(worker.stdout.readline())},
        }
        times = defaultdict(list)
        # They take turns, so that a slow spell of the machine falls on all of them.
        for start in range(0, len(cases), BLOCK):
            for name, run in runners.items():
                time.sleep(0.05)  # The last one's threads stop spinning.
                times[name] += run(cases[start : start + BLOCK])
    show({name: np.percentile(each, [50, 95], axis=0).T.ravel() for name, each in times.items()})
    print(f"\nCPU time of a whole turn, its reply's embedding included: {median(map(turn_cpu, cases)):.1f} ms")


def show(figures):
    heading("ms, and times SWRouter's", "Median", "95th percentile", "Last reply unseen, median", "95th percentile")
    for name, own in figures.items():
        cells = [f"{ms:.2f} ({ms / ours:.2f}×)" for ms, ours in zip(own, figures[OURS], strict=False)]
        row(name, *cells, *[""] * (4 - len(cells)))


def start_up(_):
    ours = "from swrouter_sdk import SWRouter; SWRouter.from_config().route([{'role': 'user', 'content': 'Hi'}])"
    theirs = "import sentence_transformers as s; s.SentenceTransformer('all-MiniLM-L6-v2').encode('Hi')"
    commands = [sys.executable, "-c", ours], [peer_python(), "-c", theirs]
    run = partial(subprocess.run, check=True, capture_output=True)
    for command in commands:
        run(command)
    offline = partial(run, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    first, second = np.median([[milliseconds(offline, command) for command in commands] for _ in range(3)], axis=0)
    print(f"Import to first decision: {first:.0f} ms. sentence-transformers: {second:.0f} ms ({second / first:.1f}×)")
