"""Dialogues → probes → spliced cases → networks → weights."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from swrouter_sdk.cache import ContentCache
from swrouter_sdk.encoders import Encoder, Vector
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.selector.policy import Learned, saves_little
from swrouter_sdk.selector.reader import UNKNOWN_TEXT, WHOLE_HISTORY, View
from swrouter_sdk.selector.weights import Weights
from swrouter_trainer.window.cases import Case, Splicer, with_plain_replies
from swrouter_trainer.window.dialogues import Dialogue
from swrouter_trainer.window.metrics import Errors, Outcome, errors
from swrouter_trainer.window.networks import fit_link, fit_turn
from swrouter_trainer.window.probes import HeldOutReader

DEFAULT_THRESHOLD = 0.11
_REPORTED_THRESHOLDS = (0.05, DEFAULT_THRESHOLD, 0.2, 0.3, 0.5, 0.7)
_FOLDS = 4
_FEWEST_DIALOGUES = 100
_NAMING_SHARE = 0.99


class WindowFit(NamedTuple):
    weights: Weights
    validation: dict[float, dict[str, Errors]]
    """By threshold and kind of case, from a fit that never saw a quarter of the dialogues."""


def fit_window(dialogues: Sequence[Dialogue], encoder: Encoder, *, seed: int = 0) -> WindowFit:
    """Fit the `learned` policy for an encoder. The same inputs give the same weights on the same kind of CPU."""
    if len(dialogues) < _FEWEST_DIALOGUES:
        raise ConfigError(f"Fitting needs at least {_FEWEST_DIALOGUES} dialogues. Add more, or the built-in ones.")
    dialogues = with_plain_replies(dialogues, seed)
    texts = dict.fromkeys(text for d in dialogues for turn in d.turns for text in (turn.user, turn.reply))
    texts[UNKNOWN_TEXT] = None
    console = Console(stderr=True)
    vectors = {text: encoder.encode(text) for text in track(texts, "Embedding", console=console)}
    # One thread: the matrices are small, and sums then come out the same on any number of cores.
    with threadpool_limits(1), console.status("Fitting"):
        fitter = _Fitter(dialogues, encoder, ContentCache(vectors.__getitem__, 2 * len(vectors) + 2), seed)
        held_out = [dialogue for dialogue in dialogues if _fold(dialogue) == 0]
        rest = [dialogue for dialogue in dialogues if _fold(dialogue) != 0]
        return WindowFit(fitter.fit(dialogues), _report(fitter.score(fitter.fit(rest), held_out)))


class _Fitter:
    def __init__(self, dialogues: Sequence[Dialogue], encoder: Encoder, embed: ContentCache[Vector], seed: int) -> None:
        self._encoder, self._embed, self._seed = encoder, embed, seed
        self._reader = HeldOutReader(embed, dialogues, [_fold(dialogue) for dialogue in dialogues])
        openers = np.array([embed(dialogue.turns[0].user) for dialogue in dialogues[:2000]])
        self._chance_similarity = np.quantile(openers @ openers.T, _NAMING_SHARE)

    def fit(self, dialogues: Sequence[Dialogue]) -> Weights:
        cases = self._cases(dialogues)
        link = fit_link(cases, map(self._view, cases), self._seed)
        turn = fit_turn(cases, map(self._view, cases), link, self._seed)
        return Weights(
            self._encoder.name, self._encoder.fingerprint, DEFAULT_THRESHOLD, self._reader.probes, link, turn
        )

    def score(self, weights: Weights, dialogues: Sequence[Dialogue]) -> list[tuple[Case, dict[int, float]]]:
        """Each turn's probability of being kept, through the policy that serves."""
        policy = Learned(self._reader, weights)
        return [
            (case, {scored.kept.turn: scored.keep for scored in policy.score(case.conversation)})
            for case in self._cases(dialogues)
        ]

    def _cases(self, dialogues: Sequence[Dialogue]) -> list[Case]:
        cases = Splicer(dialogues, self._names_subject, self._seed).cases()
        return [case for case in cases if 0 < len(case.history) <= WHOLE_HISTORY]

    def _view(self, case: Case) -> View:
        conversation = case.conversation
        return self._reader.view(conversation.questions, conversation.replies[:-1])

    def _names_subject(self, dialogue: Dialogue, index: int) -> bool:
        """Either sign alone misleads: an encoder finds all texts of an unknown script alike."""
        question, opening = dialogue.turns[index].user, dialogue.turns[0]
        shared = len(self._reader.terms(question) & self._reader.terms(opening.user, opening.reply))
        closest = max(float(self._embed(question) @ self._embed(text)) for text in (opening.user, opening.reply))
        enough = 1 if opening.kind == "material" or (question.isascii() and closest > self._chance_similarity) else 3
        return shared >= enough


def _fold(dialogue: Dialogue) -> int:
    # By opening message, so that longer and shorter copies of one conversation stay together.
    return zlib.crc32(dialogue.turns[0].user.encode()) % _FOLDS


def _report(scored: list[tuple[Case, dict[int, float]]]) -> dict[float, dict[str, Errors]]:
    report = {}
    for threshold in _REPORTED_THRESHOLDS:
        by_kind = defaultdict(list)
        for case, keep in scored:
            kept = {turn for turn, probability in keep.items() if probability >= threshold}
            if saves_little(case.conversation, kept):
                kept = set(range(len(case.history)))
            by_kind[case.kind].append(Outcome(kept, case.having("needed"), case.having("unrelated")))
        report[threshold] = {kind: errors(outcomes) for kind, outcomes in sorted(by_kind.items())}
    return report
