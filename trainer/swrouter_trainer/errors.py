"""The trainer's one error."""

from swrouter_sdk.errors import SWRouterError


class DataError(SWRouterError, ValueError):
    """A file of conversations or scores cannot be read, or cannot support what was asked of it."""
