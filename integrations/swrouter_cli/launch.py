"""What `swrouter pool up` runs: a command for each local server, with GPUs and their memory shared out."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from swrouter_sdk.endpoint import Endpoint, Launch
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.loopback import is_loopback

_SHARED_MEMORY = 0.9
"""What is shared out of each GPU. The rest is for the CUDA contexts, which vLLM does not count."""
_SMALLEST_SHARE = 0.05
_MANAGED_FLAGS = {"--host": "base_url", "--port": "base_url", "--gpu-memory-utilization": "launch.memory"}
_SECRET = re.compile(r"KEY|TOKEN$|SECRET|PASSWORD", re.IGNORECASE)


@dataclass(frozen=True)
class Plan:
    endpoint: Endpoint
    launch: Launch
    host: str
    port: int
    gpus: tuple[str, ...]
    command: list[str]

    @property
    def variables(self) -> dict[str, str]:
        return ({"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}) | self.launch.env

    @property
    def key_variable(self) -> str | None:
        """The variable whose key this vLLM server must demand."""
        return self.endpoint.api_key_env if self.endpoint.provider == "vllm" else None

    def environment(self, pool: Sequence[Endpoint]) -> dict[str, str]:
        """This process's, without the keys of other endpoints. `HF_TOKEN` stays, for downloading the model."""
        foreign = {"OPENAI_API_KEY", "SWROUTER_API_KEY", "VLLM_API_KEY", *(other.api_key_env for other in pool)}
        foreign -= {"HF_TOKEN", self.endpoint.api_key_env}
        environment = {name: value for name, value in os.environ.items() if name not in foreign}
        # The command may be installed beside this Python, in a virtual environment that is not activated.
        environment["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        if "CUDA_VISIBLE_DEVICES" not in environment:
            environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # Then indexes are nvidia-smi's.
        if self.key_variable and (key := self.endpoint.resolve_key()):
            # Not --api-key: every user of the machine can read a command line.
            environment["VLLM_API_KEY"] = key.get_secret_value()
        return environment | self.variables

    def __str__(self) -> str:
        """A line for a shell, with no key in it."""
        shown = {name: "..." if _SECRET.search(name) else shlex.quote(value) for name, value in self.variables.items()}
        if self.key_variable:
            shown["VLLM_API_KEY"] = f'"${self.key_variable}"'
        return " ".join([*(f"{shlex.quote(name)}={value}" for name, value in shown.items()), shlex.join(self.command)])


def find_gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA names them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        if not (gpus := visible.replace(",", " ").split()):
            raise ConfigError("CUDA_VISIBLE_DEVICES is empty, which hides every GPU. Unset it, or list some.")
        return gpus
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, check=False)
    return re.findall(r"^GPU (\d+):", listing.stdout, re.MULTILINE)


def local_servers(pool: Sequence[Endpoint]) -> list[Endpoint]:
    """The entries to start: one for each port. Others on that port, such as LoRA adapters, share its server."""
    by_port: dict[int, list[Endpoint]] = {}
    for endpoint in pool:
        url = urlsplit(endpoint.base_url or "")
        local = url.scheme == "http" and is_loopback(url.hostname or "")
        if endpoint.launch and not local:
            raise ConfigError(f"{endpoint.name!r} has launch, so its base_url must be like http://127.0.0.1:8001/v1.")
        if endpoint.launch and endpoint.provider != "vllm" and not endpoint.launch.command:
            raise ConfigError(f"{endpoint.name!r} has launch. Set provider to 'vllm', or give launch.command.")
        if local and (endpoint.provider == "vllm" or endpoint.launch):
            by_port.setdefault(url.port or 80, []).append(endpoint)
    if not by_port:
        raise ConfigError("Nothing to start: no endpoint has provider 'vllm' or launch.command, and a loopback URL.")
    servers = []
    for port, sharing in by_port.items():
        first, *others = [endpoint for endpoint in sharing if endpoint.launch] or sharing
        for other in others:
            if (other.model, other.launch) != (first.model, first.launch):
                raise ConfigError(f"{first.name!r} and {other.name!r} both use port {port}. Give each its own.")
        servers.append(first)
    return servers


def needs_gpu(endpoint: Endpoint) -> bool:
    launch = endpoint.launch or Launch()
    return bool(not launch.command or launch.gpus or launch.memory)


