"""A turn through each interface, on chats of every shape. The models answer at once."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import urllib3
from langchain_core.messages import HumanMessage, convert_to_messages
from llama_index.core.llms import ChatMessage
from llama_index.core.storage.chat_store import SimpleChatStore

import langchain_swrouter
import llama_index_swrouter
from benchmarks.speed.inputs import Chats, asking, heading, milliseconds, new_router, row
from benchmarks.traffic import AUTHORIZATION, SUBJECTS, swrouter
from benchmarks.upstream import instant_upstream

CALLERS = 64
ROUNDS = 10
SHAPES = [
    *itertools.product(["10 words"], (2, 20, 200, 2000)),
    *itertools.product(["20,000 tokens"], (2, 20, 200)),  # 2,000 of these are past the limit on a request's size.
]


def interfaces(router, server):
    """Each takes a history, and gives a function from a question to the call to time."""
    http = urllib3.PoolManager(maxsize=CALLERS, headers={**AUTHORIZATION, "content-type": "application/json"})

    def core(call):
        return lambda history: lambda question: partial(call, asking(history, question))

    def framework(call, convert, wrap):
        return lambda history: partial(lambda held, question: partial(call, [*held, wrap(question)]), convert(history))

    def llama_messages(history):
        return [ChatMessage(**message) for message in history]

    def llama_memory(history):
        store = SimpleChatStore(store={"chat_history": llama_messages(history)})
        memory = llama_index_swrouter.SimilarityWindowMemory(window=router.window, chat_store=store)
        return lambda question: partial(memory.get, question)

    def post(path, body):
        response = http.request("POST", f"{server.url}/{path}", body=body)
        assert response.status == 200, response.data

    def served(path):
        def body(history, question):
            request = {"model": "swrouter", "messages": asking(history, question), "max_tokens": 40}
            return json.dumps(request, ensure_ascii=False).encode()

        return lambda history: lambda question: partial(post, path, body(history, question))

    langchain = partial(framework, convert=convert_to_messages, wrap=HumanMessage)
    return {
        "route": core(router.route),
        "chat": core(router.chat),
        "LangChain memory": langchain(langchain_swrouter.SimilarityWindowMemory(window=router.window).invoke),
        "LangChain model": langchain(langchain_swrouter.SWRouterChatModel(router=router).invoke),
        "LlamaIndex memory": llama_memory,
        "LlamaIndex LLM": framework(llama_index_swrouter.SWRouterLLM(router=router).chat, llama_messages, ChatMessage),
        "Server route": served("route"),
        "Server chat": served("chat/completions"),
    }


def warm_and_cold(interface, chats, turns):
    call_for = interface(chats.history(turns))
    cold, *_ = [milliseconds(call_for(question)) for question in chats.questions(ROUNDS)]
    warm = median(milliseconds(call_for(question)) for question in chats.questions(ROUNDS))
    return f"{warm:.1f} / {cold:.0f}"


def turns_a_second(interface, chats, callers):
    call_for = interface(chats.history(20))
    call_for("Hello")()
    calls = [call_for(question) for _ in range(40) for question in chats.questions(ROUNDS)]
    with ThreadPoolExecutor(callers) as threads:
        return f"{1000 * len(calls) / milliseconds(lambda: list(threads.map(lambda call: call(), calls))):.0f}"


def report(cases):
    with instant_upstream() as upstream, swrouter([upstream.url] * len(SUBJECTS)) as server:
        measured = interfaces(new_router(), server)
        for interface in measured.values():
            interface([])("Hello")()
        heading("Warm / cold, ms", "Turns", *measured)
        for language, (size, turns) in itertools.product(("English", "Chinese"), SHAPES):
            chats = Chats(cases, language, size)
            row(f"{language}, {size}", f"{turns:,}", *(warm_and_cold(each, chats, turns) for each in measured.values()))
        print()
        heading("Turns a second, at 20 turns", *measured)
        chats = Chats(cases, size="10 words")
        for callers in (1, CALLERS):
            row(f"{callers} at once", *(turns_a_second(each, chats, callers) for each in measured.values()))
