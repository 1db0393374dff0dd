"""What each adapter adds to a turn, beyond the core's cost and the framework's own.

Each round times three calls on the same history and a new question: the core, the adapter, and the framework
around a stand-in that does no work. The endpoint answers at once, so the adapters' share is at its largest.
"""

import asyncio
import itertools
import time
from statistics import median

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableLambda
from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.storage.chat_store import SimpleChatStore

import langchain_swrouter
import llama_index_swrouter
from benchmarks.speed.inputs import ANSWER, WORDS, Chats, asking, heading, milliseconds, new_router, row, unseen

ROUNDS = 200


class IdleChatModel(BaseChatModel):
    _llm_type = "idle"

    def _generate(self, messages, stop=None, run_manager=None):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(ANSWER))])

    async def _agenerate(self, messages, stop=None, run_manager=None):
        return self._generate(messages)

    def _stream(self, messages, stop=None, run_manager=None):
        return (ChatGenerationChunk(message=AIMessageChunk(word)) for word in WORDS)


class IdleMiddleware(AgentMiddleware):
    def wrap_model_call(self, request, handler):
        return handler(request)


class IdleLLM(MockLLM):
    @llm_chat_callback()
    def chat(self, messages):
        return ChatResponse(message=ChatMessage(ANSWER, role="assistant"))

    @llm_chat_callback()
    async def achat(self, messages):
        return ChatResponse(message=ChatMessage(ANSWER, role="assistant"))

    @llm_chat_callback()
    def stream_chat(self, messages):
        for word, text in zip(WORDS, itertools.accumulate(WORDS), strict=True):
            yield ChatResponse(message=ChatMessage(text, role="assistant"), delta=word)


def comparisons(router, history, run):
    """For each interface, the core, the idle framework and the adapter, each as a function of the question."""

    def calling(messages, wrap):
        return lambda call, finish=id: lambda question: finish(call([*messages, wrap(question)]))

    stored = [ChatMessage(message["content"], role=message["role"]) for message in history]
    core = calling(history, lambda question: {"role": "user", "content": question})
    lang, llama = calling(convert_to_messages(history), HumanMessage), calling(stored, ChatMessage)
    window, idle_model, idle_llm = router.window, IdleChatModel(), IdleLLM()
    model, llm = langchain_swrouter.SWRouterChatModel(router=router), llama_index_swrouter.SWRouterLLM(router=router)
    store = SimpleChatStore(store={"chat_history": stored})
    memory = llama_index_swrouter.SimilarityWindowMemory(window=window, chat_store=store)
    select = core(lambda messages: window.select(messages).messages)

    def agent(middleware):
        graph = create_agent(idle_model, middleware=[middleware])
        return lang(lambda messages: graph.invoke({"messages": messages}))

    return {
        "LangChain invoke": (core(router.chat), lang(idle_model.invoke), lang(model.invoke)),
        "LangChain ainvoke": (core(router.achat, run), lang(idle_model.ainvoke, run), lang(model.ainvoke, run)),
        "LangChain stream": (core(router.stream, list), lang(idle_model.stream, list), lang(model.stream, list)),
        "LangChain memory": (
            select,
            lang(RunnableLambda(convert_to_messages).invoke),
            lang(langchain_swrouter.SimilarityWindowMemory(window=window).invoke),
        ),
        "LangChain middleware": (
            select,
            agent(IdleMiddleware()),
            agent(langchain_swrouter.SimilarityWindowMiddleware(window=window)),
        ),
        "LlamaIndex chat": (core(router.chat), llama(idle_llm.chat), llama(llm.chat)),
        "LlamaIndex achat": (core(router.achat, run), llama(idle_llm.achat, run), llama(llm.achat, run)),
        "LlamaIndex stream": (
            core(router.stream, list),
            llama(idle_llm.stream_chat, list),
            llama(llm.stream_chat, list),
        ),
        "LlamaIndex memory": (select, lambda _: store.get_messages("chat_history"), memory.get),
    }


def settled(call, question):
    time.sleep(0.002)  # The last turn is embedded in the background, which is not this call's cost.
    return milliseconds(call, unseen(question))


def report(cases):
    router, history = new_router(), Chats(cases).history(20)
    questions = [case["question"] for case in cases if case["set"] == "real"][:ROUNDS]
    router.chat(asking(history, "Hello"))
    heading("At 20 turns, ms", "Core", "Framework", "With the adapter", "Added", "Added, of the core's")
    with asyncio.Runner() as runner:
        for name, calls in comparisons(router, history, runner.run).items():
            times = [[settled(call, question) for call in calls] for question in questions]
            core, idle, adapter = map(median, zip(*times, strict=True))
            added = median(adapter - idle - core for core, idle, adapter in times)
            row(name, *(f"{ms:.2f}" for ms in (core, idle, adapter, added)), f"{added / core:.0%}")
