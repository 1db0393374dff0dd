"""`build`: from chat logs and a pool to judged rows."""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swrouter_sdk import Endpoint, SimilarityWindow
from swrouter_sdk.checkpoint import load_checkpoint
from swrouter_sdk.errors import CheckpointError, ConfigError, require_extra
from swrouter_sdk.pool import Pool, check_names, load_pool
from swrouter_sdk.window import WindowSettings
from swrouter_trainer.calls import Calls, EstimatedCalls, Spend
from swrouter_trainer.errors import DataError
from swrouter_trainer.judges import Judge, resolve_judge
from swrouter_trainer.logs import Skipped, read_chats
from swrouter_trainer.progress import bars
from swrouter_trainer.records import Source
from swrouter_trainer.rows import write_rows
from swrouter_trainer.stages import Plan, Stages
from swrouter_trainer.store import Store
from swrouter_trainer.worker import Worker

PoolSource = Source | Sequence[Endpoint] | None

_SERVED = "served"
_THREADS = 128


@dataclass(frozen=True)
class Built:
    rows: Path
    variants: dict[str, Path]
    turns: int
    spend: dict[str, Spend]
    """The new calls, by endpoint. After a dry run they are estimates, and no file is written."""
    skipped: Skipped
    verdicts: int
    """How many replies an LLM judge gave, stored ones included."""
    valid_verdicts: int


def build(logs: Source | Iterable[Source], *, out: Source, judge: str | Judge, **options: Any) -> Built:
    """Have every model answer each turn of the logs, and judge the answers. `abuild` lists the options."""
    with asyncio.Runner() as runner:
        # Each call to a local model or a judge function holds a thread, and must leave some for the others.
        runner.get_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        return runner.run(abuild(logs, out=out, judge=judge, **options))


async def abuild(
    logs: Source | Iterable[Source],
    *,
    out: Source,
    judge: str | Judge,
    pool: PoolSource = None,
    window: SimilarityWindow | None = None,
    variants: Iterable[str] = (),
    samples: int = 1,
    temperature: float | None = None,
    max_tokens: int | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    ray: str | None = None,
) -> Built:
    """`build`, for code that already runs an event loop.

    Args:
        logs: Files, folders or Hub dataset ids.
        out: The folder for the rows and the stored calls. A second run there pays only for what is new.
        judge: An endpoint, a function, or a name as `--judge` takes it.
        pool: A pool file or endpoints. The default is the embedded SmolLM2 pool.
        window: The window that will be served. The default is the pool's.
        variants: Other windows to build too, each a policy with an optional threshold: "full", "adjacent:0.3".
        samples: Answers from each model to each prompt. Their scores are averaged.
        temperature: The default is the endpoint's own, or else 0.2.
        max_tokens: The longest answer.
        limit: Stop after this many turns.
        dry_run: Call nothing, and estimate what the build would spend.
        ray: The address of a Ray cluster to work on.
    """
    if samples < 1 or (limit is not None and limit < 1):
        raise ConfigError("samples and limit must be 1 or more.")
    settings = as_pool(pool)
    served = window.settings if window else served_window(settings)
    windows = {_SERVED: served} | {name: _variant(name, served) for name in variants}
    judge = resolve_judge(judge, settings.endpoints)
    plan = Plan(settings.endpoints, judge, windows, samples, temperature, max_tokens, limit, dry_run)
    sources = [logs] if isinstance(logs, str) or not isinstance(logs, Iterable) else list(logs)
    folder, skipped = Path(out), Skipped()
    files = {name: folder / f"rows-{name.replace(':', '-')}.jsonl" for name in windows} | {
        _SERVED: folder / "rows.jsonl"
    }

    async with contextlib.AsyncExitStack() as stack:
        worker = await _start_worker(plan, None if dry_run else ray, stack)
        if not dry_run:
            folder.mkdir(parents=True, exist_ok=True)
        database = folder / "calls.sqlite"
        store = stack.enter_context(contextlib.closing(Store(None if dry_run and not database.exists() else database)))
        calls = (EstimatedCalls if dry_run else Calls)(plan.endpoints, worker, store)
        stages = Stages(plan, store, worker, calls, skipped)
        try:
            with bars() as progress:
                await stages.run(read_chats(sources, skipped), progress)
        except ExceptionGroup as group:
            raise _first(group) from None
        # An empty result must not replace the rows of an earlier run.
        if not stages.turns.size or not (dry_run or stages.scores):
            causes = "".join(f"\n  {line}" for line in skipped.lines()) or " The logs are empty."
            raise DataError(f"No turn could be {'scored' if stages.turns.size else 'read'}.{causes}")
        for name, path in files.items():
            if not dry_run:
                write_rows(stages.rows(name), path)
    rows = files.pop(_SERVED)
    return Built(rows, files, stages.turns.size, calls.spend, skipped, stages.verdicts, stages.valid_verdicts)


def as_pool(pool: PoolSource) -> Pool:
    if pool is None or isinstance(pool, str | os.PathLike):
        return load_pool(pool)
    if not pool:
        raise ConfigError("Pass a pool with at least one Endpoint.")
    check_names(pool)
    return Pool.model_construct(endpoints=list(pool))


def served_window(pool: Pool) -> WindowSettings:
    if pool.window is None and pool.checkpoint:
        with contextlib.suppress(CheckpointError):  # The pool may name the checkpoint that is yet to be fitted.
            return load_checkpoint(pool.checkpoint, revision=pool.revision).window
    return pool.window or WindowSettings()


def _variant(name: str, served: WindowSettings) -> WindowSettings:
    policy, _, threshold = name.partition(":")
    own: dict[str, Any] = {"weights": served.weights, "top_k": served.top_k} if policy == served.policy else {}
    shared = served.model_dump(include={"encoder", "max_tokens", "tokenizer", "pin"})
    own |= {"policy": policy, "threshold": threshold or None}
    try:
        return WindowSettings(**shared, **own)
    except ConfigError as error:
        raise ConfigError(f"variant {name!r}: {error} Write a policy, or one and a threshold: adjacent:0.3") from None


async def _start_worker(plan: Plan, ray: str | None, stack: contextlib.AsyncExitStack) -> Any:
    # A dry run needs no keys.
    endpoints = [] if plan.dry_run else plan.endpoints
    arguments = endpoints, plan.windows, None if isinstance(plan.judge, Endpoint) else plan.judge
    if ray is None:
        worker = Worker(*arguments)
        stack.push_async_callback(worker.close)
        return worker
    require_extra("ray", "ray")
    from swrouter_trainer.cluster import Cluster, connected

    stack.enter_context(connected(ray))
    cluster = Cluster(*arguments)
    stack.push_async_callback(cluster.close)
    await cluster.start()
    return cluster


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
