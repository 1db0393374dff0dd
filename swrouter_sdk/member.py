"""An endpoint at run time: its backend, its health, and what calls have shown about it."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from swrouter_sdk.backends.base import Backend
from swrouter_sdk.endpoint import Endpoint, Feature
from swrouter_sdk.errors import ConfigError, InvalidRequestError, require_extra
from swrouter_sdk.failures import EndpointFailure
from swrouter_sdk.health import Health
from swrouter_sdk.request import clean_options
from swrouter_sdk.selection import Selection
from swrouter_sdk.tokens import count_overhead, load_counter

_ANSWER_TOKENS = 512
_DISCOVERY_INTERVAL = 300.0


class Member:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.name = endpoint.name
        self.health = Health()
        self.context_window = endpoint.context_window
        self.quirks = endpoint.quirks
        self.server_errors = 0
        self.count = load_counter(endpoint.tokenizer)
        self.can: dict[Feature, bool | None] = {
            "tools": endpoint.capabilities.tools,
            "schemas": endpoint.capabilities.schemas,
            "images": endpoint.capabilities.images,
        }
        self.backend = endpoint.backend
        self._key = None
        self._discover_at = 0.0
        try:
            self.defaults = clean_options(endpoint.params)
        except InvalidRequestError as error:
            raise ConfigError(f"Endpoint {self.name!r}: params: {error}") from None
        if endpoint.provider == "local":
            self.can |= {"schemas": False, "images": False}
        elif endpoint.backend is None:
            self._key = endpoint.resolve_key()

    def connect(self) -> Backend:
        """The backend, made at first use so that routing alone never imports its library."""
        if self.backend is None:
            if self.endpoint.provider == "local":
                require_extra("local", "torch", "transformers")
                from swrouter_sdk.backends.local import LocalBackend

                self.backend = self.backend or LocalBackend(self.endpoint.model)
            else:
                from swrouter_sdk.backends.remote import RemoteBackend

                self.backend = self.backend or RemoteBackend(self.endpoint, self._key)
        return self.backend

    def claim_discovery(self) -> bool:
        """Whether this caller should ask for the context length. Servers restart, so the answer ages."""
        if self.endpoint.context_window or time.monotonic() < self._discover_at:
            return False
        self._discover_at = time.monotonic() + _DISCOVERY_INTERVAL
        return True

    def discover(self) -> None:
        try:
            self.context_window = self.connect().context_window() or self.context_window
        except EndpointFailure as failure:
            if failure.kind == "connection":
                self._discover_at = 0.0

    def obstacle(self, features: Iterable[Feature]) -> Feature | None:
        """A needed feature that this model is known to lack."""
        return next((feature for feature in features if self.can[feature] is False), None)

    def fit(self, selection: Selection, options: Mapping[str, Any]) -> Selection:
        """The selection cut to this model's context. Raises `ContextOverflowError` if it cannot be."""
        if self.context_window is None:
            return selection
        overhead = count_overhead({**self.defaults, **options}, self.count)
        if "max_tokens" not in options and "max_tokens" not in self.defaults:
            overhead += min(_ANSWER_TOKENS, self.context_window // 4)
        return selection.fit(self.context_window, overhead=overhead, count=self.count)
