import ast
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

PACKAGES = {path.parent.name: path.parent for path in [ROOT / "swrouter_sdk/py.typed", *ROOT.glob("[it]*/*/py.typed")]}
FRAMEWORKS = {
    "langchain",
    "langchain_core",
    "langgraph",
    "llama_index",
    "fastapi",
    "starlette",
    "uvicorn",
    "typer",
    "ray",
}
HEAVY = {"torch", "transformers", "sentence_transformers", "sklearn", "openai", *FRAMEWORKS} - {"typer"}
MAY_IMPORT = {
    "swrouter_sdk": set(),
    "langchain_swrouter": {"langchain", "langchain_core", "langgraph"},
    "llama_index_swrouter": {"llama_index"},
    "swrouter_server": {"fastapi", "starlette", "uvicorn"},
    "swrouter_cli": {"typer", "swrouter_server"},
    "swrouter_trainer": {"typer", "ray", "swrouter_cli"},
}


def imports(folder):
    nodes = [node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_point_one_way(package):
    ours_or_frameworks = imports(PACKAGES[package]) & (FRAMEWORKS | set(MAY_IMPORT))
    assert ours_or_frameworks - MAY_IMPORT[package] - {package} <= {"swrouter_sdk"}


@pytest.mark.parametrize(
    "program",
    [
        "import swrouter_sdk; swrouter_sdk.SWRouter.from_config().route([{'role': 'user', 'content': 'Hi'}])",
        "import swrouter_sdk; swrouter_sdk.SimilarityWindow(encoder='multilingual')",
        "from swrouter_cli import main; sys.argv[1:] = ['--help']; main()",
        "from swrouter_trainer.cli import main; sys.argv[1:] = ['--help']; main()",
    ],
)
def test_routing_and_help_import_nothing_heavy(program):
    prelude = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    result = subprocess.run([sys.executable, "-c", prelude + program], capture_output=True, text=True, check=True)
    assert not HEAVY.intersection(result.stdout.splitlines()[-1].split())
