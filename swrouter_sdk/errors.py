"""The error tree.

None is a `ValueError`: LlamaIndex's engines swallow those, and store "Empty Response" as the answer.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swrouter_sdk.failures import Attempt


class SWRouterError(Exception):
    """Base of every error that SWRouter raises."""


class ConfigError(SWRouterError):
    """A pool, window or option is set up wrongly."""


class CheckpointError(ConfigError):
    """Stored weights are missing, corrupt, too new, or made for another encoder or pool."""


class MissingExtraError(SWRouterError, ImportError):
    """A feature needs an optional dependency."""


class InvalidRequestError(SWRouterError):
    """The request is malformed, past a limit, or was refused as invalid by an endpoint."""


class ContextOverflowError(InvalidRequestError):
    """The messages that must be sent do not fit the token budget, or any model."""


class NoCapableModelError(InvalidRequestError):
    """No allowed model can take the request's tools, schema or images."""


class ProviderError(SWRouterError):
    """The pool gave no complete answer. `attempts` says how each model failed."""

    def __init__(self, message: str, attempts: Sequence[Attempt] = ()) -> None:
        super().__init__(message)
        self.attempts = tuple(attempts)


class AllModelsFailedError(ProviderError):
    """Every model that could take the request failed before it answered."""


class StreamInterruptedError(ProviderError):
    """A stream broke after part of it was handed over. `partial_text` is not a complete answer."""

    def __init__(self, message: str, attempts: Sequence[Attempt] = (), partial_text: str = "") -> None:
        super().__init__(message, attempts)
        self.partial_text = partial_text


def require_extra(extra: str, *modules: str) -> None:
    """Raise an error that gives the install command, unless all `modules` are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtraError(f"This feature needs {module}. Install it with: pip install 'swrouter[{extra}]'")
