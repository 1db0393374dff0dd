"""Who may call: the Host, Origin and key checks."""

import hmac
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from swrouter_sdk.loopback import is_loopback
from swrouter_server.errors import ApiError
from swrouter_server.metrics import Metrics
from swrouter_server.responses import error_response
from swrouter_server.settings import ServerSettings, host_name


class Guard:
    def __init__(self, app: ASGIApp, settings: ServerSettings, metrics: Metrics, open_paths: Collection[str]) -> None:
        self._app = app
        self._settings = settings
        self._metrics = metrics
        self._open_paths = open_paths
        self._keys = [key.get_secret_value().encode() for key in settings.api_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"].removeprefix(scope["root_path"]) not in self._open_paths
        if guarded and (refusal := self._refusal(scope)):
            self._metrics.count_error(refusal.code)
            await error_response(refusal)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> ApiError | None:
        headers = Headers(scope=scope)
        # `swrouter serve` would not have started, but another ASGI server may bind anything. A Unix socket has no port.
        address, port = scope.get("server") or ("", None)
        if not self._keys and port is not None and not is_loopback(address):
            return ApiError(403, "host_not_allowed", "With no API key, the server answers only on loopback.")
        # With no key, this stops a web page that points its own name at loopback. With one, the key does, and
        # a load balancer may call the server by any name.
        if self._settings.allowed_hosts or not self._keys:
            host = host_name(headers.get("host", ""))
            if host not in self._settings.allowed_hosts and not is_loopback(host):
                return ApiError(403, "host_not_allowed", "This Host is not allowed. Add it with --allow-host.")
        if "origin" in headers and headers["origin"].lower() not in self._settings.allowed_origins:
            return ApiError(403, "origin_not_allowed", "This Origin is not allowed. Add it with --allow-origin.")
        if self._keys:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            matches = [hmac.compare_digest(key.strip().encode(), known) for known in self._keys]
            if scheme.lower() != "bearer" or not any(matches):
                message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
                return ApiError(401, "invalid_api_key", message, {"WWW-Authenticate": "Bearer"})
        return None
