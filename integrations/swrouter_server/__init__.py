"""The pool as one OpenAI-compatible model."""

from swrouter_sdk.errors import require_extra

require_extra("serve", "fastapi", "prometheus_client", "uvicorn")

from swrouter_server.app import create_app  # noqa: E402
from swrouter_server.settings import ServerSettings  # noqa: E402

__all__ = ["ServerSettings", "create_app"]
