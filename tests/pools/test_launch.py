"""The commands that `pool up` plans."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from swrouter_cli.app import app
from swrouter_cli.launch import find_gpus, local_servers, plan_servers
from swrouter_sdk import Endpoint
from swrouter_sdk.errors import ConfigError


def entry(port, **fields):
    url = f"http://127.0.0.1:{port}/v1"
    return {"name": f"m{port}", "provider": "vllm", "model": f"org/m{port}", "base_url": url, **fields}


def plan(*entries, gpus="0"):
    return plan_servers(local_servers([Endpoint(**fields) for fields in entries]), list(gpus))


def shares(*launches, gpus):
    plans = plan(*(entry(port, launch=launch) for port, launch in enumerate(launches, 1)), gpus=gpus)
    return [("".join(p.gpus), float(p.command[p.command.index("--gpu-memory-utilization") + 1])) for p in plans]


def test_dry_run_prints_a_command_for_each_local_vllm_entry(pool_file):
    launch = {"gpus": [0, 1], "tool_parser": "hermes", "reasoning_parser": "qwen3", "args": ["--seed", 7]}
    pool = pool_file(
        entry(8001, context_window=4096, launch=launch),
        entry(8002, api_key_env="SMALL_KEY", launch={"env": {"HF_TOKEN": "secret", "NOTE": "a b"}}),
        entry(8003, base_url="http://gpu-7.example:8000/v1"),
        entry(8004, provider="openai"),
    )
    env = {"CUDA_VISIBLE_DEVICES": "4,5,6", "SMALL_KEY": "secret"}
    result = CliRunner().invoke(app, ["pool", "up", str(pool), "--dry-run"], env=env)
    assert result.stdout.splitlines() == [
        "CUDA_VISIBLE_DEVICES=4,5 vllm serve org/m8001 --host 127.0.0.1 --port 8001 --gpu-memory-utilization 0.9 "
        "--tensor-parallel-size 2 --max-model-len 4096 --enable-auto-tool-choice --tool-call-parser hermes "
        "--reasoning-parser qwen3 --seed 7",
        "CUDA_VISIBLE_DEVICES=6 HF_TOKEN=... NOTE='a b' VLLM_API_KEY=\"$SMALL_KEY\" "
        "vllm serve org/m8002 --host 127.0.0.1 --port 8002 --gpu-memory-utilization 0.9",
    ]


def test_memory_is_shared_out():
    assert shares({}, {}, {}, gpus="0") == [("0", 0.3)] * 3
    assert shares({}, {}, {}, gpus="01") == [("0", 0.45), ("1", 0.9), ("0", 0.45)]
    assert shares({}, {"memory": 0.7}, gpus="0") == [("0", 0.2), ("0", 0.7)]
    assert shares({}, {"gpus": [0, 1]}, gpus="01") == [("0", 0.45), ("01", 0.45)]
    assert shares({"memory": 0.3}, {"memory": 0.6}, {"memory": 0.8}, gpus="01") == [("1", 0.3), ("1", 0.6), ("0", 0.8)]
    assert shares({"gpus": [2]}, {}, gpus="") == [("2", 0.9), ("0", 0.9)], "with no GPU found, as the file implies"


LAUNCHES = st.fixed_dictionaries(
    {},
    optional={"gpus": st.lists(st.integers(0, 2), unique=True), "memory": st.integers(5, 100).map(lambda n: n / 100)},
)


@given(st.lists(LAUNCHES, min_size=1, max_size=6))
def test_no_gpu_is_ever_promised_more_than_it_has(launches):
    try:
        planned = shares(*launches, gpus="012")
    except ConfigError:
        assert any("memory" in launch for launch in launches)
        return
    for gpu in "012":
        assert sum(memory for gpus, memory in planned if gpu in gpus) <= 1 + 1e-9
    for launch, (gpus, memory) in zip(launches, planned, strict=True):
        assert memory == launch.get("memory", memory) >= 0.05
        assert gpus == ("".join(map(str, launch.get("gpus", ()))) or gpus[0])


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ([entry(1, launch={"memory": 0.6}), entry(2, launch={"memory": 0.6})], "too little memory for 'm1', 'm2'"),
        ([entry(1, launch={"memory": 0.9}), entry(2)], "too little memory"),
        ([entry(1, launch={"gpus": [1]})], "the last is 0"),
        ([entry(1, launch={"gpus": [0, 0]})], "twice"),
        ([entry(1), entry(1, name="b", model="other")], "both use port 1"),
        ([entry(1, launch={"args": ["--port=9"]})], "set base_url"),
        ([entry(1, launch={"args": ["--gpu_memory_utilization", 0.5]})], "set launch.memory"),
        ([entry(1, launch={"env": {"CUDA_VISIBLE_DEVICES": 1}})], "set launch.gpus"),
        ([entry(1, launch={"command": ["x"], "tool_parser": "hermes"})], "parsers would be ignored"),
        ([entry(1, base_url="http://gpu-7.example/v1", launch={})], "must be like"),
        ([entry(1, provider="openai", launch={})], "give launch.command"),
        ([entry(1, provider="openai")], "Nothing to start"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(entries, says):
    with pytest.raises(ConfigError, match=says):
        plan(*entries)


def test_entries_on_one_port_share_a_server():
    assert len(plan(entry(1), entry(1, name="hot", params={"temperature": 1}))) == 1
    [base] = plan(entry(1, name="adapter", model="sql"), entry(1, launch={"args": ["--lora-modules", "sql=./sql"]}))
    assert base.endpoint.name == "m1"


def test_a_command_is_filled_in_and_its_words_stay_words():
    command = ["server", "-m", "{model}", "--listen={host}:{port}", '{"a": 1}', "{unknown}"]
    [planned] = plan(entry(9, model="$(x); {port} y", launch={"command": command}))
    assert planned.command == ["server", "-m", "$(x); {port} y", "--listen=127.0.0.1:9", '{"a": 1}', "{unknown}"]
    assert shlex.split(str(planned)) == planned.command
    [reserved] = plan(entry(9, launch={"command": ["server", "{memory}"], "memory": 0.4}))
    assert str(reserved) == "CUDA_VISIBLE_DEVICES=0 server 0.4"


def test_a_server_gets_its_own_key_and_no_other(monkeypatch):
    for name in ("A_KEY", "B_KEY", "OPENAI_API_KEY", "SWROUTER_API_KEY", "VLLM_API_KEY"):
        monkeypatch.setenv(name, f"secret of {name}")
    plans = plan(entry(1, api_key_env="A_KEY"), entry(2, api_key_env="B_KEY"), entry(3))
    first, _, keyless = (p.environment([p.endpoint for p in plans]) for p in plans)
    assert first["VLLM_API_KEY"] == "secret of A_KEY"
    assert {value for value in first.values() if "secret of" in value} == {"secret of A_KEY"}
    assert "secret of" not in str(keyless) + str([p.command for p in plans])


def test_gpus_come_from_the_environment_or_nvidia_smi(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert find_gpus() == []
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A (UUID: GPU-1)'; echo 'GPU 1: A (UUID: GPU-2)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert find_gpus() == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-2")
    assert find_gpus() == ["GPU-2"]
