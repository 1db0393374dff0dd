"""From the selector's scores to the turns kept."""

import math
from typing import NamedTuple

import numpy as np

from swrouter_sdk.conversation import Conversation
from swrouter_sdk.selection import KeptTurn
from swrouter_sdk.selector.features import REACH, SIMILARITY, turn_features
from swrouter_sdk.selector.reader import Reader, Trait
from swrouter_sdk.selector.weights import Weights

_CHEAP_TURN = 240
"""Below this many characters a turn costs so little that dropping it takes more certainty."""
_CHEAP_TURN_ODDS = 1.0
_UNREADABLE_ODDS = 4.0


class Scored(NamedTuple):
    keep: float
    """The probability that is compared with the threshold."""
    kept: KeptTurn


class Learned:
    drop_reason = "on another subject"

    def __init__(self, reader: Reader, weights: Weights, threshold: float | None = None) -> None:
        self._reader = reader
        self._weights = weights
        self._threshold = weights.threshold if threshold is None else threshold

    def choose(self, conversation: Conversation) -> list[KeptTurn]:
        return [scored.kept for scored in self.score(conversation, self._threshold)]

    def score(self, conversation: Conversation, threshold: float = 0) -> list[Scored]:
        """The shortlisted turns that reach `threshold`, latest first."""
        if not conversation.current:
            return []
        questions, replies = conversation.questions, conversation.replies
        view = self._reader.view(questions, replies[:-1])
        features = turn_features(view, self._weights.link)
        traits = view.traits[:-1]
        standing = np.maximum(view.standing, np.maximum(traits[:, Trait.INSTRUCTION], traits[:, Trait.FACT]))
        rows = zip(view.turns, self._weights.turn(features).tolist(), standing.tolist(), strict=True)
        scored: list[Scored] = []
        for row, (turn, (keep_odds, need_odds), stands) in reversed(list(enumerate(rows))):
            size = len(questions[turn]) + len(replies[turn])
            if size < _CHEAP_TURN:
                keep_odds += _CHEAP_TURN_ODDS * (1 - size / _CHEAP_TURN)
            unreadable = not (questions[turn] and questions[-1])
            keep = _probability(keep_odds + _UNREADABLE_ODDS * unreadable)
            # Two user messages in a row are one request, sent in parts.
            if not replies[turn] and turn + 1 == conversation.current:
                scored.append(Scored(1, KeptTurn(turn, "not yet answered", 1, 1)))
            elif not replies[turn] and scored and scored[-1].kept.turn == turn + 1 and scored[-1].keep > keep:
                scored.append(
                    Scored(scored[-1].keep, scored[-1].kept._replace(turn=turn, reason="part of the next turn"))
                )
            elif keep >= threshold:
                need = _probability(need_odds)
                if stands > 0.5:
                    reason = (
                        "a standing instruction" if traits[row, Trait.INSTRUCTION] > 0.5 else "a fact about the user"
                    )
                elif features[row, REACH] > 0.5:
                    reason = "the question follows on from it" if need > 0.5 else "on the current subject"
                elif features[row, SIMILARITY] > 0.3:
                    reason = "similar to the question"
                else:
                    reason = "it, or the question, has no text to judge by" if unreadable else "may be needed"
                scored.append(Scored(keep, KeptTurn(turn, reason, need, 0 if stands > 0.5 else need)))
        return scored


def _probability(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
