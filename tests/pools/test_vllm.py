"""Our flags against vLLM's source, and our requests against its real renderer, which needs no GPU."""

import ast
import re

import httpx2
import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from swrouter_cli.check import check_pool
from swrouter_cli.launch import plan_servers
from swrouter_sdk import Endpoint, SimilarityWindow, SWRouter
from swrouter_sdk.errors import InvalidRequestError
from tests.support import servers
from tests.support.chats import assistant, chat, system, tool, trivia, user
from tests.support.scripted import Error, tool_call

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}}}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}
LOOP = [user("Weather?"), assistant(None, tool_calls=[tool_call("weather", {"city": "Oslo"})]), tool("call_1", "Rain")]


def serve_flags(vllm):
    """`vllm serve` takes the engine's arguments, and one for each field of the front end's dataclasses."""
    flags = set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', (vllm / "engine/arg_utils.py").read_text()))
    for node in ast.parse((vllm / "entrypoints/common/cli_args.py").read_text()).body:
        if isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs"):
            flags |= {f"--{f.target.id.replace('_', '-')}" for f in node.body if isinstance(f, ast.AnnAssign)}
    return flags


def test_vllm_knows_every_flag_that_we_pass(vllm):
    launch = {"gpus": [0, 1], "tool_parser": "hermes", "reasoning_parser": "qwen3"}
    url = "http://127.0.0.1:8001/v1"
    [plan] = plan_servers(
        [Endpoint(name="a", model="m", provider="vllm", base_url=url, context_window=9, launch=launch)], []
    )
    ours = {word for word in plan.command if word.startswith("--")}
    assert len(ours) == 8
    assert ours <= serve_flags(vllm)
    assert '"VLLM_API_KEY"' in (vllm / "envs.py").read_text()


@pytest.fixture(scope="module")
def renderer(vllm):
    folder, port = (
        snapshot_download(servers.SMALL, allow_patterns=["*config.json", "*token*.json"]),
        servers.free_port(),
    )
    options = ["--host", "127.0.0.1", "--port", port, "--served-model-name", "small", "--max-model-len", 2048]
    options += ["--chat-template", servers.TOOL_TEMPLATE, "--tool-call-parser", "hermes"]
    with servers.running([vllm / "vllm-rs", "render", folder, *options], port, health="/v1/models") as server:
        yield server, Tokenizer.from_file(f"{folder}/tokenizer.json")


@pytest.fixture
def rendered(renderer, scripted):
    """A server that has vLLM judge each request, passes on its refusals, and keeps the prompts that it built."""
    server, tokenizer = renderer

    def script(body):
        response = httpx2.post(f"{server.url}/chat/completions/render", json=body, timeout=60)
        if response.is_error:
            front.refusals.append(response.text)
            return Error(response.status_code, response.json())
        front.prompts.append(tokenizer.decode(response.json()["token_ids"], skip_special_tokens=False))
        forced = body.get("tool_choice") not in (None, "auto", "none")
        return {"content": None, "tool_calls": [tool_call("weather", {})]} if forced else "{}"

    front = scripted(script)
    front.prompts, front.refusals = [], []
    return front


def router_on(front, **settings):
    endpoint = front.endpoint("small", **{"provider": "vllm", **settings})
    return SWRouter([endpoint], window=SimilarityWindow(policy="full"))


@pytest.mark.parametrize(
    ("messages", "options", "in_prompt"),
    [
        ([system("Be brief."), *chat("One", "Two", "Drei 三")], {"max_completion_tokens": 9, "stop": ["x"]}, "Drei 三"),
        ([{"role": "developer", "content": "Be brief."}, user("Hi")], {"seed": 1, "top_k": 5}, "Be brief."),
        ([user([{"type": "text", "text": "In parts"}])], {"logprobs": True, "top_logprobs": 2}, "In parts"),
        ([assistant("Welcome"), user(""), user("Hi")], {"tools": []}, "Welcome"),
        ([user("One"), assistant("Two", reasoning="Hm", reasoning_content="Hm", refusal=None), user("Hi")], {}, "Two"),
        (LOOP, {"tools": TOOLS}, "Oslo"),
        ([user("Hi")], {"tools": TOOLS, "tool_choice": "required"}, "weather"),
        (
            [user("Hi")],
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}},
            "weather",
        ),
        ([user("Hi")], {"response_format": SCHEMA}, "Hi"),
    ],
)
@pytest.mark.parametrize("quirks", [[], ["no_system", "short_tool_ids"]], ids=["plain", "adapted"])
def test_vllm_accepts_our_requests(rendered, messages, options, in_prompt, quirks):
    router = router_on(rendered, quirks=quirks)
    router.chat(messages, **options)
    list(router.stream(messages, **options))
    assert not rendered.refusals
    assert in_prompt in rendered.prompts[0]
    assert rendered.prompts[-1] == rendered.prompts[0]


def test_vllms_own_refusals_are_understood(rendered):
    router = router_on(rendered)
    with pytest.raises(InvalidRequestError, match="temperature"):
        router.chat([user("Hi")], temperature=-1)
    reply = router.chat([*trivia(100), user("And now?")])
    assert "maximum context length is 2048" in rendered.refusals[-1]
    assert 0 < len(reply.decision.selection.kept) < 100
    assert "And now?" in rendered.prompts[-1]


def test_the_context_length_is_read_from_vllms_listing(renderer):
    router = SWRouter([Endpoint(name="a", model="small", provider="vllm", base_url=renderer[0].url)])
    router.members["a"].discover()
    assert router.members["a"].context_window == 2048


def test_vllm_accepts_the_probes_of_pool_check(rendered):
    assert check_pool([rendered.endpoint("small")], timeout=60, as_json=True)
    [refusal] = rendered.refusals
    assert "multimodal" in refusal, "only the image is refused, since SmolLM2 reads text"
