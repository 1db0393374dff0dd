"""The selector's features. None uses a reply's length or style, which say more about its source than its subject."""

import math

import numpy as np

from swrouter_sdk.selector.lexical import SKETCH_BYTES
from swrouter_sdk.selector.reader import Trait, View
from swrouter_sdk.selector.weights import Floats, Network

TRAITS = len(Trait)
SIMILARITY, REACH, STANDING, OWN_TRAITS = 0, 1, 15, 16
"""The columns of `turn_features` that explain a choice."""


def link_features(view: View) -> Floats:
    """For each turn, the signs that the next one continues its subject. The last row's next one is the question."""
    users, replies = view.users, view.replies
    columns = np.zeros((6 + 2 * TRAITS, len(replies)), np.float32)
    columns[0] = np.vecdot(users[:-1], users[1:])
    columns[1] = np.vecdot(replies, users[1:])
    columns[2, :-1] = np.vecdot(replies[:-1], replies[1:])
    columns[3, :-1] = _shared_terms(view, slice(None, -1), slice(1, None))
    columns[4:6, -1] = 1, view.overlap[-1]
    columns[6 : 6 + TRAITS] = view.traits[:-1].T
    columns[6 + TRAITS :] = view.traits[1:].T
    return columns.T


def turn_features(view: View, link: Network) -> Floats:
    """For each turn, the signs that the question needs it."""
    users, replies, traits = view.users[:-1], view.replies, view.traits
    count = len(replies)
    # `breaks` is -log P(the next turn continues this one). Summed, it is a distance between any two turns.
    breaks = np.logaddexp(0, -link(link_features(view))[:, 0])
    place = breaks.cumsum() - breaks
    together = np.exp(-np.abs(place[:, None] - place))
    to_user, to_reply = users @ view.users[-1], replies @ view.users[-1]
    similarity = np.maximum(to_user, to_reply)
    best = similarity.argmax()
    whole = users + replies
    links = np.exp(-breaks)

    columns = np.empty((22 + 2 * TRAITS, count), np.float32)
    columns[SIMILARITY] = similarity
    columns[REACH] = together[-1] * links[-1]
    columns[2] = to_user
    columns[3] = to_reply
    columns[4] = together[-1]
    columns[5] = together[best]
    columns[6] = (together * similarity).max(axis=1)
    columns[7] = whole @ whole[-1]
    columns[8] = whole @ whole[best]
    columns[9] = view.overlap
    columns[10] = (together * view.overlap).max(axis=1)
    columns[11] = _shared_terms(view, slice(None), slice(-1, None))
    columns[12] = links
    columns[13, 0], columns[13, 1:] = 0, links[:-1]
    # Thanks and greetings put no distance between a follow-up and its subject.
    columns[14] = 1 / np.maximum((1 - traits[-2::-1, Trait.ASIDE]).cumsum()[::-1], 0.5)
    columns[STANDING] = view.standing
    columns[OWN_TRAITS : OWN_TRAITS + TRAITS] = traits[:-1].T
    whole_view = [links[-1], similarity[best], similarity[-1], similarity.sum() / count, view.overlap.max()]
    whole_view.append(math.log(min(count, 32)))
    columns[OWN_TRAITS + TRAITS :].T[:] = whole_view + traits[-1].tolist()
    return columns.T


def _shared_terms(view: View, these: slice, those: slice) -> Floats:
    """The share of terms that two turns have in common, beyond what their sketches share by chance."""
    words = view.sketches.view(np.uint64)
    sizes = np.bitwise_count(words).sum(axis=1, dtype=np.float32)
    both = np.bitwise_count(words[these] & words[those]).sum(axis=1, dtype=np.float32)
    product = sizes[these] * sizes[those]
    shared: Floats = (both - product / (8 * SKETCH_BYTES)) / (np.sqrt(product) + 8)
    return shared
