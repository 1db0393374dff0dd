"""The manual's code runs, its pool files load, and its links lead somewhere."""

import json
import re

import pytest

from swrouter_sdk import SWRouter
from tests.support.scripted import tool_call
from tests.support.servers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def having(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


def capable_model(body):
    if "weather in Lima" in str(body["messages"][-1]) and body["messages"][-1]["role"] == "user":
        return {"tool_calls": [tool_call("get_weather", {"city": "Lima"})]}
    return '{"name": "Lima"}' if "response_format" in body else body["messages"][-1]["content"]


@having("python")
def test_a_pages_code_runs(page, scripted, tmp_path, monkeypatch, capsys):
    url = scripted(capable_model).url
    (tmp_path / "pool.yaml").write_text(json.dumps({"endpoints": [{"name": "general", "model": "m", "base_url": url}]}))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_BASE", url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(block, namespace)
    if page.stem in ("langchain", "llamaindex"):
        assert "It is sunny in Lima." in capsys.readouterr().out


@having("yaml")
def test_a_pages_pool_files_load(page, tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "POOL_KEY"):
        monkeypatch.setenv(name, "unused")
    for block in blocks(page, "yaml"):
        if block.startswith("endpoints:"):
            (tmp_path / "pool.yaml").write_text(block)
            assert len(SWRouter.from_config(tmp_path / "pool.yaml").endpoints) == block.count("- name:")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
