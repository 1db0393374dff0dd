"""From the selector's scores to the turns kept."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from swrouter_sdk.conversation import Conversation, has_image
from swrouter_sdk.selection import KeptTurn
from swrouter_sdk.selector.features import OWN_TRAITS, REACH, SIMILARITY, STANDING, turn_features
from swrouter_sdk.selector.reader import Reader, Trait
from swrouter_sdk.selector.weights import Weights

_CHEAP_TURN = 240
"""Below this many characters a turn costs so little that dropping it takes more certainty."""
_CHEAP_TURN_ODDS = 1.0
_LEAST_SAVING = 0.25
"""Dropping less of the history than this is not worth the risk, or the break in a provider's prefix cache."""
_ONLY_NOISE = 0.9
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
        chosen = {scored.kept.turn: scored.kept for scored in self.score(conversation, self._threshold)}
        if saves_little(conversation, chosen):
            for turn in range(conversation.current):
                chosen.setdefault(turn, KeptTurn(turn, "dropping it would save little", 0, 0))
        return list(chosen.values())

    def score(self, conversation: Conversation, threshold: float = 0) -> list[Scored]:
        """The shortlisted turns that reach `threshold`, latest first."""
        if not conversation.current:
            return []
        questions, replies = conversation.questions, conversation.replies
        view = self._reader.view(questions, replies[:-1])
        features = turn_features(view, self._weights.link)
        keeps, needs = self._weights.turn(features).T.tolist()
        signs_by_turn = features.tolist()
        needs = _with_unexplained(list(map(_probability, needs)), signs_by_turn, float(view.traits[-1, Trait.LEANS]))
        rows = zip(view.turns, keeps, needs, signs_by_turn, strict=True)
        scored: list[Scored] = []
        for turn, keep_odds, need, signs in reversed(list(rows)):
            size = len(questions[turn]) + len(replies[turn])
            if size < _CHEAP_TURN:
                keep_odds += _CHEAP_TURN_ODDS * (1 - size / _CHEAP_TURN)
            readable = max(signs[OWN_TRAITS + Trait.NOISE], view.traits[-1, Trait.NOISE]) < _ONLY_NOISE
            keep = _probability(keep_odds if readable else keep_odds + _UNREADABLE_ODDS)
            # Two user messages in a row are one request, sent in parts.
            if not replies[turn] and turn + 1 == conversation.current:
                scored.append(Scored(1, KeptTurn(turn, "not yet answered", 1, 1)))
            elif not replies[turn] and scored and scored[-1].kept.turn == turn + 1 and scored[-1].keep > keep:
                keep, following = scored[-1]
                scored.append(Scored(keep, following._replace(turn=turn, reason="part of the next turn")))
            elif keep >= threshold:
                scored.append(Scored(keep, _explained(turn, need, signs, readable)))
        return scored


def saves_little(conversation: Conversation, kept: Iterable[int]) -> bool:
    """Whether to send everything after all. An image is never cheap: it also rules out most models."""
    questions, replies = conversation.questions, conversation.replies
    whole = sum(map(len, questions[:-1])) + sum(map(len, replies[:-1]))
    sent = sum(len(questions[turn]) + len(replies[turn]) for turn in kept)
    return sent > (1 - _LEAST_SAVING) * whole and not any(map(has_image, conversation.messages))


def _with_unexplained(needs: list[float], signs: list[list[float]], leans: float) -> list[float]:
    """A question that leans on earlier turns needs one. As far as no other turn explains it, that is the latest."""
    subjects = [row for row, own in enumerate(signs) if own[OWN_TRAITS + Trait.ASIDE] < 0.5 and not _standing(own)]
    if subjects:
        *others, latest = subjects
        probability = leans**2 / (leans**2 + (1 - leans) ** 2)  # A trait holds half the log-odds.
        needs[latest] = max(needs[latest], probability * (1 - max([needs[row] for row in others], default=0)))
    return needs


def _standing(signs: list[float]) -> bool:
    return signs[STANDING] + max(signs[OWN_TRAITS + Trait.INSTRUCTION], signs[OWN_TRAITS + Trait.FACT]) > 1


def _explained(turn: int, need: float, signs: list[float], readable: bool) -> KeptTurn:
    """Name the strongest sign for keeping a turn."""
    if _standing(signs):
        instruction, fact = signs[OWN_TRAITS + Trait.INSTRUCTION], signs[OWN_TRAITS + Trait.FACT]
        # It shapes the answer, but says nothing of the question's subject, so routing ignores it.
        return KeptTurn(turn, "a standing instruction" if instruction > fact else "a fact about the user", need, 0)
    if signs[SIMILARITY] > 0.3 and signs[REACH] <= 0.5:
        reason = "similar to the question"
    elif need > 0.5:
        reason = "the question follows on from it"
    elif signs[REACH] > 0.5:
        reason = "on the current subject"
    else:
        reason = "may be needed" if readable else "the encoder cannot read it or the question"
    return KeptTurn(turn, reason, need, need)


def _probability(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
