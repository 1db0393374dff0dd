"""SWRouter picks the earlier turns that matter and the best model in your pool, on every turn of a chat."""

from swrouter_sdk.backends.base import Usage
from swrouter_sdk.decision import Decision
from swrouter_sdk.endpoint import Endpoint
from swrouter_sdk.errors import SWRouterError
from swrouter_sdk.reply import Chunk, Reply
from swrouter_sdk.router import SWRouter
from swrouter_sdk.selection import Selection
from swrouter_sdk.window import SimilarityWindow

__all__ = [
    "Chunk",
    "Decision",
    "Endpoint",
    "Reply",
    "SWRouter",
    "SWRouterError",
    "Selection",
    "SimilarityWindow",
    "Usage",
]
