"""SWRouter for LangChain and LangGraph."""

from swrouter_sdk.errors import require_extra

require_extra("langchain", "langchain_core", "langchain")

from langchain_swrouter.backend import as_endpoint  # noqa: E402
from langchain_swrouter.chat_model import SWRouterChatModel  # noqa: E402
from langchain_swrouter.memory import SimilarityWindowMemory  # noqa: E402
from langchain_swrouter.middleware import SimilarityWindowMiddleware  # noqa: E402

__all__ = ["SWRouterChatModel", "SimilarityWindowMemory", "SimilarityWindowMiddleware", "as_endpoint"]
