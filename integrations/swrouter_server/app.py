"""The HTTP app and its routes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.routing import Route

from swrouter_sdk import SWRouter
from swrouter_sdk.errors import ConfigError, InvalidRequestError
from swrouter_server.errors import ApiError
from swrouter_server.exchange import Handler
from swrouter_server.guard import Guard
from swrouter_server.metrics import Metrics
from swrouter_server.readiness import Readiness
from swrouter_server.requests import unknown_model
from swrouter_server.responses import DECISION_HEADERS, error_response, json_response
from swrouter_server.settings import ServerSettings
from swrouter_server.turns import Turns


def create_app(router: SWRouter, settings: ServerSettings | None = None) -> FastAPI:
    """An ASGI app that serves `router` as one OpenAI-compatible model."""
    settings = settings or ServerSettings()
    if settings.name in router.members:
        raise ConfigError(f"The router and an endpoint are both named {settings.name!r}. Rename one (--name).")
    _warm_up(router)
    metrics = Metrics(router.members)
    readiness = Readiness(router.members.values())
    turns = Turns(router, settings, metrics, readiness)
    started = int(time.time())

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await router.aclose()

    app = FastAPI(title="SWRouter", openapi_url=None, lifespan=lifespan)
    app.router.routes += [
        Route("/v1/chat/completions", Handler(turns.chat), methods=["POST"]),
        Route("/v1/route", Handler(turns.route), methods=["POST"]),
    ]

    def describe(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "swrouter"}

    @app.get("/v1/models")
    async def list_models() -> Response:
        return json_response({"object": "list", "data": [describe(name) for name in (settings.name, *router.members)]})

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Response:
        known = name == settings.name or name in router.members
        return json_response(describe(name)) if known else error_response(unknown_model(name, settings.name))

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.api_route("/ready", methods=["GET", "HEAD"])
    async def ready() -> Response:
        if await readiness.check():
            return json_response({"status": "ready"})
        return error_response(ApiError(503, "not_ready", "No model can be reached. Run `swrouter pool check`."))

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(await asyncio.to_thread(metrics.render), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        message = f"{error.detail}. The client's base URL must end in /v1, and chats are POST /v1/chat/completions."
        return error_response(ApiError(error.status_code, "unknown_url", message, error.headers))

    app.add_middleware(Guard, settings=settings, metrics=metrics, open_paths=("/health", "/ready"))
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=[*DECISION_HEADERS, "retry-after"],
        )
    return app


def _warm_up(router: SWRouter) -> None:
    """Pay for imports and the encoder now, and meet a faulty pool now, rather than in a user's first turn."""
    for member in router.members.values():
        member.connect()
    with contextlib.suppress(InvalidRequestError):
        router.route([{"role": role, "content": "Hello"} for role in ("user", "assistant", "user")])
