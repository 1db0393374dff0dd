"""`swrouter serve`: the app under uvicorn, in one process or several."""

import json
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import uvicorn
from fastapi import FastAPI

from swrouter_cli.loopback import is_loopback
from swrouter_sdk import SWRouter
from swrouter_sdk.errors import ConfigError
from swrouter_server.app import create_app
from swrouter_server.metrics import SHARED_FOLDER
from swrouter_server.settings import ServerSettings

KEY_VARIABLE = "SWROUTER_API_KEY"

_WORKER_VARIABLE = "_SWROUTER_WORKER"
# Longer than load balancers keep idle connections, so that none reuses one just as it closes.
_KEEP_ALIVE_SECONDS = 75


def serve(
    router: Mapping[str, Any], settings: Mapping[str, Any], *, host: str, port: int, workers: int, shutdown_timeout: int
) -> None:
    """`router` holds the arguments of `SWRouter.from_config`, and `settings` the fields of `ServerSettings`."""
    if not is_loopback(host) and not _keys():
        raise ConfigError(f"Serving on {host!r} lets other machines use your models. Run: export {KEY_VARIABLE}=...")
    options: dict[str, Any] = {
        "host": host,
        "port": port,
        "workers": workers,
        "access_log": False,
        "server_header": False,
        "proxy_headers": False,
        "ws": "none",
        "timeout_keep_alive": _KEEP_ALIVE_SECONDS,
        "timeout_graceful_shutdown": shutdown_timeout,
    }
    # Built here for several workers too: uvicorn would restart for ever a worker whose pool file is faulty.
    app = _build(router, settings)
    if workers == 1:
        uvicorn.run(app, **options)
        return
    with tempfile.TemporaryDirectory(prefix="swrouter-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        os.environ[_WORKER_VARIABLE] = json.dumps([router, settings], default=os.fspath)
        uvicorn.run(f"{__name__}:{_worker_app.__name__}", factory=True, **options)


def _worker_app() -> FastAPI:
    return _build(*json.loads(os.environ[_WORKER_VARIABLE]))


def _build(router: Mapping[str, Any], settings: Mapping[str, Any]) -> FastAPI:
    checked = ServerSettings(**{**settings, "api_keys": _keys()})
    return create_app(SWRouter.from_config(**router), checked)


def _keys() -> list[str]:
    value = os.environ.get(KEY_VARIABLE)
    keys = (value or "").replace(",", " ").split()
    if value is not None and not keys:
        raise ConfigError(f"{KEY_VARIABLE} is set but empty. Give it a key, or unset it to serve loopback without one.")
    return keys
