"""`swrouter pool up`: start the local servers, watch them, and leave none behind."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from swrouter_cli.launch import Plan, find_gpus, local_servers, needs_gpu, plan_servers
from swrouter_cli.terminal import show
from swrouter_sdk import Endpoint
from swrouter_sdk.errors import ConfigError

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 20
_LOG_LINES = 60


def pool_up(pool: Sequence[Endpoint], *, dry_run: bool, log_dir: Path | None) -> bool:
    """Run until a signal. False if a server did not start, or none is left."""
    endpoints = local_servers(pool)
    gpus: list[str] = []
    if any(map(needs_gpu, endpoints)) and not (gpus := find_gpus()):
        show("No GPU found. Assuming those that the pool names, or one; set CUDA_VISIBLE_DEVICES to say.", stderr=True)
    plans = plan_servers(endpoints, gpus)
    if dry_run:
        for plan in plans:
            show(str(plan))
        return True
    environments = [plan.environment(pool) for plan in plans]
    for plan, environment in zip(plans, environments, strict=True):
        _check_can_start(plan, environment)
    folder = log_dir or Path(tempfile.mkdtemp(prefix="swrouter-pool-"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make the log folder {folder}: {error.strerror}.") from error
    servers = [_Server(plan, environment, folder) for plan, environment in zip(plans, environments, strict=True)]

    # Noted rather than raised, so that a signal never lands between starting a process and recording it.
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup must still work
            signal.signal(number, lambda number, _: signals.append(number))
    try:
        return _supervise(list(servers), signals)
    finally:
        _stop(servers, signals)


class _Server:
    def __init__(self, plan: Plan, environment: dict[str, str], folder: Path) -> None:
        self.plan = plan
        self.name = plan.endpoint.name
        self.process: subprocess.Popen[bytes] | None = None
        self.healthy = False
        self._environment = environment
        self._log = folder / f"{re.sub(r'[^A-Za-z0-9_-]', '_', self.name)}-{plan.port}.log"
        self._log_start = 0
        self._started = 0.0

    @property
    def starting(self) -> bool:
        return self.process is not None and not self.healthy

    def start(self) -> None:
        try:
            self._log.touch(0o600)
            with self._log.open("ab") as log:
                self._log_start, self._started = log.tell(), time.monotonic()
                # Its own process group, since vLLM's engine and workers are children that hold GPU memory.
                self.process = subprocess.Popen(
                    self.plan.command,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise ConfigError(f"Cannot start {self.name!r}: {error}.") from error
        show(f"{self.name}: starting (pid {self.process.pid}, log {self._log})\n  {self.plan}", style="dim")

    def fault(self) -> str | None:
        """Look at the server once. Says what is wrong, if anything is."""
        if self.process is None:
            return None
        if (status := self.process.poll()) is not None:
            return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if not self.healthy:
            waited = time.monotonic() - self._started
            if _answers(self.plan):
                self.healthy = True
                show(f"{self.name}: ready at {self.plan.endpoint.url} after {waited:.0f} s", style="green")
            elif waited > self.plan.launch.startup_timeout:
                return f"was not healthy after {self.plan.launch.startup_timeout:g} s (launch.startup_timeout)"
        return None

    def report(self, fault: str) -> None:
        tail = ""
        with contextlib.suppress(OSError), self._log.open(errors="replace") as log:
            log.seek(self._log_start)
            tail = "".join(deque(log, _LOG_LINES))
        for variable in (self.plan.endpoint.api_key_env, "HF_TOKEN"):
            if key := self._environment.get(variable or "", "").strip():
                tail = tail.replace(key, "[key]")
        show(f"{self.name} {fault}. The end of {self._log}:", style="red", stderr=True)
        show(tail, stderr=True)

    def signal(self, number: int) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        if self.process:
            self.process.wait()
        self.process, self.healthy = None, False


def _supervise(servers: list[_Server], signals: list[int]) -> bool:
    serving = False
    while servers and not signals:
        for server in list(servers):
            # vLLM sizes its cache by watching free memory, so servers that share a GPU start one at a time.
            loading = {gpu for other in servers if other.starting for gpu in other.plan.gpus}
            if server.process is None and loading.isdisjoint(server.plan.gpus):
                server.start()
            if fault := server.fault():
                server.report(fault)
                if not serving:
                    return False
                # The router falls back to the others meanwhile, so they keep running.
                if not server.healthy:
                    show(f"{server.name}: did not restart, so it stays down.", style="red", stderr=True)
                    servers.remove(server)
                server.kill()
        if not serving and all(server.healthy for server in servers):
            serving = True
            show("The pool is up. Ctrl-C stops it.", style="bold")
        time.sleep(_POLL_SECONDS)
    return bool(servers)


def _stop(servers: Sequence[_Server], signals: list[int]) -> None:
    """Ask, then insist: after the grace period, or at another signal."""
    signals.clear()
    for server in servers:
        server.signal(signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while not signals and time.monotonic() < deadline and any(s.process and s.process.poll() is None for s in servers):
        time.sleep(_POLL_SECONDS)
    for server in servers:
        server.kill()


def _check_can_start(plan: Plan, environment: dict[str, str]) -> None:
    name, program = plan.endpoint.name, plan.command[0]
    if not shutil.which(program, path=environment["PATH"]):
        fix = "Check launch.command." if plan.launch.command else "Install it with: pip install 'swrouter[vllm]'"
        raise ConfigError(f"{name!r} needs the program {program}, which was not found. {fix}")
    # Otherwise whatever is there would pass the health check in this server's place.
    with contextlib.suppress(OSError), socket.create_connection((plan.host, plan.port), timeout=2):
        raise ConfigError(f"{name!r}: port {plan.port} is in use. Stop what listens there, or change base_url.")


def _answers(plan: Plan) -> bool:
    """A server that is loading refuses or says 503. One with no /health says 404 once it is up."""
    try:
        with contextlib.closing(HTTPConnection(plan.host, plan.port, timeout=2)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status < 500
    except (OSError, HTTPException):
        return False
