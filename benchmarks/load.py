"""Many conversations through `swrouter serve`, over three endpoints of which one at a time is broken.

    python -m benchmarks.load

It exits with 1 if a turn is lost before its first token, text crosses conversations, memory grows, or time runs out.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import re
import sys
import time
from collections import Counter
from statistics import median, quantiles

import aiohttp

from benchmarks.traffic import AUTHORIZATION, SUBJECTS, cpu_seconds, question, resident_mb, swrouter
from benchmarks.upstream import instant_upstream

FAULTS = ("error", "stall", "cut", "kill")
TURNS_A_CHAT = 10
WARM_UP_CHAT = 20
FLAT = 1.05


class Load:
    def __init__(self, server, upstreams, session, options):
        self.server, self.upstreams, self.session, self.options = server, upstreams, session, options
        self.counts, self.faults, self.failed_calls, self.losses = Counter(), Counter(), Counter(), Counter()
        self.memory, self.latencies = [], []
        self.done = asyncio.Event()
        self.deadline = time.perf_counter() + options.time_limit

    async def warm_up(self):
        """Fill the window's bounded caches. Until they are full each new turn adds 5 kB, which would hide a leak."""
        starts = iter(range(0, self.options.warm_up * self.options.workers, WARM_UP_CHAT))

        async def route():
            for start in starts:
                texts = [text for number in range(start, start + WARM_UP_CHAT) for text in (str(number), "OK")]
                roles = itertools.cycle(("user", "assistant"))
                messages = [{"role": next(roles), "content": text} for text in (*texts, "Next")]
                async with self.session.post(f"{self.server.url}/route", json={"messages": messages}) as response:
                    response.raise_for_status()

        await asyncio.gather(*(route() for _ in range(4 * self.options.workers)))

    async def user(self, number):
        """Chat after chat until the turns run out. Every question carries its chat's tag."""
        rng = random.Random(f"{self.options.seed} {number}")
        for chat in itertools.count():
            tag, history, previous = f"chat {number}x{chat}", [], ""
            for turn in range(TURNS_A_CHAT):
                if self.counts["sent"] == self.options.turns or time.perf_counter() > self.deadline:
                    return
                self.counts["sent"] += 1
                if self.counts["sent"] % max(1, self.options.turns // 20) == 0:
                    self.memory.append(resident_mb(self.server))
                asked = {"role": "user", "content": question(rng, f"{tag} turn {turn}")}
                text, model, complete = await self.ask([*history, asked], previous, stream=rng.random() < 0.5)
                # The upstream repeats every user message that it got, so a stranger's would show here.
                if set(re.findall(r"(chat \d+x\d+) ", text)) - {tag} or (
                    complete and not text.endswith(asked["content"])
                ):
                    self.counts["crossed"] += 1
                self.counts["answered" if complete else "interrupted" if text else "lost"] += 1
                if complete:
                    history += [asked, {"role": "assistant", "content": f"Here is what I know. {asked['content']}"}]
                    previous = model

    async def ask(self, messages, previous, *, stream):
        body = {"model": "swrouter", "messages": messages, "stream": stream}
        headers, began = {"x-swrouter-previous-model": previous}, time.perf_counter()
        async with self.session.post(f"{self.server.url}/chat/completions", json=body, headers=headers) as response:
            answer = await response.text()
        self.latencies.append(time.perf_counter() - began)
        if response.status != 200:
            self.losses[json.loads(answer)["error"]["message"]] += 1
            return "", None, False
        model = response.headers["x-swrouter-model"]
        self.failed_calls.update(re.findall(r"=(\w+)", response.headers["x-swrouter-failed"]))
        self.counts["fell back"] += bool(response.headers["x-swrouter-failed"])
        if not stream:
            return json.loads(answer)["choices"][0]["message"]["content"], model, True
        *events, last = [line.removeprefix("data: ") for line in answer.split("\n\n") if line]
        text = "".join(json.loads(event)["choices"][0]["delta"].get("content", "") for event in events)
        if last != "[DONE]" and json.loads(last).get("error", {}).get("code") != "stream_interrupted":
            self.counts["untyped"] += 1
        return text, model, last == "[DONE]"

    async def break_things(self):
        rng = random.Random(self.options.seed)
        for fault in itertools.cycle(rng.sample(FAULTS, len(FAULTS))):
            if self.done.is_set():
                return
            upstream = rng.choice(self.upstreams)
            self.faults[fault] += 1
            await (asyncio.to_thread(upstream.kill) if fault == "kill" else self.set_fault(upstream, fault))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.done.wait(), self.options.timeout)
            await (asyncio.to_thread(upstream.start) if fault == "kill" else self.set_fault(upstream, None))

    async def set_fault(self, upstream, fault):
        async with self.session.post(f"{upstream.root}/fault", json={"fault": fault}, headers={"connection": "close"}):
            pass


async def run(server, upstreams, options):
    async with aiohttp.ClientSession(headers=AUTHORIZATION, connector=aiohttp.TCPConnector(limit=0)) as session:
        load = Load(server, upstreams, session, options)
        await load.warm_up()
        began, cpu = time.perf_counter(), cpu_seconds(server)
        breaking = asyncio.create_task(load.break_things())
        try:
            await asyncio.gather(*map(load.user, range(options.conversations)))
            seconds = time.perf_counter() - began
        finally:
            load.done.set()
            await breaking
    return report(load, seconds, cpu_seconds(server) - cpu)


def report(load, seconds, cpu):
    counts, memory = load.counts, load.memory
    warm, end = median(memory[len(memory) // 4 :][:3]), median(memory[-3:])
    percentiles = quantiles(load.latencies, n=100)
    rows = {
        "Turns sent": counts["sent"],
        "Faults injected": ", ".join(f"{fault} {count}" for fault, count in load.faults.items()),
        "Answered": counts["answered"],
        "Answered after a fallback": counts["fell back"],
        "Failed calls that these hid": ", ".join(f"{kind} {count}" for kind, count in load.failed_calls.items()),
        "Broken after the first token": counts["interrupted"],
        "Broken without the typed error": counts["untyped"],
        "Lost before the first token": counts["lost"],
        "Holding another chat's text": counts["crossed"],
        "Resident MB at each tenth of the run": " ".join(f"{size:.0f}" for size in memory[1::2]),
        "Memory's growth after the first quarter": f"{end / warm - 1:+.1%}",
        "Turns a second": f"{counts['sent'] / seconds:.0f}",
        "Server CPU ms a turn": f"{cpu * 1000 / counts['sent']:.1f}",
        "Latency, median and 99th percentile": f"{percentiles[49]:.2f} s, {percentiles[98]:.2f} s",
    }
    print("| Measure | Result |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), sep="\n")
    for message, count in load.losses.most_common(5):
        print(f"Lost {count}: {message}")
    faultless = not (counts["lost"] or counts["crossed"] or counts["untyped"])
    return counts["sent"] == load.options.turns and faultless and end <= FLAT * warm


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--turns", type=int, default=20_000)
    parser.add_argument("--warm-up", type=int, default=50_000, help="turns routed first: the caches' capacity")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=5, help="the endpoints' timeout, and the length of a fault")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time-limit", type=float, default=600, help="seconds after which no more turns are sent")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        upstreams = [stack.enter_context(instant_upstream()) for _ in SUBJECTS]
        urls = [upstream.url for upstream in upstreams]
        server = stack.enter_context(swrouter(urls, "--workers", options.workers, timeout=options.timeout))
        passed = asyncio.run(run(server, upstreams, options))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
