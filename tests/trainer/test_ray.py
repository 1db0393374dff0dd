import os
import threading
import time
from collections import Counter

import psutil
import pytest

from swrouter_sdk import SimilarityWindow
from swrouter_trainer import build, read_rows
from tests.trainer.data import write_logs


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray writes its token there.
    # The second variable keeps every Ray process on loopback. Ray reads it at import.
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.setenv(name, "0")
    from ray._private import node as ray_node
    from ray._private import ray_constants
    from ray.cluster_utils import Cluster

    assert not ray_constants.ENABLE_RAY_CLUSTER
    # Ray's API server asks cloud metadata addresses where it runs, even with statistics and the dashboard off.
    monkeypatch.setattr(ray_node.Node, "start_api_server", lambda *_, **__: None)
    node = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "no_monitor": True})
    try:
        cluster.add_node(**node)
        yield cluster
    finally:
        cluster.shutdown()


def test_a_worker_is_killed_midway_and_nothing_is_lost_or_duplicated(cluster, scripted, tmp_path):
    raylet = next(iter(cluster.worker_nodes)).all_processes["raylet"][0].process
    (seen := tmp_path / "judges").mkdir()
    lock, active, peaks, killed = threading.Lock(), [], [], []

    def answer(body):
        with lock:
            active.append(None)
            peaks.append(len(active))
            on_second_node = {each.pid for each in psutil.Process(raylet.pid).children(recursive=True)}
            workers = on_second_node.intersection(int(path.name) for path in seen.iterdir())
            if len(peaks) >= 20 and workers and not killed:
                killed.append(workers.pop())
                raylet.kill()
                psutil.Process(killed[0]).kill()
        time.sleep(0.02)
        active.pop()
        return f"Re: {body['messages'][-1]['content']}"

    def judge(history, answer, reference):
        (seen / str(os.getpid())).touch()
        return 0.5

    server, logs = scripted(answer), write_logs(tmp_path / "logs.jsonl", 60)
    pool, window = [server.endpoint("a", max_concurrency=4)], SimilarityWindow(policy="full")
    options = {"out": tmp_path, "pool": pool, "judge": judge, "window": window}
    built = build(logs, ray=cluster.address, **options)
    rows = read_rows(built.rows)
    assert [row.answers["a"] for row in rows] == [[f"Re: Question {number}?"] for number in range(60)]
    assert len(killed) == 1
    judges = {int(path.name) for path in seen.iterdir()}
    assert len(judges) >= 2
    assert os.getpid() not in judges
    assert max(peaks) <= 4
    asked = Counter(body["messages"][-1]["content"] for body in server.requests)
    assert built.spend["a"].calls == 60 <= asked.total() <= 60 + 4

    # The output resumes without Ray.
    assert build(logs, **options).spend["a"].calls == 0
    assert read_rows(built.rows) == rows
