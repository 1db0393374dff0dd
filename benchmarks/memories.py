"""LangChain's and LlamaIndex's own memories, as functions from a case to the turns that they send."""

from langchain_core.messages import convert_to_messages, trim_messages
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import ChatMessage
from pydantic import Field

from benchmarks.cases import messages_of
from benchmarks.vector_memory import vector_memory


def trimmed(case, max_tokens):
    messages = convert_to_messages(messages_of(case))
    sent = trim_messages(messages, max_tokens=max_tokens, token_counter="approximate", start_on="human")
    return range(len(case["history"]) - len(sent) // 2, len(case["history"]))


class Embedding(BaseEmbedding):
    encode: object = Field(exclude=True)

    def _get_text_embedding(self, text):
        return self.encode(text).tolist()

    _get_query_embedding = _get_text_embedding

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


async def recalled(case, encode, queue_tokens):
    memory = vector_memory(Embedding(encode=encode), queue_tokens)
    await memory.aput_messages([ChatMessage(**message) for message in messages_of(case)[:-1]])
    sent = await memory.aget(input=case["question"])
    queued = sum(message.role == "user" for message in sent)
    recall = "".join(message.content for message in sent if message.role == "system")
    return [
        index
        for index, turn in enumerate(case["history"])
        if index >= len(case["history"]) - queued or f"<message role='user'>{turn['user']}</message>" in recall
    ]
