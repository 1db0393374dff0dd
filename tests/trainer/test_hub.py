"""The real client reads its address at import, so each step is a process of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from swrouter_sdk.checkpoint import load_checkpoint, save_checkpoint
from swrouter_sdk.encoders import DEFAULT, load_encoder
from swrouter_sdk.testing import fake_endpoint
from tests.support.chats import chat
from tests.trainer.data import run_command, write_pool
from tests.trainer.hub import Hub
from tests.trainer.test_checkpoint import FORMAT_1

PULL = """
import sys
from swrouter_sdk import SWRouter
from swrouter_sdk.testing import fake_endpoint
for revision in sys.argv[1:]:
    pool = [fake_endpoint("cook"), fake_endpoint("coder")]
    router = SWRouter(pool, checkpoint="org/router", revision=revision or None)
    print(router.route([{"role": "user", "content": "How do I boil leeks?"}]).model)
"""


@pytest.fixture
def hub(tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    load_encoder()
    encoder, cache, server = f"models--{DEFAULT.replace('/', '--')}", tmp_path / "home/hub", Hub()
    cache.mkdir(parents=True)
    (cache / encoder).symlink_to(Path(HF_HUB_CACHE, encoder))
    server.env = {"HF_ENDPOINT": server.url, "HF_HOME": str(cache.parent), "HF_HUB_CACHE": str(cache)}
    server.env |= {"HF_TOKEN": "test", "HF_HUB_OFFLINE": "0"}
    yield server
    server.stop()


def test_push_pull_and_then_offline(hub, tmp_path):
    def push():
        result = run_command("push", folder, "org/router", env=hub.env)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()[-1]

    def pull(*revisions):
        result = subprocess.run([sys.executable, "-c", PULL, *revisions], env=os.environ | hub.env, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode().split()

    folder = Path(shutil.copytree(FORMAT_1, tmp_path / "checkpoint"))
    (folder / "rows.jsonl").write_text("private")
    first, old = push(), load_checkpoint(folder)
    new = save_checkpoint(
        folder, old.manifest.model_copy(update={"preferred": "coder"}), old.head._replace(bias=old.head.bias + 1)
    )
    push()
    assert hub.private == {"org/router": True}
    assert set(hub.revisions["org/router", "main"][1]) == {
        "README.md",
        "router.json",
        f"{new.manifest.weights}/head.safetensors",
    }
    assert pull(first, "") == ["cook", "coder"]
    hub.stop()
    assert pull(first, "") == ["cook", "coder"]


def test_a_private_push_never_lands_in_a_public_repository(hub):
    hub.private["org/open"] = False
    hub.commit("org/open", {})
    refused = run_command("push", FORMAT_1, "org/open", env=hub.env)
    assert "is public. Pass --public" in refused.stderr
    assert not hub.revisions["org/open", "main"][1]
    assert run_command("push", FORMAT_1, "org/open", "--public", env=hub.env).returncode == 0


def test_logs_come_from_a_hub_dataset(hub, tmp_path):
    files = {
        f"data/{split}.jsonl": json.dumps({"messages": chat(split, "A", "Q", "A")}).encode()
        for split in ("train", "test")
    }
    hub.commit("org/chats", files)
    pool = write_pool(tmp_path / "pool.yaml", fake_endpoint(provider="local"))
    options = ["-o", tmp_path, "-c", pool, "--judge", "fake", "--dry-run"]
    assert "for 4 turns" in run_command("build", "org/chats", *options, env=hub.env).stdout
    assert "for 2 turns" in run_command("build", "org/chats:*train*", *options, env=hub.env).stdout
    assert "the Hub did not give that dataset" in run_command("build", "org/none", *options, env=hub.env).stderr
