"""Chats of any shape, cut from the context cases, and the router and clock that the parts share."""

import itertools
import time

from benchmarks.cases import as_messages
from benchmarks.traffic import SUBJECTS
from swrouter_sdk import SWRouter
from swrouter_sdk.testing import fake_endpoint

WORDS = ["word "] * 40
ANSWER = "".join(WORDS)
_SERIAL = itertools.count(100_000)


def new_router(reply=ANSWER):
    """A router with empty caches, over three described models that answer at once."""
    return SWRouter([fake_endpoint(name, reply, description=text) for name, (text, _) in SUBJECTS.items()])


def unseen(text):
    return f"{text} {next(_SERIAL)}"


def milliseconds(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - started)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    row(*cells)
    row(*["---"] * len(cells))


class Chats:
    """`size` is that of the user's messages: "10 words", "as written" or "20,000 tokens"."""

    def __init__(self, cases, language="English", size="as written"):
        self._chinese, self._size = language == "Chinese", size
        chosen = [case for case in cases if (case["set"] == "chinese") == self._chinese]
        turns = {turn["user"]: turn["assistant"] for case in chosen for turn in case["history"]}
        self._turns = [turn for turn in turns.items() if turn[0].isascii() != self._chinese]
        self._filler = " ".join(reply for _, reply in self._turns)[: 20_000 if self._chinese else 90_000]

    def history(self, turns):
        """Earlier turns that no cache has seen."""
        chosen = itertools.islice(itertools.cycle(self._turns), turns)
        history = [{"user": self._sized(user), "assistant": unseen(reply)} for user, reply in chosen]
        return as_messages(history, "")[:-1]

    def questions(self, count):
        """The same questions at every call, each made new."""
        return [self._sized(user) for user, _ in self._turns[:: len(self._turns) // count][:count]]

    def _sized(self, text):
        if self._size == "10 words":
            text = text[:18] if self._chinese else " ".join(text.split()[:10])
        elif self._size == "20,000 tokens":
            text = f"{self._filler}\n{text}"
        return unseen(text)


def asking(history, question):
    return [*history, {"role": "user", "content": question}]
