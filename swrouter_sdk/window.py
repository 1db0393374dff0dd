"""`SimilarityWindow`: which earlier turns the model sees."""

import logging
import os
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from swrouter_sdk.cache import ContentCache
from swrouter_sdk.conversation import Conversation, Message, parse
from swrouter_sdk.encoders import Encoder, Vector, load_encoder, unit
from swrouter_sdk.policies import Adjacent, Current, Full, Policy, adjacent_threshold
from swrouter_sdk.selection import PINNED, KeptTurn, Selection
from swrouter_sdk.selector.policy import Learned
from swrouter_sdk.selector.reader import Reader
from swrouter_sdk.selector.weights import Weights
from swrouter_sdk.tokens import count_overhead, load_counter
from swrouter_sdk.validation import Settings

logger = logging.getLogger("swrouter")

PolicyName = Literal["learned", "adjacent", "full", "current"]

_ROUTED_TURNS = 3
_FOLLOW_UP_DISCOUNT = 0.6
_SYSTEM_WEIGHT = 0.25
_PREPARE_BACKLOG = 64


class WindowSettings(Settings):
    """A window's options as plain data: the `window` section of a pool file or a checkpoint."""

    policy: PolicyName = "learned"
    encoder: str | None = None
    weights: str | None = None
    threshold: float | None = None
    top_k: NonNegativeInt = 0
    max_tokens: PositiveInt | None = None
    tokenizer: str | None = None
    pin: tuple[int, ...] = ()

    @model_validator(mode="after")
    def _options_suit_the_policy(self) -> Self:
        if self.top_k and self.policy != "adjacent":
            raise ValueError("top_k applies only to policy 'adjacent'. Set that policy, or remove top_k.")
        if self.weights and self.policy != "learned":
            raise ValueError("weights apply only to policy 'learned'. Set that policy, or remove weights.")
        if self.threshold is not None:
            lowest = {"learned": 0, "adjacent": -1}.get(self.policy)
            if lowest is None:
                raise ValueError(f"policy {self.policy!r} has no threshold. Remove it.")
            if not lowest <= self.threshold <= 1:
                raise ValueError(f"threshold must be from {lowest} to 1 for policy {self.policy!r}.")
        return self


