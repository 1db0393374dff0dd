"""A streamed answer through the core, routing included, against the bare `openai` client on the same server."""

import asyncio
import time
from statistics import median

import openai

from benchmarks.speed.inputs import Chats, asking, heading, milliseconds, row
from benchmarks.traffic import SUBJECTS
from benchmarks.upstream import instant_upstream
from swrouter_sdk import Endpoint, SWRouter

ROUNDS = 40


async def drain(stream):
    async for _ in stream:
        pass


def report(cases):
    chats = Chats(cases)
    history = chats.history(5)
    with instant_upstream() as upstream, asyncio.Runner() as runner:
        pool = [Endpoint(name=n, model=n, base_url=upstream.url, description=text) for n, (text, _) in SUBJECTS.items()]
        router, settings = SWRouter(pool), {"base_url": upstream.url, "api_key": "unused"}
        create, acreate = (kind(**settings).chat.completions.create for kind in (openai.OpenAI, openai.AsyncOpenAI))
        pairs = {
            "stream": (
                lambda request: list(create(model="code", stream=True, **request)),
                lambda request: list(router.stream(**request)),
            ),
            "astream": (
                lambda request: runner.run(drain(runner.run(acreate(model="code", stream=True, **request)))),
                lambda request: runner.run(drain(router.astream(**request))),
            ),
        }
        heading("Call", "Tokens", "openai, ms", "SWRouter, ms", "Ratio")
        for name, calls in pairs.items():
            for tokens in (20, 200, 2000):
                times = []
                for question in chats.questions(ROUNDS):
                    request = {"messages": asking(history, question), "max_tokens": tokens}
                    times.append([milliseconds(call, request) for call in calls])
                    time.sleep(0.01)  # The reply is embedded in the background.
                bare, ours = map(median, zip(*times, strict=True))
                row(name, f"{tokens:,}", f"{bare:.1f}", f"{ours:.1f}", f"{ours / bare:.2f}×")
