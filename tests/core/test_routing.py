import asyncio
import copy

import pytest

from swrouter_sdk import SimilarityWindow, SWRouter
from swrouter_sdk.encoders import load_encoder
from swrouter_sdk.errors import ConfigError, ContextOverflowError, InvalidRequestError, NoCapableModelError
from swrouter_sdk.testing import fake_endpoint
from tests.support.chats import assistant, chat, system, tool, trivia, user
from tests.support.scripted import tool_call

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
IMAGE = user([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}])
QUEUE = chat("Write a thread-safe queue in Go.", "type Queue struct { mu sync.Mutex; items []int }")


def specialists(**code):
    cooking = fake_endpoint("cooking", description="Recipes, baking and food.", examples=["How do I roast a chicken?"])
    examples = [
        "Write a Python function to parse a file.",
        "Fix the deadlock in my Rust server.",
        "Build a stack in C.",
    ]
    return SWRouter(
        [cooking, fake_endpoint("code", description="Programming and software.", examples=examples, **code)]
    )


def test_descriptions_decide_and_no_endpoint_is_called():
    router = specialists()
    decision = router.route([user("Implement binary search in Java.")])
    assert (decision.model, decision.reason) == ("code", "best description match")
    assert decision.scores["code"] > decision.scores["cooking"]
    assert asyncio.run(router.aroute([user("How long do I bake banana bread?")])).model == "cooking"
    assert [endpoint.backend.requests for endpoint in router.endpoints] == [[], []]


def test_the_kept_turn_drives_the_routing_of_a_follow_up():
    assert specialists().route([*QUEUE, user("now commit it")]).model == "code"
    assert (
        specialists().route([*chat("Give me a pancake recipe.", "Mix eggs and flour."), user("now commit it")]).model
        == "cooking"
    )


def test_the_system_prompt_counts_but_never_outweighs_the_question():
    documents = system("Answer from these recipes. Roast the chicken, bake the bread, simmer the soup. " * 200)
    assert specialists().route([documents, user("Implement binary search in Java.")]).model == "code"
    assert specialists().route([system("You help programmers write Python software."), user("Hello")]).model == "code"


def test_pool_order_decides_when_descriptions_do_not():
    plain = SWRouter([fake_endpoint("b"), fake_endpoint("a")]).route([user("Hi")])
    assert (plain.model, plain.reason) == ("b", "pool order: no descriptions to compare")
    alike = SWRouter([fake_endpoint(name, description="Chat.") for name in "ba"]).route([user("Hi")])
    assert (alike.model, alike.reason) == ("b", "pool order: no model stands out")


def test_an_undescribed_model_takes_what_resembles_no_specialist():
    router = SWRouter([specialists().endpoints[1], fake_endpoint("general")])
    assert router.route([user("Who painted the Mona Lisa?")]).model == "general"
    assert router.route([user("Write a Python script that renames files.")]).model == "code"


def test_without_a_checkpoint_cost_only_breaks_near_ties():
    pool = [
        fake_endpoint("dear", description="Programming.", input_price=10),
        fake_endpoint("cheap", description="Programming.", input_price=2),
        fake_endpoint("cheapest", description="Recipes.", input_price=0),
    ]
    question = [user("How do I learn programming in C?")]
    assert SWRouter(pool).route(question).model == "dear"
    assert SWRouter(pool, cost_weight=100).route(question).ranking == ("cheap", "dear", "cheapest")
    assert SWRouter(pool).route(question, cost_weight=0.1).model == "cheap"
    with pytest.raises(ConfigError, match="input_price and output_price on endpoint 'cooking'"):
        specialists().route(question, cost_weight=0.1)


