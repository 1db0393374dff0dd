import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from langchain_swrouter import SimilarityWindowMemory, SimilarityWindowMiddleware
from swrouter_sdk import SimilarityWindow
from swrouter_sdk.errors import ConfigError
from tests.frameworks.test_langchain_model import THREAD, get_weather, weather_model
from tests.support.chats import system, trivia, user

HISTORY = [system("Be brief."), *trivia(20), user("Why do leaves fall in autumn?")]


async def test_it_returns_the_callers_objects_as_the_core_selects_them():
    messages, memory = convert_to_messages(HISTORY), SimilarityWindowMemory()
    expected = [id(messages[position]) for position in SimilarityWindow().select(HISTORY).positions]
    assert len(expected) < len(messages)
    for kept in (memory.invoke(messages), await memory.ainvoke(messages), *memory.batch([messages])):
        assert list(map(id, kept)) == expected
    assert messages == convert_to_messages(HISTORY)


def test_it_goes_between_a_prompt_and_any_model():
    prompt = ChatPromptTemplate([("system", "Be brief."), MessagesPlaceholder("history"), ("human", "{question}")])
    trimmed = prompt | SimilarityWindowMemory(policy="current")
    inputs = {"history": trivia(), "question": "Hi"}
    assert trimmed.invoke(inputs) == [SystemMessage("Be brief."), HumanMessage("Hi")]
    assert "".join(c.text for c in (trimmed | GenericFakeChatModel(messages=iter(["a b"]))).stream(inputs)) == "a b"


@pytest.mark.parametrize("messages", [[], [SystemMessage("Be brief.")], [AIMessage("Welcome!")]])
def test_a_history_with_no_question_yet_passes_through(messages):
    assert SimilarityWindowMemory().invoke(messages) == messages


def test_any_providers_blocks_stay_with_their_turn():
    uses = [{"type": "tool_use", "id": call_id, "name": "f", "input": {}} for call_id in "ab"]
    results = [{"type": "tool_result", "tool_use_id": call_id, "content": "x"} for call_id in "ab"]
    first = [HumanMessage("Go"), AIMessage(uses), HumanMessage([*results, {"type": "text", "text": "Go on"}])]
    question = HumanMessage([{"type": "video", "url": "https://example.com/a.mp4"}, "What is this?"])
    assert SimilarityWindowMemory(policy="current").invoke([*first, question]) == [question]
    assert SimilarityWindowMemory(policy="current").invoke(first) == first


def test_a_window_and_its_options_together_are_refused():
    with pytest.raises(ConfigError, match="max_tokens"):
        SimilarityWindowMemory(window=SimilarityWindow(), max_tokens=10)


def openai_agent(server, **window):
    llm = ChatOpenAI(model="m", base_url=server.url, api_key="unused")
    middleware = [SimilarityWindowMiddleware(**window)]
    return create_agent(
        llm, [get_weather], system_prompt="Be brief.", middleware=middleware, checkpointer=InMemorySaver()
    )


async def test_the_middleware_trims_every_step_and_the_checkpointer_keeps_all(scripted):
    server = scripted(weather_model)
    agent = openai_agent(server, policy="current")
    agent.invoke({"messages": ["First"]}, THREAD)
    await agent.ainvoke({"messages": ["Second"]}, THREAD)
    agent.invoke({"messages": ["Third"]}, THREAD)
    roles = [[message["role"] for message in request["messages"]] for request in server.requests]
    assert roles == [["system", "user"], ["system", "user", "assistant", "tool"]] * 3
    assert len(agent.get_state(THREAD).values["messages"]) == 12


def test_the_middlewares_budget_counts_tool_schemas(scripted):
    with pytest.raises(ContextOverflowError, match="budget is 60"):
        openai_agent(scripted(), max_tokens=60).invoke({"messages": ["Hi"]}, THREAD)
