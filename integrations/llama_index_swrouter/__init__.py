"""SWRouter for LlamaIndex."""

from swrouter_sdk.errors import require_extra

require_extra("llama-index", "llama_index", "llama_index.core")

from llama_index_swrouter.llm import SWRouterLLM  # noqa: E402
from llama_index_swrouter.memory import SimilarityWindowMemory  # noqa: E402

__all__ = ["SWRouterLLM", "SimilarityWindowMemory"]
