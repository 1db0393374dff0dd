import pytest
from hypothesis import given
from hypothesis import strategies as st

from swrouter_sdk import limits
from swrouter_sdk.cache import ContentCache
from swrouter_sdk.conversation import parse
from swrouter_sdk.errors import InvalidRequestError
from swrouter_sdk.reasoning import ReasoningSplitter, without_reasoning
from swrouter_sdk.tokens import estimate, load_counter
from tests.support.chats import assistant, chat, system, tool, user
from tests.support.scripted import tool_call
from tests.support.servers import SMALL


def test_a_turn_runs_from_one_user_message_to_the_next():
    conversation = parse(
        [
            system("Be brief."),
            assistant("Welcome!"),
            user("Weather?"),
            assistant(None, tool_calls=[tool_call("weather", {"city": "Oslo"})]),
            tool("call_1", "rain"),
            system("The user is on a phone."),
            assistant("<think>It says rain.</think> Wet."),
            user([{"type": "text", "text": "And tomorrow?"}]),
        ]
    )
    assert conversation.questions == ["Weather?", "And tomorrow?"]
    assert conversation.replies == ['\nweather {"city": "Oslo"}\nrain\nWet.', ""]
    assert [conversation.positions(0), conversation.positions(1), conversation.system] == [[1, 2, 3, 4, 6], [7], [0, 5]]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "no user message"),
        ([system("Be brief.")], "no user message"),
        ("Hello", "list of messages"),
        (None, "list of messages"),
        (user("Hello"), "list of messages"),
        (["Hello"], r"messages\[0\] is not"),
        ([user("Hi"), {"content": "Hello"}], r"messages\[1\] is not"),
        ([user(7)], r"messages\[0\] is not"),
        ([user([{"text": "no type"}])], r"messages\[0\] is not"),
        ([user([{"type": "text", "text": 7}])], r"messages\[0\] is not"),
        ([{"role": "human", "content": "Hi"}], "role 'human'"),
        ([user("Hi"), tool("call_9", "42")], r"messages\[1\] is a tool result"),
    ],
)
def test_bad_messages_name_the_cause(messages, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        parse(messages)


def test_requests_past_a_limit_are_refused():
    nested = []
    for _ in range(5000):
        nested = [nested]
    with pytest.raises(InvalidRequestError, match="50,000 messages"):
        parse([user("Hi")] * (limits.MAX_MESSAGES + 1))
    with pytest.raises(InvalidRequestError, match="64,000,000 characters"):
        parse([user("x" * 1_000_000)] * 65)
    with pytest.raises(InvalidRequestError, match="64 levels of nesting"):
        parse([{**user("Hi"), "extra": nested}])
    assert parse(chat("a", "b") * (limits.MAX_MESSAGES // 2)).current == limits.MAX_MESSAGES // 2 - 1


json_values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "assistant", "tool", "text", "function", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "content", "type", "text", "tool_calls", "function", "id"]), inner)
    ),
    max_leaves=8,
)


@given(
    st.lists(
        st.fixed_dictionaries(
            {"role": st.sampled_from(["user", "assistant"])},
            optional={"content": json_values, "tool_calls": json_values},
        )
        | json_values,
        max_size=3,
    )
)
def test_any_json_is_selected_from_or_refused_clearly(messages):
    from swrouter_sdk import SimilarityWindow

    try:
        selection = SimilarityWindow(policy="full", max_tokens=100_000).select([*messages, user("Hi")])
    except InvalidRequestError as error:
        assert "messages[" in str(error)  # noqa: PT017
    else:
        assert selection.messages == [*messages, user("Hi")]


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "th", "ink>", " ", "\n", "a"]), max_size=8), st.data()
)
def test_reasoning_splits_the_same_wherever_the_stream_is_cut(parts, data):
    text = "".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=6)))
    splitter = ReasoningSplitter()
    pieces = [splitter.feed(text[start:stop]) for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    pieces.append(splitter.feed("", last=True))
    reasoning, answer = ("".join(column) for column in zip(*pieces, strict=True))
    assert (reasoning, answer) == ReasoningSplitter().feed(text, last=True)
    assert answer == without_reasoning(text)


def test_a_think_tag_inside_an_answer_is_text():
    assert without_reasoning("Use <think> and </think> tags.") == "Use <think> and </think> tags."


@pytest.mark.parametrize(
    "text",
    [
        "The committee met on Tuesday and agreed to postpone the vote until more members could attend.",
        "def total(rows):\n    return sum(row['price'] * 1.19 for row in rows if row.get('paid'))\n",
        '{"id": 88211937, "ok": true, "tags": ["a", "b"], "at": "2026-03-01T10:00:00Z"}',
        "今天的会议推迟到下周三下午，请大家提前准备好材料。",
        "Совещание перенесли на среду, подготовьте материалы заранее.",
        "aGVsbG8gd29ybGQgdGhpcyBpcyBiYXNlNjQgZW5jb2RlZCBkYXRh",
    ],
)
def test_the_estimate_errs_high_against_a_real_tokenizer(text):
    exact = load_counter(SMALL)(text)
    assert exact <= estimate(text) <= 2.5 * exact


def test_the_cache_is_bounded_and_keeps_what_is_in_use():
    computed = []
    cache = ContentCache(lambda text: computed.append(text) or len(text), capacity=10)
    for index in range(100):
        assert cache.map(["hot", f"cold {index:02}"]) == [3, 7]
    assert computed.count("hot") == 1
    cache("cold 00")
    assert computed.count("cold 00") == 2


def test_the_cache_tells_apart_strings_with_the_same_bytes():
    cache = ContentCache(str.upper)
    assert [cache("ab"), cache("\u6261")] == ["AB", "\u6261"]
