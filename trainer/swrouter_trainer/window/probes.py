"""Fits the linear probes that read a user message's traits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from swrouter_sdk.cache import ContentCache
from swrouter_sdk.encoders import Vector
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.selector import lexical
from swrouter_sdk.selector.reader import QUESTION_TEXT, REPLY_OPENING, REPLY_TEXT, Reader
from swrouter_sdk.selector.weights import Floats, Probes
from swrouter_trainer.window.dialogues import Dialogue, Turn

_KINDS = ("instruction", "fact", "material", "aside")
_COMMON_SHARE = 0.06
_ENOUGH_TO_COUNT = 40
_C = 6.0


class HeldOutReader(Reader):
    """Reads each training text as probes that never saw its dialogue would.

    The networks learn from these readings: on their own training texts, probes look far surer than they are.
    """

    def __init__(self, embed: ContentCache[Vector], dialogues: Sequence[Dialogue], folds: Sequence[int]) -> None:
        turns = [turn for dialogue in dialogues for turn in dialogue.turns]
        fold_of = np.repeat(folds, [len(dialogue.turns) for dialogue in dialogues])
        vectors = np.array([embed(turn.user) for turn in turns])
        asked = _gram_matrix([turn.user for turn in turns])
        answered = _gram_matrix([turn.reply[:REPLY_OPENING] for turn in turns])
        labels = {
            "needed": [_leans(index, turn) for dialogue in dialogues for index, turn in enumerate(dialogue.turns)]
        }
        labels |= {kind: [turn.kind == kind for turn in turns] for kind in _KINDS}

        weights, bias, unseen = _cross_fit([vectors, asked], labels, fold_of)
        self._messages: dict[str, Floats] = {turn.user: row for turn, row in zip(turns, unseen, strict=True)}
        standing, standing_bias, unseen = _cross_fit([asked, answered], {"fact": [t.standing for t in turns]}, fold_of)
        self._turns = {(turn.user, turn.reply): float(row[0]) for turn, row in zip(turns, unseen, strict=True)}
        by_vector, by_gram = np.split(weights, [vectors.shape[1]])
        self.probes = Probes(by_vector, by_gram, bias, standing.reshape(2, -1), standing_bias, _common_terms(dialogues))
        super().__init__(embed, self.probes)

    def probe_message(self, text: str) -> Floats:
        return self._messages[text]

    def probe_turn(self, question: str, reply: str) -> float:
        return self._turns[question, reply]


def _cross_fit(
    blocks: list[Any], labels: Mapping[str, Sequence[float]], fold_of: NDArray[np.int64]
) -> tuple[Floats, Floats, Floats]:
    """Weights and biases from all rows, and each row's log-odds from the other folds. One column a label."""
    inputs = sparse.hstack(blocks, format="csr", dtype=np.float32)
    weights, biases, unseen = [], [], np.zeros((len(fold_of), len(labels)), np.float32)
    for column, (name, values) in enumerate(labels.items()):
        targets = np.array(values, float)
        for fold in np.unique(fold_of):
            model = _fit(name, inputs[fold_of != fold], targets[fold_of != fold])
            unseen[fold_of == fold, column] = model.decision_function(inputs[fold_of == fold])
        model = _fit(name, inputs, targets)
        weights.append(model.coef_[0])
        biases.append(model.intercept_[0])
    return np.array(weights, np.float32).T, np.array(biases, np.float32), unseen


def _fit(name: str, inputs: sparse.csr_matrix, targets: NDArray[np.float64]) -> LogisticRegression:
    known = ~np.isnan(targets)
    share = targets[known].mean()
    if not 0 < share < 1:
        raise ConfigError(f"The dialogues need several turns with and without {name!r}. Add the built-in ones.")
    model = LogisticRegression(C=_C, class_weight={0: 1, 1: ((1 - share) / share) ** 0.5}, max_iter=300)
    return model.fit(inputs[known], targets[known])


def _leans(index: int, turn: Turn) -> float:
    if index == 0:
        return 0
    return np.nan if turn.needed is None or turn.kind == "aside" else bool(turn.needed)


def _gram_matrix(texts: Sequence[str]) -> sparse.csr_matrix:
    rows = [lexical.grams(text) for text in texts]
    sizes = np.array([len(row) for row in rows])
    parts = (np.repeat(sizes**-0.5, sizes), np.concatenate(rows), np.cumsum([0, *sizes]))
    matrix = sparse.csr_matrix(parts, shape=(len(rows), lexical.GRAM_BUCKETS), dtype=np.float32)
    matrix.sum_duplicates()
    return matrix


def _common_terms(dialogues: Sequence[Dialogue]) -> NDArray[np.uint32]:
    """Terms found in many dialogues of one language: its stop words, with no list to keep."""
    sizes = Counter(dialogue.tongue for dialogue in dialogues)
    counts = Counter(
        (dialogue.tongue, term)
        for dialogue in dialogues
        for term in set().union(
            *(lexical.terms(t.user, QUESTION_TEXT) | lexical.terms(t.reply, REPLY_TEXT) for t in dialogue.turns[:3])
        )
    )
    common = {
        term
        for (tongue, term), count in counts.items()
        if count > _COMMON_SHARE * max(sizes[tongue], _ENOUGH_TO_COUNT) + 1
    }
    return np.array(sorted(common), np.uint32)
