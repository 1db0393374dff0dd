"""The base install, outside the checkout."""

import subprocess
import sys

import pytest

from tests.support.servers import ROOT


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **{"check": True, **options})


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_chat_runs_from_a_base_install(environment, llama_server, tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    requirement = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    run(*pip, "uninstall", "--yes", "swrouter")
    run(*pip, "install", "--no-compile", requirement)
    installed = run(*pip, "freeze").stdout.lower()
    assert not [name for name in ("torch", "langchain", "llama-index", "scikit") if name in installed]

    (tmp_path / "pool.yaml").write_text(
        f"endpoints: [{{name: a, model: smol, base_url: '{llama_server.url}', params: {{temperature: 0}}}}]"
    )
    chat = [environment / "bin/swrouter", "chat", "--max-tokens", 12]
    output = run(*chat, "-c", "pool.yaml", input="What is the capital of France?\nAnd of Italy?\n", cwd=tmp_path).stdout
    assert "Paris" in output
    assert "turn 1 | a | kept: 0" in output
    assert "pip install 'swrouter[local]'" in run(*chat, input="Hi\n", cwd=tmp_path, check=False).stderr
    for package, extra in (("langchain_swrouter", "langchain"), ("llama_index_swrouter", "llama-index")):
        failed = run(environment / "bin/python", "-c", f"import {package}", cwd=tmp_path, check=False)
        assert f"pip install 'swrouter[{extra}]'" in failed.stderr
