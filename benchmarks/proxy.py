"""`swrouter serve` against LiteLLM's proxy, on one instant upstream, with the same number of workers.

    python -m benchmarks.proxy

SWRouter routes every request among three models, and every question and answer is new. LiteLLM is told the
model, and runs with no database, callback or log. Both check one key. The first run installs LiteLLM into .tools/.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks.traffic import AUTHORIZATION, KEY, SUBJECTS, cpu_seconds, question, resident_mb, swrouter
from benchmarks.upstream import Service, free_port, instant_upstream

LITELLM = Path(__file__).parents[1] / ".tools" / "litellm"
LITELLM_VERSION = "1.108.22"
FETCHED = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
"""What LiteLLM downloads unless told to use its own copy."""
ANSWER_TOKENS = 100
CALLERS = 32
ROUNDS = 3
NUMBERS = itertools.count()


@contextlib.contextmanager
def litellm(url, workers):
    if not (LITELLM / "bin" / "litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", LITELLM], check=True)
        subprocess.run([LITELLM / "bin" / "pip", "install", "-qq", f"litellm[proxy]=={LITELLM_VERSION}"], check=True)
    models = [
        {"model_name": name, "litellm_params": {"model": f"hosted_vllm/{name}", "api_base": url, "api_key": "unused"}}
        for name in SUBJECTS
    ]
    env = {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION", "LITELLM_MASTER_KEY": KEY}
    env |= {f"LITELLM_LOCAL_{name}": "True" for name in FETCHED}
    with tempfile.TemporaryDirectory() as folder:
        config, port = Path(folder, "litellm.yaml"), free_port()
        config.write_text(json.dumps({"model_list": models, "litellm_settings": {"telemetry": False}}))
        options = ["--host", "127.0.0.1", "--port", port, "--num_workers", workers, "--telemetry", "False"]
        command = [LITELLM / "bin" / "litellm", "--config", config, *options]
        with Service(command, port, health="/health/liveliness", env=env) as service:
            yield service


async def send(service, model, *, stream, callers, seconds):
    """Each caller sends its next request when the last is answered. Returns the rate and the medians in ms."""
    rng = random.Random(0)
    latencies, routing = [], []

    async def call(session):
        while time.perf_counter() < began + seconds:
            messages = [{"role": "user", "content": question(rng, f"case {next(NUMBERS)}")}]
            body = {"model": model, "messages": messages, "max_tokens": ANSWER_TOKENS, "stream": stream}
            sent = time.perf_counter()
            async with session.post(f"{service.url}/chat/completions", json=body) as response:
                answer = await response.read()
            latencies.append((time.perf_counter() - sent) * 1000)
            routing.append(float(response.headers.get("x-swrouter-routing-ms", 0)))
            if response.status != 200 or answer.count(b"word ") != ANSWER_TOKENS:
                raise RuntimeError(f"{service.url} answered {response.status}: {answer[:300]}")

    async with aiohttp.ClientSession(headers=AUTHORIZATION, timeout=aiohttp.ClientTimeout(total=60)) as session:
        began, cpu = time.perf_counter(), cpu_seconds(service)
        await asyncio.gather(*(call(session) for _ in range(callers)))
    rate = len(latencies) / (time.perf_counter() - began)
    cpu_ms = (cpu_seconds(service) - cpu) * 1000 / len(latencies)
    return {"rate": rate, "latency": median(latencies), "routing": median(routing), "cpu": cpu_ms}


async def compare(targets, seconds):
    """Targets take turns, so that a slow spell of the machine falls on all of them."""
    runs = defaultdict(list)
    for service, model in targets.values():
        for stream in (False, True):
            await send(service, model, stream=stream, callers=CALLERS, seconds=seconds)
    for _, stream, callers, name in itertools.product(range(ROUNDS), (False, True), (1, CALLERS), targets):
        share = 0.25 if name == "upstream" else 1
        runs[name, stream, callers].append(
            await send(*targets[name], stream=stream, callers=callers, seconds=seconds * share)
        )
    return {key: {field: median(run[field] for run in group) for field in group[0]} for key, group in runs.items()}


def report(results):
    print(
        f"| Answer | Server | Requests/s, {CALLERS} callers | CPU ms a request | Added median ms | Of which routing |"
    )
    print("|---|---|---|---|---|---|")
    for stream, label in ((False, "whole"), (True, "streamed")):
        rate, added = {}, {}
        for name in ("SWRouter", "LiteLLM"):
            busy, alone = results[name, stream, CALLERS], results[name, stream, 1]
            rate[name], added[name] = busy["rate"], alone["latency"] - results["upstream", stream, 1]["latency"]
            routing = f"{alone['routing']:.2f}" if name == "SWRouter" else ""
            print(f"| {label} | {name} | {rate[name]:.0f} | {busy['cpu']:.2f} | {added[name]:.2f} | {routing} |")
        speed, delay = rate["SWRouter"] / rate["LiteLLM"], added["SWRouter"] / added["LiteLLM"]
        print(f"| {label} | ratio | {speed:.2f}× | | {delay:.2f}× | |")
    whole, streamed = (results["upstream", stream, CALLERS]["rate"] for stream in (False, True))
    print(f"\nThe upstream alone: {whole:.0f} requests/s whole, {streamed:.0f} streamed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="the length of each measurement")
    options = parser.parse_args()
    with (
        instant_upstream() as upstream,
        swrouter([upstream.url] * len(SUBJECTS), "--workers", options.workers) as ours,
        litellm(upstream.url, options.workers) as theirs,
    ):
        targets = {"upstream": (upstream, "general"), "SWRouter": (ours, "swrouter"), "LiteLLM": (theirs, "general")}
        report(asyncio.run(compare(targets, options.seconds)))
        print(f"Resident memory: SWRouter {resident_mb(ours):.0f} MB, LiteLLM {resident_mb(theirs):.0f} MB.")


if __name__ == "__main__":
    main()
