import pytest
from hypothesis import settings

from tests.support import servers
from tests.support.scripted import ScriptedServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def scripted():
    """Starts `ScriptedServer`s, and stops them after the test."""
    started = []

    def start(*args, **kwargs):
        started.append(ScriptedServer(*args, **kwargs))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture(scope="session")
def transformers_server():
    """SmolLM2-135M under its Hub id."""
    with servers.transformers_serve() as server:
        yield server


@pytest.fixture(scope="session")
def llama_server():
    """SmolLM2-135M as "smol", with its stock template, which drops tools."""
    with servers.llama_cpp() as server:
        yield server


@pytest.fixture(scope="session")
def llama_tool_server():
    """SmolLM2-360M as "smol", with a template that calls tools."""
    with servers.llama_cpp(servers.LARGE, tools=True) as server:
        yield server
