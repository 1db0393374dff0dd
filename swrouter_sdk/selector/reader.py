"""Reads each text once, and assembles the turns worth scoring into arrays."""

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from swrouter_sdk.cache import ContentCache
from swrouter_sdk.encoders import Vector
from swrouter_sdk.selector import lexical
from swrouter_sdk.selector.weights import Floats, Probes

QUESTION_TEXT = 3000
REPLY_TEXT = 1500
REPLY_OPENING = 60
UNKNOWN_TEXT = "\U00010300 \U00010301 \U00010302"
"""Old Italic letters, which no encoder knows."""
_ASKED_TEXT = 600

WHOLE_HISTORY = 64
_RECENT = 24
_RECENT_STEP = 16
_BY_WORDS = 10
_STANDING = 16


class Trait(IntEnum):
    """What a user message is like. The probes give the first five."""

    LEANS = 0
    """It cannot be answered without earlier turns."""
    INSTRUCTION = 1
    FACT = 2
    MATERIAL = 3
    ASIDE = 4
    LENGTH = 5
    OTHER_SCRIPT = 6
    NOISE = 7
    """Its cosine to unknown tokens: near 1, the encoder read nothing in it."""


class View(NamedTuple):
    """Some earlier turns. `users` and `traits` have one row more, for the question."""

    turns: list[int]
    users: Floats
    replies: Floats
    traits: Floats
    sketches: NDArray[np.uint8]
    standing: Floats
    overlap: Floats
    """How much of the question's wording each turn has."""


class Reader:
    def __init__(self, embed: ContentCache[Vector], probes: Probes) -> None:
        self._embed = embed
        self._probes = probes
        self._unknown = embed(UNKNOWN_TEXT)
        self._common = frozenset(probes.common_terms.tolist())
        self._gist = ContentCache(self._read_gist)
        self._traits = ContentCache(self._read_traits)

    def view(self, questions: Sequence[str], replies: Sequence[str]) -> View:
        """`questions` ends with the current one. `replies` are those of the earlier turns."""
        gists = np.frombuffer(b"".join(self._gist.map(questions[:-1], replies)), np.uint8).reshape(len(replies), -1)
        standing = gists[:, lexical.SKETCH_BYTES :].view("<f4")[:, 0]
        overlap = lexical.overlap(gists, lexical.terms(questions[-1], _ASKED_TEXT) - self._common)
        turns = list(range(len(replies)))
        if len(turns) > WHOLE_HISTORY:
            turns = _shortlist(overlap, standing)
            questions, replies = [questions[turn] for turn in (*turns, -1)], [replies[turn] for turn in turns]
            gists, standing, overlap = gists[turns], standing[turns], overlap[turns]
        vectors = _stack(self._embed.map([*questions, *replies]))
        users, answers = vectors[: len(questions)], vectors[len(questions) :]
        traits = _stack(self._traits.map(questions))
        return View(turns, users, answers, traits, gists[:, : lexical.SKETCH_BYTES], standing, overlap)

    def terms(self, question: str, reply: str = "") -> set[int]:
        """A turn's terms, without the common ones."""
        return (lexical.terms(question, QUESTION_TEXT) | lexical.terms(reply, REPLY_TEXT)) - self._common

    def probe_message(self, text: str) -> Floats:
        """The log-odds of each probed trait."""
        probes = self._probes
        return self._embed(text) @ probes.vector + _pooled(probes.grams, lexical.grams(text)) + probes.bias

    def probe_turn(self, question: str, reply: str) -> float:
        """The log-odds that a turn is a standing one."""
        asked, answered = self._probes.standing
        grams = _pooled(asked, lexical.grams(question)) + _pooled(answered, lexical.grams(reply[:REPLY_OPENING]))
        return float(grams + self._probes.standing_bias[0])

    def _read_gist(self, question: str, reply: str) -> bytes:
        """What can be known of a turn without the encoder. The padding keeps the sketches aligned to 8 bytes."""
        standing = _softened(self.probe_turn(question, reply))
        return lexical.sketch(self.terms(question, reply)) + struct.pack("<f4x", standing)

    def _read_traits(self, text: str) -> Floats:
        sample = text[:200]
        width = len(sample.encode(errors="replace")) / len(sample) if sample else 1
        probed = map(_softened, self.probe_message(text).tolist())
        noise = self._embed(text) @ self._unknown if text.strip() else 1
        return np.array([*probed, math.log1p(min(len(text) * width, 2000)), min(width - 1, 1), noise], np.float32)


def _softened(log_odds: float) -> float:
    """From 0 to 1, but flatter than a probability, so that unlikely and very unlikely stay apart."""
    return 0.5 + 0.5 * math.tanh(log_odds / 4)


def _pooled(table: Floats, buckets: NDArray[np.int64]) -> Floats:
    pooled: Floats = np.full(len(buckets), len(buckets) ** -0.5, np.float32) @ table.take(buckets, axis=0)
    return pooled


def _stack(rows: list[Floats]) -> Floats:
    return np.concatenate(rows).reshape(len(rows), -1)


def _shortlist(overlap: Floats, standing: Floats) -> list[int]:
    """The turns of a long history that get embedded. It depends on the text alone, never on the cache."""
    count = len(overlap)
    # The recent turns start at a multiple of the step, so that the prompt's prefix does not move at every turn.
    recent = (count - _RECENT) // _RECENT_STEP * _RECENT_STEP
    by_words = [turn for turn in _best(overlap[:recent], _BY_WORDS) if overlap[turn] > 0]
    following = [turn + 1 for turn in by_words]
    return sorted({0, *by_words, *following, *_best(standing[:recent], _STANDING), *range(recent, count)})


def _best(scores: Floats, count: int) -> list[int]:
    """Of equal scores, the later turn wins."""
    best: list[int] = np.argsort(scores, kind="stable")[-count:].tolist()
    return best
