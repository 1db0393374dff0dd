"""What tells two routers apart in LangChain's reply cache, also after a restart."""

import hashlib
import json
import uuid
from weakref import WeakKeyDictionary

from langchain_swrouter.backend import ChatModelBackend
from swrouter_sdk import SWRouter

_known: WeakKeyDictionary[SWRouter, str] = WeakKeyDictionary()


def fingerprint(router: SWRouter) -> str:
    if router not in _known:
        _known[router] = _compute(router)
    return _known[router]


def _compute(router: SWRouter) -> str:
    backends = [endpoint.backend for endpoint in router.endpoints if endpoint.backend]
    models = [backend.cache_key for backend in backends if isinstance(backend, ChatModelBackend)]
    if len(models) < len(backends) or not router.window.portable:
        return uuid.uuid4().hex  # The user's own code cannot be compared, so no other router shares its entries.
    # A checkpoint can be retrained under its old name. Its scores give that away.
    scores = router.route([{"role": "user", "content": "Hello"}], cost_weight=0).scores
    endpoints = [endpoint.model_dump() for endpoint in router.endpoints]
    settings = [endpoints, models, router.window.settings.model_dump(), router.cost_weight, dict(scores)]
    return hashlib.sha256(json.dumps(settings, default=sorted).encode()).hexdigest()
