import asyncio

import pytest

from swrouter_sdk import SimilarityWindow


@pytest.fixture(scope="session")
def window():
    return SimilarityWindow()


def _streamed(chunks):
    reply = chunks[-1].reply
    assert "".join(chunk.text for chunk in chunks) == reply.text
    assert "".join(chunk.reasoning for chunk in chunks) == reply.reasoning
    assert [chunk.reply for chunk in chunks[:-1]] == [None] * (len(chunks) - 1)
    return reply


async def _collect(chunks):
    return [chunk async for chunk in chunks]


CALLS = {
    "chat": lambda router, *args, **options: router.chat(*args, **options),
    "achat": lambda router, *args, **options: asyncio.run(router.achat(*args, **options)),
    "stream": lambda router, *args, **options: _streamed(list(router.stream(*args, **options))),
    "astream": lambda router, *args, **options: _streamed(asyncio.run(_collect(router.astream(*args, **options)))),
}


@pytest.fixture(params=CALLS)
def ask(request):
    """Gets a `Reply` through each of the four calls."""
    return CALLS[request.param]


@pytest.fixture(params=["stream", "astream"])
def ask_streamed(request):
    return CALLS[request.param]
