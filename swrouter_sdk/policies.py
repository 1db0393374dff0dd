"""The published window rule and the two baselines. The learned policy is in `selector`."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from swrouter_sdk.conversation import Conversation
from swrouter_sdk.encoders import DEFAULT, Encoder, Vector
from swrouter_sdk.selection import KeptTurn

Embed = Callable[[str], Vector]

_PUBLISHED_THRESHOLD = 0.91
_MINILM_THRESHOLD = 0.15
_UNRELATED_QUESTIONS = (
    "How long should I boil an egg?",
    "Write a SQL query that finds duplicate rows.",
    "Who won the battle of Hastings?",
    "My knee hurts when I run. Any advice?",
    "What is the derivative of x squared?",
    "Suggest a name for my new kitten.",
    "Is it better to rent or to buy a flat?",
    "Plan three days in Lisbon for me.",
    "Why do guitars go out of tune?",
    "Draft a polite email declining a meeting.",
)


class Policy(Protocol):
    drop_reason: str

    def choose(self, conversation: Conversation) -> list[KeptTurn]:
        """The earlier turns to keep."""


class Full:
    drop_reason = "not chosen"

    def choose(self, conversation: Conversation) -> list[KeptTurn]:
        return [by_recency(conversation, turn, "whole history") for turn in range(conversation.current)]


class Current:
    drop_reason = "only the current turn is sent"

    def choose(self, conversation: Conversation) -> list[KeptTurn]:
        return []


class Adjacent:
    """The published rule: a user message less similar than `threshold` to the one before starts a new window."""

    drop_reason = "before the last change of subject"

    def __init__(self, embed: Embed, threshold: float, top_k: int) -> None:
        self._embed = embed
        self._threshold = threshold
        self._top_k = top_k

    def choose(self, conversation: Conversation) -> list[KeptTurn]:
        questions = conversation.questions
        kept = {}
        for turn in reversed(range(conversation.current)):
            similarity = float(self._embed(questions[turn]) @ self._embed(questions[turn + 1]))
            if similarity < self._threshold:
                break
            kept[turn] = by_recency(conversation, turn, f"similar to the next turn ({similarity:.2f})")
        if self._top_k and conversation.current:
            similarities = np.array([self._embed(text) for text in questions[:-1]]) @ self._embed(questions[-1])
            for turn in np.argsort(-similarities, kind="stable")[: self._top_k].tolist():
                reason = f"similar to the question ({similarities[turn]:.2f})"
                kept.setdefault(turn, by_recency(conversation, turn, reason))
        return list(kept.values())


def by_recency(conversation: Conversation, turn: int, reason: str) -> KeptTurn:
    weight = 0.5 / (conversation.current - turn)
    return KeptTurn(turn, reason, weight, weight)


def adjacent_threshold(encoder: Encoder) -> float:
    """Cosines mean different things in each encoder, so an unknown one is measured on unrelated questions."""
    if encoder.name == DEFAULT:
        return _MINILM_THRESHOLD
    if "mdeberta" in encoder.name.lower():
        return _PUBLISHED_THRESHOLD
    vectors = np.array([encoder.encode(text) for text in _UNRELATED_QUESTIONS])
    return float(np.quantile((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)], 0.95))
