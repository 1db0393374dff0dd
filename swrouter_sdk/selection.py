"""The turns that a model gets, and how they shrink to a token budget."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from swrouter_sdk.conversation import Conversation, Message
from swrouter_sdk.errors import ContextOverflowError
from swrouter_sdk.tokens import TokenCounter, count_messages, estimate

PINNED = float("inf")


class KeptTurn(NamedTuple):
    turn: int
    reason: str
    need: float
    """Under a budget the lowest goes first, and `PINNED` never goes."""
    influence: float
    """How far the question leans on this turn, from 0 to 1. It is the turn's weight in routing."""


@dataclass(frozen=True)
class Selection:
    """An ordered subsequence of a conversation: system messages, some earlier turns, and the current turn."""

    conversation: Conversation = field(repr=False)
    turns: tuple[KeptTurn, ...]
    drop_reason: str = field(repr=False)
    evicted: tuple[int, ...] = ()
    """Turns that the policy chose but the token budget removed."""
    degraded: str | None = None
    """Why the policy could not run, if it could not."""

    @property
    def messages(self) -> list[Message]:
        """What the model gets: the caller's own message objects, unaltered."""
        return [self.conversation.messages[position] for position in self.positions]

    @cached_property
    def positions(self) -> tuple[int, ...]:
        """Where each of `messages` was in the input."""
        return tuple(sorted(self._positions(self.kept)))

    @property
    def kept(self) -> list[int]:
        """Indexes of the earlier turns kept."""
        return [kept.turn for kept in self.turns]

    @property
    def dropped(self) -> list[int]:
        """Indexes of the earlier turns left out."""
        return sorted(set(range(self.conversation.current)).difference(self.kept))

    @property
    def reasons(self) -> dict[int, str]:
        """Why each kept turn was kept."""
        return {kept.turn: kept.reason for kept in self.turns}

    def why(self, turn: int) -> str:
        """Why an earlier turn was kept or dropped."""
        return self.reasons.get(turn) or ("over the token budget" if turn in self.evicted else self.drop_reason)

    @cached_property
    def tokens(self) -> int:
        """Estimated tokens in `messages`."""
        return count_messages(self.messages)

    @cached_property
    def tokens_saved(self) -> int:
        """Estimated tokens in the messages left out."""
        return count_messages(self.conversation.messages) - self.tokens

    def required_tokens(self, count: TokenCounter = estimate) -> int:
        """Tokens that no budget can remove: system messages, pinned turns and the current turn."""
        return self._count(self._positions(kept.turn for kept in self.turns if kept.need == PINNED), count)

    def fit(self, budget: int, *, overhead: int = 0, count: TokenCounter = estimate) -> Self:
        """Drop the least needed turns until the messages and `overhead` fit in `budget` tokens."""
        if count is estimate and self.tokens + overhead <= budget:
            return self
        required = self.required_tokens(count)
        room = budget - overhead - required
        if room < 0:
            raise ContextOverflowError(
                f"The system messages, pinned turns and current turn take {required:,} tokens, and schemas and room "
                f"for the answer {overhead:,}, but the budget is {budget:,}. Shorten them or raise max_tokens."
            )
        optional = [kept for kept in self.turns if kept.need != PINNED]
        evicted = {kept.turn for kept in optional}
        left = room
        for kept in sorted(optional, key=lambda kept: (kept.need, kept.turn), reverse=True):
            # One token more for the separator, so that the parts never add up to less than the whole.
            size = self._count(self.conversation.positions(kept.turn), count) + 1
            if size > room:
                continue  # It cannot fit even alone, so it is no reason to lose the others.
            if size > left:
                break
            left -= size
            evicted.remove(kept.turn)
        turns = tuple(kept for kept in self.turns if kept.turn not in evicted)
        return replace(self, turns=turns, evicted=tuple(sorted(evicted.union(self.evicted))))

    def _positions(self, turns: Iterable[int]) -> list[int]:
        conversation = self.conversation
        chosen = (*turns, conversation.current)
        return conversation.system + [position for turn in chosen for position in conversation.positions(turn)]

    def _count(self, positions: Iterable[int], count: TokenCounter) -> int:
        return count_messages([self.conversation.messages[position] for position in positions], count)