def plan_servers(servers: Sequence[Endpoint], gpus: Sequence[str]) -> list[Plan]:
    """With no `gpus` known, it assumes the ones that the entries name, or one."""
    launches = {endpoint.name: endpoint.launch or Launch() for endpoint in servers if needs_gpu(endpoint)}
    highest = max((index for launch in launches.values() for index in launch.gpus), default=0)
    gpus = gpus or [str(index) for index in range(highest + 1)]
    shares = _share_out(launches, len(gpus))
    plans = []
    for endpoint in servers:
        url, launch = urlsplit(endpoint.url), endpoint.launch or Launch()
        host, port = url.hostname or "", url.port or 80
        indexes, memory = shares.get(endpoint.name, ((), 0))
        if launch.command:
            values = {"{model}": endpoint.model, "{host}": host, "{port}": str(port), "{memory}": f"{memory:g}"}
            command = [_fill(word, values) for word in (*launch.command, *launch.args)]
        else:
            command = ["vllm", "serve", endpoint.model, "--host", host, "--port", str(port)]
            command += _vllm_flags(endpoint, launch, len(indexes), memory)
        plans.append(Plan(endpoint, launch, host, port, tuple(gpus[index] for index in indexes), command))
    return plans


def _share_out(launches: dict[str, Launch], count: int) -> dict[str, tuple[tuple[int, ...], float]]:
    """Each server's GPUs, and its fraction of each."""
    reserved, sharers = [0.0] * count, [0] * count
    placed = {}
    # The least flexible first: those that name their GPUs, then the largest.
    for name, launch in sorted(launches.items(), key=lambda item: (not item[1].gpus, -(item[1].memory or 0))):
        if max(launch.gpus, default=0) >= count:
            raise ConfigError(f"{name!r}: launch.gpus names GPU {max(launch.gpus)}, but the last is {count - 1}.")
        fitting = [gpu for gpu in range(count) if reserved[gpu] + (launch.memory or 0) <= 1] or range(count)
        roomiest = max(fitting, key=lambda gpu: (_SHARED_MEMORY - reserved[gpu]) / (sharers[gpu] + 1))
        placed[name] = launch.gpus or (roomiest,)
        for gpu in placed[name]:
            reserved[gpu] = round(reserved[gpu] + (launch.memory or 0), 6)
            sharers[gpu] += launch.memory is None
    equal = [math.floor(round(100 * (_SHARED_MEMORY - reserved[g]) / (sharers[g] or 1), 6)) / 100 for g in range(count)]
    for gpu in range(count):
        if reserved[gpu] > 1 or (sharers[gpu] and equal[gpu] < _SMALLEST_SHARE):
            names = ", ".join(repr(name) for name in launches if gpu in placed[name])
            raise ConfigError(f"GPU {gpu} has too little memory for {names}. Lower launch.memory, or use more GPUs.")
    return {name: (gpus, launches[name].memory or min(equal[gpu] for gpu in gpus)) for name, gpus in placed.items()}


def _vllm_flags(endpoint: Endpoint, launch: Launch, gpus: int, memory: float) -> list[str]:
    for word in launch.args:
        if field := _MANAGED_FLAGS.get(word.partition("=")[0].replace("_", "-")):
            raise ConfigError(f"{endpoint.name!r}: remove {word} from launch.args, and set {field} instead.")
    if "CUDA_VISIBLE_DEVICES" in launch.env:
        raise ConfigError(
            f"{endpoint.name!r}: remove CUDA_VISIBLE_DEVICES from launch.env, and set launch.gpus instead."
        )
    flags = ["--gpu-memory-utilization", f"{memory:g}"]
    if gpus > 1:
        flags += ["--tensor-parallel-size", str(gpus)]
    if endpoint.context_window:
        flags += ["--max-model-len", str(endpoint.context_window)]
    if launch.tool_parser:
        flags += ["--enable-auto-tool-choice", "--tool-call-parser", launch.tool_parser]
    if launch.reasoning_parser:
        flags += ["--reasoning-parser", launch.reasoning_parser]
    return [*flags, *launch.args]


def _fill(word: str, values: dict[str, str]) -> str:
    """Not `str.format`: arguments may hold JSON."""
    return re.sub(r"\{\w+\}", lambda found: values.get(found[0], found[0]), word)
