"""What passes through to a server and back."""

import json

import pytest

from swrouter_sdk import SimilarityWindow, SWRouter
from swrouter_sdk.errors import InvalidRequestError, NoCapableModelError
from tests.support.chats import assistant, chat, system, tool, user
from tests.support.scripted import Events, error, event, tool_call

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "count", "schema": SCHEMA}}


def router_for(*servers, **settings):
    endpoints = [server.endpoint(f"m{index}", **settings) for index, server in enumerate(servers)]
    return SWRouter(endpoints, window=SimilarityWindow(policy="full"))


def test_tools_images_options_and_usage_pass_through(ask, scripted):
    calls = [tool_call("weather", {"city": "Tromsø"}, "a"), tool_call("weather", {"city": "Oslo"}, "b")]
    server = scripted({"content": None, "tool_calls": calls})
    message = user([{"type": "text", "text": "Here \ud83d?"}, {"type": "image_url", "image_url": {"url": "data:,x"}}])
    settings = {"params": {"temperature": 0, "top_p": 0.5}, "capabilities": {"images": True}, "output_price": 5}
    reply = ask(router_for(server, **settings), [message], tools=TOOLS, temperature=1, extra_body={"min_p": 0.1})
    assert reply.message == assistant(None, tool_calls=calls)
    assert (reply.finish_reason, reply.usage.output_tokens, reply.cost) == ("tool_calls", 2, pytest.approx(1e-5))
    (sent,) = server.requests
    assert sent | {"messages": [message], "tools": TOOLS, "temperature": 1, "top_p": 0.5, "min_p": 0.1} == sent


def test_parallel_calls_that_share_an_index_or_lack_an_id_stay_apart(ask_streamed, scripted):
    fragments = [{**tool_call("weather", {"n": n}, call_id), "index": 0} for n, call_id in enumerate([None, "b"])]
    server = scripted(Events([*(event(tool_calls=[fragment]) for fragment in fragments), event("stop")]))
    calls = ask_streamed(router_for(server), [user("Hi")], tools=TOOLS).tool_calls
    assert [json.loads(call["function"]["arguments"]) for call in calls] == [{"n": 0}, {"n": 1}]
    assert len({call["id"] for call in calls} - {None}) == 2


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"content": "Four.", "reasoning": "2 and 2"}, "Four."),
        ({"content": "Four.", "reasoning_content": "2 and 2"}, "Four."),
        ({"content": "\n<think>2 and 2</think>\n\nFour."}, "Four."),
        ({"content": "<think>2 and 2", "finish_reason": "length"}, ""),
        ({"content": None, "reasoning": "2 and 2", "finish_reason": "length"}, ""),
    ],
)
def test_reasoning_is_exposed_apart(ask, scripted, message, text):
    reply = ask(router_for(scripted(message)), [user("2+2?")])
    assert (reply.reasoning, reply.message) == ("2 and 2", assistant(text))


@pytest.mark.parametrize("ignored", ["Sure! The count is 3.", '{"count": 3}'])
def test_a_dropped_schema_never_passes_as_answered(ask, scripted, ignored):
    reply = ask(router_for(scripted(ignored), scripted('{"n": 3}')), [user("Count")], response_format=FORMAT)
    assert (reply.text, reply.attempts[0].kind) == ('{"n": 3}', "unsupported")


def test_a_schemas_references_are_never_fetched(scripted):
    server = scripted("{}")
    remote = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"$ref": f"{server.url}/schema"}}}
    with pytest.raises(InvalidRequestError, match="self-contained"):
        router_for(server, context_window=999).chat([user("Hi")], response_format=remote)
    assert len(server.headers) == 1


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_an_ignored_tool_choice_never_passes_as_answered(ask, scripted, choice):
    with pytest.raises(NoCapableModelError, match="tool_choice"):
        ask(router_for(scripted("Sunny."), capabilities={"tools": True}), [user("Hi")], tools=TOOLS, tool_choice=choice)


def test_a_server_that_reads_tools_is_probed_once(ask, scripted):
    server = scripted("No tool needed.")
    router = router_for(server)
    assert [ask(router, [user("Secret")], tools=TOOLS).text for _ in range(2)] == ["No tool needed."] * 2
    assert ["Secret" in json.dumps(request) for request in server.requests] == [True, False, False, True]


def strict(*, takes_system=True):
    def script(request):
        messages = request["messages"]
        roles = [message["role"] for message in messages if message["role"] != "tool" and "tool_calls" not in message]
        if "system" in roles and not takes_system:
            return error(400, "System role not supported")
        roles = roles[1:] if roles[0] == "system" else roles
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            return error(500, "Conversation roles must alternate user/assistant/user/assistant/...")
        if any(len(message.get("tool_call_id", "123456789")) != 9 for message in messages):
            return error(400, "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.")
        return "Accepted"

    return script


@pytest.mark.parametrize("takes_system", [True, False])
def test_messages_are_adapted_to_a_strict_template_with_nothing_lost(ask, scripted, takes_system):
    messages = [
        *(system("RULE1"), assistant("GREETING"), user("FIRST"), user("SECOND")),
        *(assistant(None, tool_calls=[tool_call("weather", {})]), tool("call_1", "RESULT"), assistant("REPLY")),
        *({"role": "developer", "content": "RULE2"}, user("QUESTION")),
    ]
    before = json.dumps(messages)
    server = scripted(strict(takes_system=takes_system))
    router = router_for(scripted(error(503, "Down")), server)
    assert ask(router, messages).text == "Accepted"
    sent = server.requests[-1]["messages"]
    for word in ("RULE1", "RULE2", "GREETING", "FIRST", "SECOND", "RESULT", "REPLY", "QUESTION"):
        assert json.dumps(sent).count(word) == 1
    assert sent[-4]["tool_calls"][0]["id"] == sent[-3]["tool_call_id"]
    assert json.dumps(messages) == before
    server.requests.clear()
    ask(router, messages)
    assert len(server.requests) == 1


def test_one_endpoints_adaptation_does_not_reach_the_next(ask, scripted):
    messages, lenient = [system("Be brief."), *chat("Hi")], scripted()
    ask(router_for(scripted(error(400, "System role not supported")), lenient), messages)
    assert lenient.requests[0]["messages"] == messages
