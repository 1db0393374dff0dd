"""Runs in the peers' own environment. Each line in names a peer and some cases; each line out is their times."""

import asyncio
import json
import sys
import time
from functools import cache

import torch
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from llama_index.core.llms import ChatMessage
from llama_index.embeddings.fastembed import FastEmbedEmbedding
from llama_index.embeddings.huggingface import HuggingFaceEmbedding
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import FastEmbedEncoder, HuggingFaceEncoder, LocalEncoder
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.vector_memory import vector_memory

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
INT8 = "Xenova/all-MiniLM-L6-v2"
BASE = "FacebookAI/xlm-roberta-base"
ROUTES = {"code": "Programming and debugging.", "maths": "Mathematics.", "general": "Everyday questions."}
LOOP = asyncio.new_event_loop()


def timed(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - started)


def bare_encode():
    model = SentenceTransformer(MINILM)
    return lambda case: [timed(model.encode, case["question"])]


def semantic_router(encoder):
    routes = [Route(name=name, utterances=[text]) for name, text in ROUTES.items()]
    router = IndexedRouter(encoder=encoder, routes=routes)

    def run(case):
        routing = timed(router, case["question"])
        return [routing, routing + timed(encoder, [case["history"][-1]["assistant"]])]

    return run


def llama_memory(embedding):
    def run(case):
        # The queue holds one turn at most, so storing a turn embeds the one before it.
        memory = vector_memory(embedding, queue_tokens=1)
        *earlier, last = [
            [ChatMessage(t["user"]), ChatMessage(t["assistant"], role="assistant")] for t in case["history"]
        ]
        for turn in earlier[-3:] or [last]:
            LOOP.run_until_complete(memory.aput_messages(turn))
        storing = timed(LOOP.run_until_complete, memory.aput_messages(last))
        recalling = timed(LOOP.run_until_complete, memory.aget(input=case["question"]))
        return [recalling, storing + recalling]

    return run


@cache
def base_model():
    tokenizer = AutoTokenizer.from_pretrained(BASE, truncation_side="left")
    model = AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=3)
    return torch.inference_mode()(lambda text: model(**tokenizer(text, truncation=True, return_tensors="pt")))


def two_passes(case):
    """The question for the window, then the prompt for the router. The window is taken to be one earlier turn."""
    prompt = "\n".join([*case["history"][-1].values(), case["question"]])
    return [timed(base_model(), case["question"]) + timed(base_model(), prompt)]


PEERS = {
    "sentence-transformers, one encode": lambda _: bare_encode(),
    "semantic-router, LocalEncoder": lambda _: semantic_router(LocalEncoder(name=MINILM)),
    "semantic-router, HuggingFaceEncoder": lambda _: semantic_router(HuggingFaceEncoder(name=MINILM)),
    "semantic-router, FastEmbed given our int8 file": lambda n: semantic_router(FastEmbedEncoder(name=INT8, threads=n)),
    "LlamaIndex Memory, HuggingFaceEmbedding": lambda _: llama_memory(HuggingFaceEmbedding(MINILM)),
    "LlamaIndex Memory, FastEmbed given our int8 file": lambda n: llama_memory(FastEmbedEmbedding(INT8, threads=n)),
    "Base-size classifier": lambda _: lambda case: [timed(base_model(), case["question"])],
    "The paper's two base-size passes": lambda _: two_passes,
}


@cache
def peer(name, threads):
    return PEERS[name](threads)


def main():
    out, sys.stdout = sys.stdout, sys.stderr
    source = ModelSource(hf=INT8)
    TextEmbedding.add_custom_model(INT8, PoolingType.MEAN, True, source, 384, "onnx/model_quantized.onnx")
    print(json.dumps(list(PEERS)), file=out, flush=True)
    for name, threads, cases in map(json.loads, sys.stdin):
        torch.set_num_threads(threads)
        print(json.dumps(list(map(peer(name, threads), cases))), file=out, flush=True)


if __name__ == "__main__":
    main()
