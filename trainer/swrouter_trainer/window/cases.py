"""Splices dialogues into cases: a history, a question, and what each earlier turn is to that question."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from swrouter_sdk.conversation import Conversation, parse
from swrouter_trainer.window.dialogues import Dialogue, Turn

Role = Literal["needed", "related", "unrelated", "either"]

_SAME_LANGUAGE = 0.85
_WITH_INSTRUCTION = 0.12
_WITH_ASIDE = 0.06
_UNACKNOWLEDGED = 0.1
_LONG = 0.15
_REPEATS_FOR_OTHER_LANGUAGES = 2
_REPEATS_FOR_WRITTEN_RETURNS = 3
_SAME_SOURCE = 0.5
_THINNED = 0.2


class Placed(NamedTuple):
    turn: Turn
    role: Role
    continues: bool | None
    """Whether it is on the subject of the turn before it. None: not known."""


class Case(NamedTuple):
    kind: str
    dialogue: Dialogue
    history: list[Placed]
    question: Placed

    @property
    def conversation(self) -> Conversation:
        messages = []
        for placed in self.history:
            messages += [{"role": "user", "content": placed.turn.user}]
            messages += [{"role": "assistant", "content": placed.turn.reply}]
        return parse([*messages, {"role": "user", "content": self.question.turn.user}])

    def having(self, role: Role) -> list[int]:
        return [index for index, placed in enumerate(self.history) if placed.role == role]


class Splicer:
    def __init__(
        self, dialogues: Sequence[Dialogue], names_subject: Callable[[Dialogue, int], bool], seed: int
    ) -> None:
        """`names_subject` says whether a turn could still be understood after an interruption."""
        self._dialogues = dialogues
        self._names_subject = names_subject
        self._random = random.Random(seed)
        self._fillers = _Neighbours([dialogue for dialogue in dialogues if not dialogue.turns[0].standing])
        self._instructions = _Neighbours(
            [d for d in dialogues if len(d.turns) == 1 and d.turns[0].kind == "instruction"]
        )
        self._asides = _Neighbours(
            [
                Dialogue(language=d.tongue, turns=[_alone(t)])
                for d in dialogues
                for t in d.turns[1:]
                if t.kind == "aside"
            ]
        )

    def cases(self) -> Iterator[Case]:
        for dialogue in self._dialogues:
            for index, turn in enumerate(dialogue.turns):
                if index and turn.kind != "aside":
                    yield Case("natural", dialogue, *_own(dialogue, index))
                for _ in range(1 if dialogue.tongue == "en" else _REPEATS_FOR_OTHER_LANGUAGES):
                    if turn.kind != "aside":
                        yield from map(self._decorated, self._spliced(dialogue, index))

    def _spliced(self, dialogue: Dialogue, index: int) -> Iterator[Case]:
        own, question = _own(dialogue, index)
        pick = self._random
        before = self._others(dialogue, pick.randint(15, 40) if pick.random() < _LONG else pick.randint(1, 9))
        if index == 0:
            yield Case("shift", dialogue, before, question)
        elif dialogue.turns[index].needed is not None or pick.random() < 0.5:
            yield Case("follow_up", dialogue, before + own, question)
        needed = [dialogue.turns[earlier] for earlier in dialogue.turns[index].needed or ()]
        # A return that the dialogue itself makes is the best evidence of how faintly people name an old subject.
        written = bool(needed) and question.continues is False
        if written or (needed and (all(turn.standing for turn in needed) or self._names_subject(dialogue, index))):
            for _ in range(_REPEATS_FOR_WRITTEN_RETURNS if written else 1):
                lead = before if pick.random() < 0.3 else []
                gap = self._others(dialogue, pick.choice([1, 2, 3, 5, 8, 20]))
                yield Case("return", dialogue, lead + own + gap, question._replace(continues=False))

    def _others(self, dialogue: Dialogue, count: int) -> list[Placed]:
        """About `count` turns of other dialogues."""
        placed: list[Placed] = []
        for _ in range(4 * count):
            other = self._fillers.pick(dialogue, self._random)
            if other and other.turns[0].user != dialogue.turns[0].user and len(placed) < count:
                for index, turn in enumerate(other.turns[: min(count + 2 - len(placed), 8)]):
                    placed.append(Placed(turn, "either" if turn.standing else "unrelated", _continues(other, index)))
        return placed

    def _decorated(self, case: Case) -> Case:
        history, question, kind = list(case.history), case.question, case.kind
        pick = self._random
        if history and pick.random() < _WITH_ASIDE and (aside := self._asides.pick(case.dialogue, pick)):
            history.append(Placed(aside.turns[0], "either" if question.continues else history[-1].role, True))
            if history[-1].role == "needed":
                history[-1] = history[-1]._replace(role="either")
        if pick.random() < _WITH_INSTRUCTION and (rule := self._instructions.pick(case.dialogue, pick)):
            starts = [index for index, placed in enumerate(history) if placed.continues is False]
            history.insert(pick.choice([0, *starts]), Placed(rule.turns[0], "needed", False))
            kind = "instruction"
        if len(case.having("needed")) + (kind == "instruction") and pick.random() < _THINNED:
            # What a second window sees, when an app's memory has already made a selection.
            history = [p._replace(continues=None) for p in history if p.role != "unrelated" or pick.random() < 0.1]
            kind, question = "thinned", question._replace(continues=None)
        return Case(kind, case.dialogue, history, question)


def with_plain_replies(dialogues: Sequence[Dialogue], seed: int) -> list[Dialogue]:
    """Give some standing turns another turn's reply: a model does not always acknowledge an instruction."""
    source = random.Random(seed)
    others = _Neighbours([dialogue for dialogue in dialogues if not dialogue.turns[0].standing])
    varied = []
    for dialogue in dialogues:
        first, *rest = dialogue.turns
        if first.standing and source.random() < _UNACKNOWLEDGED and (other := others.pick(dialogue, source)):
            first = first.model_copy(update={"assistant": other.turns[0].assistant})
        varied.append(dialogue.model_copy(update={"turns": [first, *rest]}))
    return varied


