"""How busy `swrouter-train build` keeps its endpoints, and its memory at ten times the rows.

    python -m benchmarks.build

The endpoints are stand-ins on loopback that answer after a set delay, so that only the build is measured.
"""

import asyncio
import json
import os
import random
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
LIMITS = {"fast": 4, "slow": 16, "judge": 16}
DELAYS = {"fast": 0.25, "slow": 1.5, "judge": 0.8}
WORDS = ["river", "bread", "engine", "violin", "garden", "planet", "ledger", "harbour", "fever", "castle", "pepper"]


class Endpoints:
    def __init__(self, delays):
        self.delays = delays
        self.calls = defaultdict(list)

    async def serve(self, reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = int(head.lower().split(b"content-length: ")[1].split()[0])
                model, started = json.loads(await reader.readexactly(length))["model"], time.perf_counter()
                await asyncio.sleep(self.delays[model] * random.uniform(0.5, 1.5))
                text = '{"reason": "Fine.", "score": 7}' if model == "judge" else f"{model}: {sentence(200)}"
                body = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}).encode()
                writer.write(HEAD % len(body) + body)
                self.calls[model].append((started, time.perf_counter()))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def busy(self, model):
        """The share of its slots in use from its first call's start to its last call's start."""
        starts, ends = zip(*self.calls[model], strict=True)
        first, last = min(starts), max(starts)
        used = sum(min(end, last) - start for start, end in zip(starts, ends, strict=True))
        return used / (LIMITS[model] * (last - first))


def sentence(words):
    return " ".join(random.choices(WORDS, k=words))


async def build(turns, delays):
    """Run the command, and return the endpoints, its seconds and its peak megabytes."""
    endpoints = Endpoints(delays)
    async with await asyncio.start_server(endpoints.serve, "127.0.0.1", 0) as server:
        with tempfile.TemporaryDirectory() as scratch:
            folder, url = Path(scratch), f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            shared = {"base_url": url, "context_window": 32768}
            *pool, judge = [{"name": name, "model": name, "max_concurrency": LIMITS[name], **shared} for name in LIMITS]
            (folder / "pool.yaml").write_text(json.dumps({"endpoints": pool}))
            (folder / "judge.yaml").write_text(json.dumps({"endpoints": [judge]}))
            with (folder / "logs.jsonl").open("w") as logs:
                for _ in range(turns // 4):
                    print(
                        json.dumps({"history": [{"user": sentence(15), "bot": sentence(150)} for _ in range(4)]}),
                        file=logs,
                    )
            options = ["--config", folder / "pool.yaml", "--judge", folder / "judge.yaml", "--out", folder]
            command = [sys.executable, "-m", "swrouter_trainer", "build", folder / "logs.jsonl", *options]
            started = time.perf_counter()
            quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
            _, status, usage = await asyncio.to_thread(
                os.wait4, os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0
            )
            assert status == 0
            assert len((folder / "rows.jsonl").read_text().splitlines()) == turns
    return endpoints, time.perf_counter() - started, usage.ru_maxrss / 1024


async def main():
    random.seed(0)
    endpoints, seconds, _ = await build(300, DELAYS)
    print(f"300 turns in {seconds:.0f} s")
    for model, limit in LIMITS.items():
        print(f"  {model}: {limit} at a time, {DELAYS[model]} s a call: {endpoints.busy(model):.1%} busy")
    for turns in (300, 3000):
        _, seconds, megabytes = await build(turns, dict.fromkeys(LIMITS, 0))
        print(f"{turns:,} turns with instant endpoints: {4 * turns / seconds:.0f} calls a second, {megabytes:.0f} MB")


if __name__ == "__main__":
    asyncio.run(main())
