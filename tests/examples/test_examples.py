"""Each example runs."""

import json
import re
import runpy
import sys

import pytest

from swrouter_sdk import SWRouter
from swrouter_sdk.pool import load_pool
from tests.support.servers import ROOT

EXAMPLES = ROOT / "examples"
QUESTION = [{"role": "user", "content": "Write a Python function that sorts a list."}]


def write_pool(folder, url, name="general", **settings):
    path = folder / "pool.yaml"
    path.write_text(json.dumps({"endpoints": [{"name": name, "model": name, "base_url": url, **settings}]}))
    return path


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def real_pool(tmp_path, llama_tool_server):
    return write_pool(tmp_path, llama_tool_server.url, "smol", params={"temperature": 0, "max_tokens": 32})


@pytest.mark.parametrize("script", ["plain_python.py", "langchain_chain.py"])
def test_a_chat(run, real_pool, script):
    _, _, follow_up, last = re.split(r"^> ", run(script, real_pool), flags=re.MULTILINE)
    assert "[smol, kept turns [0]]" in follow_up
    assert "Lima" in last


def test_the_agent_remembers_across_runs(run, real_pool, tmp_path):
    database = ["--database", tmp_path / "chats.sqlite"]
    first = run("langgraph_agent.py", real_pool, "What is the weather in Paris?", *database)
    assert "4 messages stored" in first
    assert "18" in first
    assert "kept turns [0]" in run("langgraph_agent.py", real_pool, "And in Oslo?", *database)


def test_the_chat_engine_answers_from_its_documents(run, real_pool):
    output = run("llama_index_documents.py", real_pool)
    assert "12" in output
    assert "9:00" in output


@pytest.mark.parametrize(("name", "size"), [("vllm", 3), ("huggingface", 3), ("paper", 7)])
def test_a_pool_file_loads_and_routes(monkeypatch, name, size):
    monkeypatch.setenv("HF_TOKEN", "unused")
    decision = SWRouter.from_config(EXAMPLES / f"pools/{name}.yaml").route(QUESTION)
    assert len(decision.ranking) == size
    assert decision.reason == "best predicted quality" if name == "paper" else decision.model == "coder"


def test_the_papers_base_models_get_a_working_template():
    from jinja2 import Template

    template = Template(load_pool(EXAMPLES / "pools/paper.yaml").endpoints[0].launch.args[1])
    prompt = template.render(bos_token="<s>", messages=[{"role": "user", "content": "Hi"}])
    assert prompt == "<s>User: Hi\n\nAssistant:"


def test_the_shipped_smollm2_checkpoint_routes_the_embedded_pool():
    decision = SWRouter.from_config(checkpoint=EXAMPLES / "checkpoints/smollm2").route(QUESTION)
    assert set(decision.ranking) == {"smollm2-135m", "smollm2-360m"}
    assert "predicted quality" in decision.reason
