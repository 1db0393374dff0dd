import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swrouter_sdk import SimilarityWindow
from swrouter_sdk.errors import ConfigError, ContextOverflowError
from swrouter_sdk.tokens import count_messages, count_overhead, load_counter
from tests.support.chats import TRIVIA, assistant, chat, system, tool, trivia, user
from tests.support.scripted import tool_call
from tests.support.servers import SMALL


class Compass:
    """Encodes a number of degrees, so that tests can choose cosines."""

    name = fingerprint = "compass"

    def encode(self, text):
        return np.array([np.cos(np.radians(float(text))), np.sin(np.radians(float(text)))], np.float32)


def at_angles(*degrees):
    return [message for angle in degrees for message in chat(str(angle), "reply")][:-1]


def test_adjacent_compares_each_user_message_with_the_one_before():
    window = SimilarityWindow(policy="adjacent", encoder=Compass(), threshold=0.91)  # 24.5 degrees
    assert window.select(at_angles(0, 90, 110, 130, 150)).kept == [1, 2, 3]
    assert window.select(at_angles(0, 10, 90, 10)).kept == []


def test_top_k_recalls_the_most_similar_turns():
    window = SimilarityWindow(policy="adjacent", encoder=Compass(), threshold=0.91, top_k=2)
    selection = window.select(at_angles(5, 170, 40, 120, 0))
    assert selection.reasons == {0: "similar to the question (1.00)", 2: "similar to the question (0.77)"}
    assert selection.dropped == [1, 3]


def test_adjacent_with_the_real_encoder_and_its_own_threshold():
    messages = [
        *trivia(1),
        *chat("How do I sort a list in Python?", "Use sorted."),
        user("Sort a Python dict by value"),
    ]
    assert SimilarityWindow(policy="adjacent").select(messages).kept == [1]


def test_baselines():
    messages = [system("Be brief."), *trivia(3), user("Thanks")]
    assert SimilarityWindow(policy="full").select(messages).messages == messages
    assert SimilarityWindow(policy="current").select(messages).messages == [messages[0], messages[-1]]


@pytest.mark.parametrize(
    ("pin", "kept"), [([0, -1, 9], [0, 2]), (lambda message: "Seasons" in message["content"], [1])]
)
def test_pinned_turns_stay(pin, kept):
    selection = SimilarityWindow(policy="current", pin=pin).select([*trivia(3), user("Hi")])
    assert selection.reasons == dict.fromkeys(kept, "pinned")


def test_a_budget_drops_the_least_needed_turns_first():
    selection = SimilarityWindow(policy="full", max_tokens=150).select([*trivia(4), user("Hi")])
    assert (selection.kept, selection.why(0)) == ([2, 3], "over the token budget")


def test_a_turn_too_large_for_the_budget_does_not_take_the_others_with_it():
    messages = [*trivia(1), *chat("word " * 2000, "Noted."), user("Hi")]
    assert SimilarityWindow(policy="full", max_tokens=500).select(messages).kept == [0]


@pytest.mark.parametrize(
    "turn",
    [
        [user(""), assistant(None, tool_calls=[tool_call("save", {"text": "word " * 5000})]), tool("call_1", "")],
        [user([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]), assistant("A cat.")],
    ],
)
def test_tool_arguments_and_images_count(turn):
    assert SimilarityWindow(policy="full", max_tokens=500).select([*turn, user("Hi")]).kept == []


@pytest.mark.parametrize("options", [{"max_tokens": 450}, {"tools": [{"description": "word " * 290}]}])
def test_schemas_and_room_for_the_answer_count(options):
    window, messages = SimilarityWindow(policy="full", max_tokens=500), [*trivia(1), user("Hi")]
    assert (window.select(messages).kept, window.select(messages, **options).kept) == ([0], [])


def test_a_system_prompt_over_the_budget_is_an_error():
    with pytest.raises(ContextOverflowError, match="the budget is 100"):
        SimilarityWindow(max_tokens=100).select([system("word " * 200), user("Hi")])


def test_a_named_tokenizer_fits_more_than_the_estimate():
    messages = [*trivia(5), user("Hi")]
    exact = SimilarityWindow(policy="full", max_tokens=200, tokenizer=SMALL).select(messages)
    assert len(exact.kept) > len(SimilarityWindow(policy="full", max_tokens=200).select(messages).kept)
    assert count_messages(exact.messages, load_counter(SMALL)) <= 200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policy": "lerned"}, "policy: .*'learned'"),
        ({"top_k": 3}, "only to policy 'adjacent'"),
        ({"threshold": 2}, "from 0 to 1"),
        ({"policy": "full", "threshold": 0.5}, "no threshold"),
        ({"max_tokens": 0}, "max_tokens"),
    ],
)
def test_bad_options_name_the_fix(options, cause):
    with pytest.raises(ConfigError, match=cause):
        SimilarityWindow(**options)


def test_chats_through_one_window_stay_apart(window):
    chats = [
        [*chat(f"Chat {n}: {TRIVIA[n % 5][0]}", TRIVIA[n % 5][1]), *trivia(n % 3), user("Why?")] for n in range(24)
    ]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda messages: window.select(messages).messages, chats))
    alone = SimilarityWindow()
    assert together == [alone.select(messages).messages for messages in chats]


texts = st.sampled_from(["", " ", "Why?", "\ud83d", "继续", "word " * 60, *(text for pair in TRIVIA for text in pair)])


@st.composite
def conversations(draw):
    messages = [assistant("Welcome!")] if draw(st.booleans()) else []
    for turn in range(draw(st.integers(1, 7))):
        if draw(st.integers(0, 4)) == 0:
            messages.append({"role": draw(st.sampled_from(["system", "developer"])), "content": draw(texts)})
        messages.append(user(draw(texts | texts.map(lambda text: [{"type": "text", "text": text}]))))
        if ids := [f"call_{turn}_{index}" for index in range(draw(st.integers(0, 2)))]:
            messages.append(assistant(None, tool_calls=[tool_call("find", {"q": draw(texts)}, i) for i in ids]))
            messages += [tool(call_id, draw(texts)) for call_id in ids]
        if draw(st.integers(0, 4)):
            messages.append(assistant(draw(texts)))
    return messages


@pytest.mark.parametrize("policy", ["learned", "adjacent", "full", "current"])
@given(messages=conversations(), budget=st.integers(1, 900))
def test_any_selection_is_a_valid_conversation_within_its_budget(policy, messages, budget):
    before = copy.deepcopy(messages)
    last_user = max(index for index, message in enumerate(messages) if message["role"] == "user")
    start = last_user if sum(message["role"] == "user" for message in messages) > 1 else 0
    required = [i for i, message in enumerate(messages) if i >= start or message["role"] in ("system", "developer")]
    window = SimilarityWindow(policy=policy, max_tokens=budget)
    if count_messages([messages[index] for index in required]) + count_overhead({}) > budget:
        with pytest.raises(ContextOverflowError):
            window.select(messages)
        return
    selection = window.select(messages)
    sent = [next(i for i, message in enumerate(messages) if message is kept) for kept in selection.messages]
    assert sent == sorted(set(sent) | set(required))
    calls = [call["id"] for message in selection.messages for call in message.get("tool_calls", ())]
    assert calls == [message["tool_call_id"] for message in selection.messages if message["role"] == "tool"]
    assert count_messages(selection.messages) + count_overhead({}) <= budget
    assert all(selection.reasons.values())
    assert (selection.degraded, messages) == (None, before)
