"""The router's errors, each also the LangChain error that retry and fallback middleware look for."""

import contextlib
from collections.abc import Iterator

from langchain_core import exceptions as langchain
from langchain_core.messages import AIMessageChunk

from swrouter_sdk import errors
from swrouter_sdk.failures import FailureKind


class InvalidRequestError(errors.InvalidRequestError, langchain.ModelInvalidRequestError): ...


class NoCapableModelError(errors.NoCapableModelError, langchain.ModelInvalidRequestError): ...


class ContextOverflowError(errors.ContextOverflowError, langchain.ContextOverflowError): ...


class StreamInterruptedError(errors.StreamInterruptedError, langchain.IncompleteStreamError): ...


class AllModelsFailedError(errors.AllModelsFailedError, langchain.ModelAPIError): ...


class PoolAuthenticationError(errors.AllModelsFailedError, langchain.ModelAuthenticationError): ...


class PoolNotFoundError(errors.AllModelsFailedError, langchain.ModelNotFoundError): ...


class PoolRateLimitError(errors.AllModelsFailedError, langchain.ModelRateLimitError): ...


class PoolConnectionError(errors.AllModelsFailedError, langchain.ModelConnectionError): ...


class PoolTimeoutError(errors.AllModelsFailedError, langchain.ModelTimeoutError): ...


_BY_TYPE: dict[type[Exception], type[Exception]] = {
    errors.InvalidRequestError: InvalidRequestError,
    errors.NoCapableModelError: NoCapableModelError,
    errors.ContextOverflowError: ContextOverflowError,
    errors.StreamInterruptedError: StreamInterruptedError,
    errors.AllModelsFailedError: AllModelsFailedError,
}
_BY_COMMON_CAUSE: dict[FailureKind, type[Exception]] = {
    "authentication": PoolAuthenticationError,
    "not_found": PoolNotFoundError,
    "rate_limit": PoolRateLimitError,
    "connection": PoolConnectionError,
    "timeout": PoolTimeoutError,
}


@contextlib.contextmanager
def as_langchain_errors() -> Iterator[None]:
    try:
        yield
    except errors.SWRouterError as error:
        if (twin := _BY_TYPE.get(type(error))) is None:
            raise
        if isinstance(error, errors.AllModelsFailedError) and len({a.kind for a in error.attempts}) == 1:
            twin = _BY_COMMON_CAUSE.get(error.attempts[0].kind, twin)
        translated = twin(*error.args)
        vars(translated).update(vars(error))
        if isinstance(translated, StreamInterruptedError):
            translated.raw_message = AIMessageChunk(content=translated.partial_text)
        raise translated.with_traceback(error.__traceback__) from None