@pytest.mark.parametrize(
    ("settings", "message", "options", "cause"),
    [
        ({"capabilities": {"tools": False}}, user("Hi"), {"tools": TOOLS}, "cannot take tools"),
        ({"capabilities": {"schemas": False}}, user("Hi"), {"response_format": {"type": "json_object"}}, "schemas"),
        ({"capabilities": {"images": False}}, IMAGE, {}, "cannot take images"),
        ({"context_window": 100}, user("word " * 200), {}, "context of 100"),
        ({"context_window": 100}, user("Hi"), {"max_completion_tokens": 100}, "context of 100"),
        ({}, user("Hi"), {"allow": ["b"]}, "not in allow"),
    ],
)
def test_models_that_cannot_take_the_request_are_ruled_out(settings, message, options, cause):
    decision = SWRouter([fake_endpoint("a", **settings), fake_endpoint("b")]).route([message], **options)
    assert decision.ranking == ("b",)
    assert cause in decision.ruled_out["a"]


def test_no_capable_model_is_an_error_with_each_cause():
    router = SWRouter([fake_endpoint("a", capabilities={"tools": False}, context_window=100)])
    with pytest.raises(NoCapableModelError, match="a: cannot take tools"):
        router.route([user("Hi")], tools=TOOLS)
    with pytest.raises(ContextOverflowError, match="context of 100"):
        router.route([user("word " * 200)])


def test_history_is_cut_to_the_chosen_models_context():
    router = SWRouter([fake_endpoint(context_window=200)], window=SimilarityWindow(policy="full"))
    selection = router.route([*trivia(5), user("Hi")], max_tokens=50).selection
    assert (selection.kept, selection.evicted) == ([3, 4], (0, 1, 2))


def test_a_tool_loop_stays_on_its_model():
    question = [user("Implement binary search in Java.")]
    loop = [
        *question,
        assistant(None, tool_calls=[tool_call("read", {})]),
        tool("call_1", "Roast chicken recipe " * 30),
    ]
    assert specialists().route(loop).scores == specialists().route(question).scores
    assert specialists().route(loop, previous_model="cooking").model == "cooking"
    assert specialists().route(loop, previous_model="cooking", allow=["code"]).model == "code"


def test_a_follow_up_stays_unless_another_model_is_clearly_better():
    alike = SWRouter([fake_endpoint("a"), fake_endpoint("b")])
    decision = alike.route([*QUEUE, user("Make it shorter.")], previous_model="b")
    assert (decision.model, decision.reason) == ("b", "a follow-up stays on its model")
    assert (
        alike.route([*QUEUE, user("What is a good recipe for a vegetable lasagne?")], previous_model="b").model == "a"
    )
    assert alike.route([*QUEUE, user("Make it shorter.")], previous_model="retired").model == "a"
    assert specialists().route([*QUEUE, user("Port that code to Python.")], previous_model="cooking").model == "code"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"allow": ["cod"]}, "Did you mean 'code'"),
        ({"allow": "code"}, "must be a list"),
        ({"allow": []}, "must be a list"),
        ({"model": "code"}, r"allow=\[name\]"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": None}}}, "json_schema must be"),
        ({"tool_choice": {"function": "weather"}}, "function must be"),
        ({"n": 2}, "n must be 1"),
        ({"max_tokens": "10"}, "max_tokens must be"),
        ({"tools": {"name": "weather"}}, "tools must be a list"),
        ({"extra_body": {"messages": []}}, "messages"),
    ],
)
def test_bad_options_name_the_fix(options, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        specialists().route([user("Hi")], **options)


@pytest.mark.parametrize("policy", ["learned", "full"])
def test_a_turn_is_answered_when_the_encoder_breaks(ask, policy):
    encoder = copy.copy(load_encoder())
    window = SimilarityWindow(policy=policy, encoder=encoder, max_tokens=150)
    router = SWRouter(specialists().endpoints, window=window)
    encoder.encode = lambda text: 1 / 0
    reply = ask(router, [*trivia(4), user("Implement binary search in Java.")])
    assert (reply.text, reply.model, reply.decision.selection.kept) == ("OK", "cooking", [2, 3])
    assert "the encoder failed (ZeroDivisionError)" in reply.decision.reason
