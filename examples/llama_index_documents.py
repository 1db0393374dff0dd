"""A LlamaIndex chat engine over documents. Run: python examples/llama_index_documents.py [POOL.yaml]"""

import sys

from llama_index.core import Document, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding

from llama_index_swrouter import SimilarityWindowMemory, SWRouterLLM

NOTES = [
    "The workshop opens at 9:00 and closes at 18:00. On Sundays it is closed.",
    "The laser cutter costs 12 euros an hour. Students pay 6 euros an hour.",
    "The 3D printers take PLA and PETG filament. Prints may run overnight.",
]
QUESTIONS = ["What does the laser cutter cost?", "And for students?", "When does the workshop open?"]

llm = SWRouterLLM.from_config(sys.argv[1] if sys.argv[1:] else None)


class WindowEmbedding(BaseEmbedding):
    """The router's own encoder, which suits short notes. Any LlamaIndex embedding model can take its place."""

    def _get_text_embedding(self, text: str) -> list[float]:
        return llm.router.window.embed(text).tolist()

    _get_query_embedding = _get_text_embedding

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)


index = VectorStoreIndex.from_documents([Document(text=note) for note in NOTES], embed_model=WindowEmbedding())
memory = SimilarityWindowMemory.from_defaults(llm=llm, window=llm.router.window)
engine = index.as_chat_engine(chat_mode="context", llm=llm, memory=memory)
for question in QUESTIONS:
    print(f"> {question}\n{engine.chat(question)}\n")