class _Neighbours:
    """Picks a dialogue like a given one, so that neither language nor style gives a splice away."""

    def __init__(self, dialogues: list[Dialogue]) -> None:
        self._all = dialogues
        self._groups: dict[tuple[str, ...], list[Dialogue]] = defaultdict(list)
        for dialogue in dialogues:
            self._groups[dialogue.tongue,].append(dialogue)
            self._groups[dialogue.tongue, dialogue.source].append(dialogue)

    def pick(self, like: Dialogue, source: random.Random) -> Dialogue | None:
        draw = source.random()
        for key, share in (((like.tongue, like.source), _SAME_SOURCE), ((like.tongue,), _SAME_LANGUAGE)):
            if draw < share and len(self._groups[key]) > 1:
                return source.choice(self._groups[key])
        return source.choice(self._all) if self._all else None


def _own(dialogue: Dialogue, index: int) -> tuple[list[Placed], Placed]:
    question = dialogue.turns[index]
    roles: dict[int, Role] = dict.fromkeys(question.unrelated, "unrelated")
    roles |= dict.fromkeys(question.needed or (), "needed")
    history = [
        Placed(turn, roles.get(earlier, "related"), _continues(dialogue, earlier))
        for earlier, turn in enumerate(dialogue.turns[:index])
    ]
    return history, Placed(question, "needed", _continues(dialogue, index))


def _continues(dialogue: Dialogue, index: int) -> bool | None:
    if index and dialogue.turns[index - 1].standing and len(dialogue.turns) == 2:
        return None
    return index > 0 and index - 1 not in dialogue.turns[index].unrelated


def _alone(turn: Turn) -> Turn:
    return turn.model_copy(update={"needed": [], "unrelated": []})