class SimilarityWindow:
    """Picks the earlier turns that matter. It holds no chat's state, so one object serves every chat and thread.

    Args:
        policy: `learned`, `adjacent` (the published rule), `full` or `current`.
        encoder: A Hub id, a folder, "multilingual", or an `Encoder`. The default is int8 MiniLM.
        weights: A folder written by `swrouter-train fit-window`.
        threshold: Higher sends fewer turns. A probability for `learned`, a cosine for `adjacent`.
        top_k: With `adjacent`, also recall this many turns most similar to the question.
        max_tokens: A budget for messages, schemas and the answer together.
        tokenizer: A Hub id, folder or tokenizer.json to count with. The default is an estimate that errs high.
        pin: Turns that always stay: their indexes (-1 is the previous turn), or a test on a turn's user message.
    """

    def __init__(
        self,
        *,
        policy: PolicyName = "learned",
        encoder: str | os.PathLike[str] | Encoder | None = None,
        weights: str | os.PathLike[str] | None = None,
        threshold: float | None = None,
        top_k: int | None = None,
        max_tokens: int | None = None,
        tokenizer: str | os.PathLike[str] | None = None,
        pin: Collection[int] | Callable[[Message], bool] = (),
    ) -> None:
        self.settings = WindowSettings(
            policy=policy,
            encoder=encoder.name if isinstance(encoder, Encoder) else _name(encoder),
            weights=_name(weights),
            threshold=threshold,
            top_k=top_k or 0,
            max_tokens=max_tokens,
            tokenizer=_name(tokenizer),
            pin=() if callable(pin) else tuple(pin),
        )
        self._encoder = encoder
        self._pin_test = pin if callable(pin) else None
        self._count = load_counter(self.settings.tokenizer)
        self._encoding: set[int] = set()
        self.embed: ContentCache[Vector] = ContentCache(self._encode)
        self._policy = self._build_policy()
        self._background = ThreadPoolExecutor(1, thread_name_prefix="swrouter-prepare")
        self._backlog = threading.Semaphore(_PREPARE_BACKLOG)

    @classmethod
    def from_settings(cls, settings: WindowSettings) -> Self:
        return cls(**dict(settings))

    def __repr__(self) -> str:
        options = self.settings.model_dump(exclude_defaults=True)
        return f"SimilarityWindow({', '.join(f'{key}={value!r}' for key, value in options.items())})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Frameworks copy their components, and a window has nothing that a copy should not share.

    @property
    def portable(self) -> bool:
        """Whether `settings` alone rebuild this window: a pin test or an `Encoder` object is not in them."""
        return self._pin_test is None and not isinstance(self._encoder, Encoder)

    @cached_property
    def encoder(self) -> Encoder:
        return load_encoder(self._encoder)

    def select(self, messages: Iterable[Message], /, **options: Any) -> Selection:
        """Choose what the model gets. The request's `tools`, `response_format` and `max_tokens` count in a budget."""
        conversation = parse(messages)
        degraded = None
        try:
            chosen = self._policy.choose(conversation)
        except Exception as error:  # Whatever broke in the encoder, the user's turn can still be answered.
            degraded = report_encoder_failure(error)
            chosen = Full().choose(conversation)
        turns = {kept.turn: kept for kept in chosen}
        for turn in self._pinned(conversation):
            turns[turn] = KeptTurn(turn, "pinned", PINNED, turns[turn].influence if turn in turns else 0)
        selection = Selection(conversation, tuple(sorted(turns.values())), self._policy.drop_reason, degraded=degraded)
        if self.settings.max_tokens is None:
            return selection
        return selection.fit(self.settings.max_tokens, overhead=count_overhead(options, self._count), count=self._count)

    def vector(self, selection: Selection) -> Vector:
        """The window as one unit vector for routing: the question, the turns it leans on, and the system prompt."""
        conversation = selection.conversation
        leaned_on = sorted(selection.turns, key=lambda kept: kept.influence, reverse=True)[:_ROUTED_TURNS]
        # "Now commit it" says next to nothing about the subject, so it gives way to the turn that does.
        own_weight = 1 - _FOLLOW_UP_DISCOUNT * leaned_on[0].influence if leaned_on else 1
        vector = own_weight * self.embed(conversation.questions[-1])
        total = max(1, sum(kept.influence for kept in leaned_on))
        for kept in leaned_on:
            vector += kept.influence / total * self.embed(conversation.questions[kept.turn])
        if conversation.system:
            vector += _SYSTEM_WEIGHT * self.embed(conversation.system_text)
        return unit(vector)

    def prepare(self, conversation: Conversation, reply: Message) -> None:
        """Embed the turn that `reply` ends in the background, so that the next question does not wait for it."""
        if self.settings.policy == "learned" and self._backlog.acquire(blocking=False):
            turn = conversation.messages[conversation.starts[-1] :]
            following = [*turn, reply, {"role": "user", "content": conversation.questions[-1]}]
            # The next question may never come here, so this guess gives way to a caller who is waiting now.
            work = self._background.submit(lambda: self._encoding or self._policy.choose(parse(following)))
            work.add_done_callback(lambda _: self._backlog.release())

    def _encode(self, text: str) -> Vector:
        self._encoding.add(threading.get_ident())
        try:
            return self.encoder.encode(text)
        finally:
            self._encoding.discard(threading.get_ident())

    def _build_policy(self) -> Policy:
        settings = self.settings
        if settings.policy == "learned":
            if settings.weights is None:
                weights = Weights.shipped_for(self.encoder)
            else:
                weights = Weights.load(settings.weights)
                self._encoder = self._encoder or weights.encoder
                weights.check(self.encoder)
            return Learned(Reader(self.embed, weights.probes), weights, settings.threshold)
        if settings.policy == "adjacent":
            encoder = self.encoder
            threshold = adjacent_threshold(encoder) if settings.threshold is None else settings.threshold
            return Adjacent(self.embed, threshold, settings.top_k)
        return Full() if settings.policy == "full" else Current()

    def _pinned(self, conversation: Conversation) -> list[int]:
        earlier = conversation.current
        if self._pin_test:
            return [turn for turn in range(earlier) if self._pin_test(conversation.messages[conversation.starts[turn]])]
        return [turn % earlier for turn in self.settings.pin if -earlier <= turn < earlier]


def _name(path: str | os.PathLike[str] | None) -> str | None:
    return None if path is None else os.fspath(path)


def report_encoder_failure(error: Exception) -> str:
    """Log and describe a failure by its type alone: its message may quote the user."""
    text = f"the encoder failed ({type(error).__name__})"
    logger.warning("Answering without it: %s", text)
    return text
