"""A `Worker` on each node of a Ray cluster. The driver keeps the limits and the store, so both hold across it."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from swrouter_sdk.errors import ConfigError
from swrouter_trainer.worker import Worker

_CALLS_AN_ACTOR = 10_000
_RESTARTS = 20


class Cluster:
    """Has `Worker`'s methods, and sends each call to the least busy node."""

    def __init__(self, *arguments: Any) -> None:
        # When a worker or its node dies, Ray starts it again wherever it can, and repeats its calls in flight.
        actor: Any = ray.remote(Worker)
        options = {"max_restarts": _RESTARTS, "max_task_retries": -1, "max_concurrency": _CALLS_AN_ACTOR, "num_cpus": 0}
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]  # type: ignore[no-untyped-call]
        if not nodes:
            raise ConfigError("The Ray cluster has no node with a CPU. Start a worker node.")
        strategies = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes]
        self._actors = [actor.options(scheduling_strategy=each, **options).remote(*arguments) for each in strategies]
        self.nodes = len(nodes)
        self._load = [0] * self.nodes
        self.select, self.call, self.judge = (partial(self._send, name) for name in ("select", "call", "judge"))

    async def start(self) -> None:
        """Wait for every node, so that one that cannot run shows before any call is paid for."""
        for actor in self._actors:
            await _result(actor.__ray_ready__.remote())

    async def _send(self, method: str, *arguments: Any) -> Any:
        index = self._load.index(min(self._load))
        self._load[index] += 1
        try:
            return await _result(getattr(self._actors[index], method).remote(*arguments))
        finally:
            self._load[index] -= 1

    async def close(self) -> None:
        for actor in self._actors:
            await asyncio.to_thread(ray.kill, actor)


async def _result(call: Any) -> Any:
    try:
        return await call
    except ray.exceptions.RayActorError as error:
        raise ConfigError(
            f"A Ray worker cannot run. Each node needs swrouter, the keys' variables and any local files: {error}"
        ) from error


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Join a cluster for a block, unless the caller already has."""
    if ray.is_initialized():
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise ConfigError(f"Cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()
