"""The stages of a build: read, window, answer and judge. They run at once, joined by queues on disk."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from rich.progress import Progress

from swrouter_sdk import Endpoint
from swrouter_sdk.conversation import Message
from swrouter_sdk.window import WindowSettings
from swrouter_trainer import judges
from swrouter_trainer.calls import CallFailed, Calls
from swrouter_trainer.logs import PENDING, Chat, Skipped, Turn
from swrouter_trainer.records import digest
from swrouter_trainer.rows import Row
from swrouter_trainer.store import Queue, Store
from swrouter_trainer.worker import Failure

_PUBLISHED_TEMPERATURE = 0.2
_VERDICT_TEMPERATURES = (0, 0.7, 0.7)
"""One for each try. At 0 again, a judge would repeat its invalid reply."""
_THREADS_A_NODE = 2
_JUDGE_FUNCTIONS_A_NODE = 4


@dataclass(frozen=True)
class Plan:
    pool: Sequence[Endpoint]
    judge: judges.Judge
    windows: Mapping[str, WindowSettings]
    samples: int
    temperature: float | None
    max_tokens: int | None
    limit: int | None
    dry_run: bool

    @property
    def endpoints(self) -> list[Endpoint]:
        """The pool, then the judge if it is a model."""
        return [*self.pool, self.judge] if isinstance(self.judge, Endpoint) else list(self.pool)


class Stages:
    def __init__(self, plan: Plan, store: Store, worker: Any, calls: Calls, skipped: Skipped) -> None:
        self._plan = plan
        self._store = store
        self._worker = worker
        self._calls = calls
        self._skipped = skipped
        self.turns, self._prompts, self._answers = (Queue(store, name) for name in ("turns", "prompts", "answers"))
        self._windowing = asyncio.Semaphore(_THREADS_A_NODE * worker.nodes)
        self._judge_identity = None if isinstance(plan.judge, Endpoint) else digest(judges.identity(plan.judge))
        self.scores = self.verdicts = self.valid_verdicts = 0

    async def run(self, chats: Iterable[Chat], progress: Progress) -> None:
        plan, nodes = self._plan, self._worker.nodes

        async def stage(name: str, queue: Queue, handle: Callable[[Any], Awaitable[None]], workers: int) -> None:
            bar = progress.add_task(name)

            async def step(item: Any) -> None:
                try:
                    await handle(item)
                except CallFailed as failure:
                    self._skipped.add(failure.reason, failure.detail)
                progress.update(bar, total=queue.size, advance=1)

            await queue.consume(step, workers)

        async def window() -> None:
            workers = _THREADS_A_NODE * nodes + plan.pool[0].max_concurrency
            await stage("windows", self.turns, self._window, workers)
            self._prompts.close()

        async def answer() -> None:
            async with asyncio.TaskGroup() as group:
                for index, each in enumerate(plan.pool):
                    group.create_task(
                        stage(each.name, self._prompts, partial(self._answer, index), each.max_concurrency)
                    )
            self._answers.close()

        judging = plan.judge.max_concurrency if isinstance(plan.judge, Endpoint) else _JUDGE_FUNCTIONS_A_NODE * nodes
        async with asyncio.TaskGroup() as group:
            for work in (self._read(chats), window(), answer(), stage("judge", self._answers, self._judge, judging)):
                group.create_task(work)

    def rows(self, variant: str) -> Iterator[Row]:
        """The finished rows, in the order of the input."""
        for position in range(self.turns.size):
            if (prompt := self._store.item(f"prompt {variant}", position)) is None:
                continue
            turn = Turn(*self._store.item("turn", position))
            values: dict[str, Any] = {key: {} for key in ("scores", "answers", "costs", "output_tokens", "seconds")}
            for index, endpoint in enumerate(self._plan.pool):
                draws = [self._store.item(f"{variant} {index} {draw}", position) for draw in range(self._plan.samples)]
                for key, value in _summary(endpoint, list(filter(None, draws))).items():
                    values[key][endpoint.name] = value
            if values["scores"]:
                fields = {key: value for key, value in turn._asdict().items() if key != "tools"}
                yield Row(**fields, window=self._plan.windows[variant], kept=prompt["kept"], **values)
            else:
                self._skipped.add("a turn has no score for any model", f"turn {turn.id}")

    async def _read(self, chats: Iterable[Chat]) -> None:
        for turn in (turn for chat in chats for turn in chat.turns(self._skipped)):
            if self._plan.judge is judges.reference_similarity and turn.reference is None:
                self._skipped.add("a turn has no reference answer to compare with", f"turn {turn.id}")
            elif self._store.is_new(turn.id):
                self.turns.append([self.turns.size, turn])
                if self.turns.size == self._plan.limit:
                    break
            await asyncio.sleep(0)
        self.turns.close()

    async def _window(self, item: Any) -> None:
        position, turn = item[0], Turn(*item[1])
        for index, message in enumerate(turn.messages):
            if message == PENDING:
                reply = await self._calls.reply(0, turn.messages[:index], self._options(0, turn), 0)
                turn.messages[index] = {"role": "assistant", "content": reply["text"]}
        self._store.put("turn", position, turn)
        for variant in self._plan.windows:
            async with self._windowing:
                budgeted = {"tools": turn.tools, "max_tokens": self._plan.max_tokens}
                selected = await self._worker.select(variant, turn.messages, budgeted)
            if isinstance(selected, Failure):
                self._skipped.add("a turn does not fit the window's budget", selected.detail)
                continue
            self._store.put(f"prompt {variant}", position, {"kept": selected[0]})
            for draw in range(self._plan.samples):
                self._prompts.append([variant, position, draw, selected[1]])

    async def _answer(self, index: int, item: Any) -> None:
        variant, position, draw, sent = item
        turn = Turn(*self._store.item("turn", position))
        reply = await self._calls.reply(index, [turn.messages[at] for at in sent], self._options(index, turn), draw)
        self._answers.append([f"{variant} {index} {draw}", position, reply])

    async def _judge(self, item: Any) -> None:
        slot, position, reply = item
        turn = Turn(*self._store.item("turn", position))
        score = None
        if isinstance(self._plan.judge, Endpoint):
            score = await self._ask_judge(self._plan.judge, judges.judge_messages(turn.messages, reply["text"]))
        elif not self._plan.dry_run:
            inputs = turn.messages, reply["text"], turn.reference
            key = digest(self._judge_identity, *inputs)
            score = (await self._store.once(key, lambda: self._worker.judge(*inputs)))["score"]
        if score is not None:
            self._store.put(slot, position, {**reply, "score": score})
            self.scores += 1
        elif not self._plan.dry_run:
            self._skipped.add("an answer got no valid score from the judge", f"turn {turn.id}")

    async def _ask_judge(self, judge: Endpoint, messages: list[Message]) -> float | None:
        for draw, temperature in enumerate(_VERDICT_TEMPERATURES):
            options = {"temperature": judge.params.get("temperature", temperature)}
            options["response_format"] = judges.VERDICT_FORMAT
            reply = await self._calls.reply(len(self._plan.pool), messages, options, draw)
            self.verdicts += 1
            if (rating := judges.parse_verdict(reply["text"])) is not None:
                self.valid_verdicts += 1
                return (rating - 1) / 9
        return None

    def _options(self, index: int, turn: Turn) -> dict[str, Any]:
        temperature = self._plan.temperature
        if temperature is None:
            temperature = self._plan.pool[index].params.get("temperature", _PUBLISHED_TEMPERATURE)
        options = {"temperature": temperature, "max_tokens": self._plan.max_tokens, "tools": turn.tools}
        return {key: value for key, value in options.items() if value is not None}


def _summary(endpoint: Endpoint, draws: list[dict[str, Any]]) -> dict[str, Any]:
    """A model's share of a row: the means over its judged answers, at today's prices."""
    if not draws:
        return {}
    summary = {
        "scores": fmean(draw["score"] for draw in draws),
        "answers": [draw["text"] for draw in draws],
        "seconds": round(fmean(draw["seconds"] for draw in draws), 4),
    }
    if usages := [draw["usage"] for draw in draws if draw["usage"]]:
        read, written = map(fmean, zip(*usages, strict=True))
        summary |= {"output_tokens": written, "costs": endpoint.cost(read, written)}
    return summary
