"""`swrouter pool up` as a process: on llama.cpp, and on a stand-in for the faults."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from swrouter_sdk import SWRouter
from tests.support import servers
from tests.support.chats import user


class Up:
    def __init__(self, pool, folder):
        path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": "0,1", "A_KEY": "secret"}
        command = [servers.BIN / "swrouter", "pool", "up", pool, "--log-dir", folder / "logs"]
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.output = ""

    def until(self, words):
        for line in self.process.stdout:
            self.output += line
            if words in line:
                return
        raise AssertionError(f"it never said {words!r}:\n{self.output}")

    def finish(self, number=None):
        if number:
            self.process.send_signal(number)
        self.output += self.process.stdout.read()
        return self.process.wait()


@pytest.fixture
def up(tmp_path):
    program = tmp_path / "bin" / "vllm"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable}\n{Path(__file__).with_name('stand_in.py').read_text()}")
    program.chmod(0o755)
    started = []

    def start(pool):
        started.append(Up(pool, tmp_path))
        return started[-1]

    yield start
    for running in started:
        running.finish(signal.SIGTERM)
        running.process.stdout.close()


@pytest.fixture
def model(tmp_path):
    def make(name, *behaviour, **fields):
        (tmp_path / name).mkdir()
        for word in behaviour:
            (tmp_path / name / word).touch()
        url = f"http://127.0.0.1:{servers.free_port()}/v1"
        return {"name": name, "provider": "vllm", "model": str(tmp_path / name), "base_url": url, **fields}

    return make


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def facts(entry):
    wait_for(Path(entry["model"], "started").exists)
    return json.loads(Path(entry["model"], "started").read_text())


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_gone(*pids):
    wait_for(lambda: not any(map(alive, pids)))


def test_it_runs_real_servers_that_the_router_then_uses(up, pool_file):
    launch = {"command": [*servers.llama_cpp_command(), "--port", "{port}"]}
    urls = {name: f"http://127.0.0.1:{servers.free_port()}/v1" for name in "ab"}
    pool = pool_file(*({"name": n, "model": "smol", "base_url": url, "launch": launch} for n, url in urls.items()))
    running = up(pool)
    running.until("The pool is up")
    router = SWRouter.from_config(pool)
    for name in urls:
        reply = router.chat([user("What is the capital of France?")], allow=[name], max_tokens=12, temperature=0)
        assert "Paris" in reply.text
    assert running.finish(signal.SIGINT) == 0
    pids = [int(pid) for pid in re.findall(r"pid (\d+)", running.output)]
    assert len(pids) == 2
    assert_gone(*pids)


def test_a_real_servers_failure_shows_its_log(up, pool_file, model):
    command = [*servers.llama_cpp_command(), "--port", "{port}", "-m", "no-such.gguf"]
    running = up(pool_file(model("a", launch={"command": command})))
    assert running.finish() == 1
    assert "failed to load model" in running.output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_servers_on_one_gpu_start_in_turn_and_a_signal_stops_their_children(up, pool_file, model, number):
    first, apart, second = model("first", "loading"), model("apart"), model("second")
    running = up(pool_file(first, apart, second))
    running.until("apart: ready")
    assert "second: starting" not in running.output
    Path(first["model"], "loading").unlink()
    running.until("The pool is up")
    assert running.output.index("first: ready") < running.output.index("second: starting")
    assert [facts(entry)["gpus"] for entry in (first, apart, second)] == ["0", "1", "0"]
    assert running.finish(number) == 0
    assert_gone(*(pid for entry in (first, apart, second) for pid in facts(entry)["pids"]))


def test_a_failed_start_shows_the_log_and_stops_the_rest(up, pool_file, model):
    good = model("good", launch={"gpus": [0]})
    bad = model("bad", "broken", api_key_env="A_KEY", launch={"gpus": [0]})
    running = up(pool_file(good, bad))
    assert running.finish() == 1
    assert "bad exited with status 1" in running.output
    assert "CUDA out of memory, with key [key]" in running.output
    assert_gone(*facts(good)["pids"], *facts(bad)["pids"])


def test_a_server_that_never_gets_healthy_times_out(up, pool_file, model):
    running = up(pool_file(model("slow", "loading", launch={"startup_timeout": 0.5})))
    assert running.finish() == 1
    assert "slow was not healthy after 0.5 s" in running.output
    assert_gone(int(re.search(r"pid (\d+)", running.output)[1]))


def test_a_crash_is_restarted_while_the_others_run_on(up, pool_file, model):
    crashing, steady = model("crashing"), model("steady")
    running = up(pool_file(crashing, steady))
    running.until("The pool is up")
    before = facts(crashing)["pids"]
    os.kill(before[0], signal.SIGKILL)
    running.until("crashing was killed by signal 9")
    running.until("crashing: ready")
    assert_gone(*before)

    Path(crashing["model"], "broken").touch()
    os.kill(facts(crashing)["pids"][0], signal.SIGKILL)
    running.until("it stays down")
    assert alive(facts(steady)["pids"][0])
    Path(steady["model"], "broken").touch()
    os.kill(facts(steady)["pids"][0], signal.SIGKILL)
    assert running.finish() == 1


def test_a_second_signal_kills_a_server_that_ignores_the_first(up, pool_file, model):
    stubborn = model("stubborn", "stubborn")
    running = up(pool_file(stubborn))
    running.until("The pool is up")
    running.process.send_signal(signal.SIGINT)
    wait_for(Path(stubborn["model"], "asked").exists)
    assert running.finish(signal.SIGINT) == 0
    assert_gone(*facts(stubborn)["pids"])


def test_a_taken_port_or_missing_program_starts_nothing(up, pool_file, model, scripted):
    fine = model("fine")
    faults = {
        "is in use": model("taken", base_url=scripted().url),
        "no-such-program, which was not found": model("missing", launch={"command": ["no-such-program"]}),
    }
    for says, entry in faults.items():
        running = up(pool_file(fine, entry))
        assert running.finish() == 1
        assert says in running.output
        assert "starting" not in running.output
