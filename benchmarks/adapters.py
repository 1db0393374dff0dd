"""What each adapter adds to a turn, beyond the core's cost and the framework's own.

usage: python -m benchmarks.adapters DATA/context/dev_cases.jsonl

Each round times three calls on the same history and a new question: the core, the adapter, and the framework
around a stand-in that does no work. The endpoint answers at once, so the adapters' share is at its largest.
"""

import asyncio
import itertools
import json
import sys
import time
from pathlib import Path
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
from swrouter_sdk import SWRouter
from swrouter_sdk.testing import fake_endpoint

ROUNDS = {20: 200, 200: 60, 2000: 15}
WORDS = ["word "] * 40
ANSWER = "".join(WORDS)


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

    def asking(messages, wrap):
        return lambda call, finish=id: lambda question: finish(call([*messages, wrap(question)]))

    stored = [ChatMessage(message["content"], role=message["role"]) for message in history]
    core = asking(history, lambda question: {"role": "user", "content": question})
    lang, llama = asking(convert_to_messages(history), HumanMessage), asking(stored, ChatMessage)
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


def milliseconds(call, question):
    started = time.perf_counter()
    call(question)
    elapsed = time.perf_counter() - started
    time.sleep(0.002)  # The finished turn is embedded in the background, which is not the next call's cost.
    return 1000 * elapsed


def main(path):
    cases = [json.loads(line) for line in path.read_bytes().splitlines()]
    turns = {turn["user"]: turn["assistant"] for case in cases for turn in case["history"]}
    questions = [case["question"] for case in cases if case["set"] == "real"]
    pool = {"general": "General knowledge and writing.", "coder": "Programming and mathematics."}
    router = SWRouter([fake_endpoint(name, ANSWER, description=text) for name, text in pool.items()])
    serial = itertools.count(100_000)  # It makes every question new to the cache, at the same length.
    print("| Interface | Turns | Core, ms | Framework, ms | With the adapter, ms | Added, ms | Added, % of core |")
    print("|---|---|---|---|---|---|---|")
    with asyncio.Runner() as runner:
        for size, rounds in ROUNDS.items():
            texts = itertools.chain.from_iterable(itertools.islice(itertools.cycle(turns.items()), size))
            history = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
            for question in questions[:rounds]:
                router.chat([*history, {"role": "user", "content": question}])
            for name, calls in comparisons(router, history, runner.run).items():
                times = [[milliseconds(call, f"{q} {next(serial)}") for call in calls] for q in questions[:rounds]]
                core, idle, adapter = map(median, zip(*times, strict=True))
                added = median(adapter - idle - core for core, idle, adapter in times)
                print(
                    f"| {name} | {size} | {core:.2f} | {idle:.2f} | {adapter:.2f} | {added:.2f} | {added / core:.0%} |"
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
