"""LlamaIndex's own `Memory` with a vector block."""

from llama_index.core.memory import Memory, VectorMemoryBlock
from llama_index.core.vector_stores import SimpleVectorStore
from pydantic import Field


class TextStore(SimpleVectorStore):
    """LlamaIndex's in-memory store with the texts kept, as the vector block requires."""

    stores_text: bool = True
    nodes: dict = Field(default_factory=dict)

    def add(self, nodes, **options):
        self.nodes |= {node.node_id: node for node in nodes}
        return super().add(nodes, **options)

    def query(self, query, **options):
        result = super().query(query, **options)
        result.nodes = [self.nodes[node_id] for node_id in result.ids]
        return result


def vector_memory(embed_model, queue_tokens, top_k=2):
    """Recent messages up to `queue_tokens`, and the older ones most like the question. The recall is never cut."""
    block = VectorMemoryBlock(
        vector_store=TextStore(), embed_model=embed_model, similarity_top_k=top_k, retrieval_context_window=2
    )
    limit = 1_000_000
    return Memory.from_defaults(
        token_limit=limit, chat_history_token_ratio=queue_tokens / limit, token_flush_size=1, memory_blocks=[block]
    )
