"""`swrouter serve`: the app under uvicorn, in one process or several."""

import contextlib
import os
import tempfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from swrouter_sdk import SWRouter
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.loopback import is_loopback
from swrouter_server.app import create_app
from swrouter_server.metrics import SHARED_FOLDER
from swrouter_server.settings import ServerSettings

KEY_VARIABLE = "SWROUTER_API_KEY"

# Longer than load balancers keep idle connections, so that none reuses one just as it closes.
_KEEP_ALIVE_SECONDS = 75


def serve(
    router: Mapping[str, Any], settings: Mapping[str, Any], *, host: str, port: int, workers: int, shutdown_timeout: int
) -> None:
    """`router` holds the arguments of `SWRouter.from_config`, and `settings` the fields of `ServerSettings`."""
    if not is_loopback(host) and not _keys():
        raise ConfigError(f"Serving on {host!r} lets other machines use your models. Run: export {KEY_VARIABLE}=...")
    build = partial(_build, router, settings)
    # Built here for several workers too: uvicorn would restart for ever a worker whose pool file is faulty.
    app = build()
    config = uvicorn.Config(
        app if workers == 1 else build,
        factory=workers > 1,
        host=host,
        port=port,
        workers=workers,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=shutdown_timeout,
    )
    if workers == 1:
        with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises it again once the answers have finished.
            uvicorn.Server(config).run()
        return
    with tempfile.TemporaryDirectory(prefix="swrouter-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        _Workers(config, sockets=[config.bind_socket()]).run()


class _Workers(Multiprocess):
    def join_all(self) -> None:
        # Left open here, the socket would take connections that no worker accepts, for as long as they drain.
        for listener in self.sockets:
            listener.close()
        super().join_all()


def _build(router: Mapping[str, Any], settings: Mapping[str, Any]) -> FastAPI:
    checked = ServerSettings(**{**settings, "api_keys": _keys()})
    return create_app(SWRouter.from_config(**router), checked)


def _keys() -> list[str]:
    value = os.environ.get(KEY_VARIABLE)
    keys = (value or "").replace(",", " ").split()
    if value is not None and not keys:
        raise ConfigError(f"{KEY_VARIABLE} is set but empty. Give it a key, or unset it to serve loopback without one.")
    return keys
