"""LangChain's own suites for chat models. A scripted server stands in for a model that can do what they ask."""

import base64
import json
import re
from types import SimpleNamespace

import pytest
from langchain_tests import integration_tests, unit_tests
from langchain_tests.integration_tests import chat_models

from langchain_swrouter import SWRouterChatModel
from swrouter_sdk import SWRouter
from swrouter_sdk.conversation import text_of
from swrouter_sdk.testing import fake_endpoint
from tests.support.scripted import ScriptedServer, tool_call

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABAQAAAAA3bvkkAAAACklEQVR4AWNgAAAAAgABc3UBGAAAAABJRU5ErkJggg=="


def fill(schema, question):
    quoted = re.search(r"'(.+?)'", question)
    text = quoted[1] if quoted else "text"
    return {name: 3 if field.get("type") == "integer" else text for name, field in schema["properties"].items()}


def capable_model(body):
    question = text_of(body["messages"][-1])
    if body.get("tools") and body["messages"][-1]["role"] == "user":
        function = body["tools"][0]["function"]
        return {"tool_calls": [tool_call(function["name"], fill(function["parameters"], question))]}
    if response_format := body.get("response_format"):
        joke = {"schema": {"properties": {"setup": {}, "punchline": {}}}}
        return json.dumps(fill(response_format.get("json_schema", joke)["schema"], question))
    return "Hello there."


class TestUnit(unit_tests.ChatModelUnitTests):
    # Two tests skip themselves. test_init_from_env: keys belong to endpoints, so the model reads no variable.
    # test_serdes: a router holds connections and an encoder, so its pool file is what gets stored.
    pytestmark = pytest.mark.filterwarnings("ignore:SWRouterChatModel ignores")
    chat_model_class = SWRouterChatModel

    @property
    def chat_model_params(self):
        return {"router": SWRouter([fake_endpoint()])}


class TestIntegration(integration_tests.ChatModelIntegrationTests):
    # One test skips itself. test_stream_time: it replays a recording to time it, which benchmarks/speed does.
    chat_model_class = SWRouterChatModel
    model_override_value = "second"
    supports_json_mode = supports_anthropic_inputs = True
    supports_image_inputs = supports_image_urls = supports_image_tool_message = True
    supports_audio_inputs = supports_pdf_inputs = supports_pdf_tool_message = True

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _pool(cls):
        server = ScriptedServer(capable_model)
        able = {"tools": True, "schemas": True, "images": True}
        cls.router = SWRouter([server.endpoint(name, capabilities=able) for name in ("first", "second")])
        yield
        server.stop()

    @pytest.fixture(autouse=True)
    def _local_samples(self, monkeypatch):
        """The suite would download its sample image, PDF and sound."""
        sample = SimpleNamespace(content=base64.b64decode(PIXEL))
        monkeypatch.setattr(chat_models, "httpx", SimpleNamespace(get=lambda *args, **kwargs: sample))
        monkeypatch.setenv("LANGCHAIN_TESTS_USER_AGENT", "unused")

    @property
    def chat_model_params(self):
        return {"router": self.router}
