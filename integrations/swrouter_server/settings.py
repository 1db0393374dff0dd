"""The server's options."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, SecretStr, field_validator

from swrouter_sdk.validation import Settings


class ServerSettings(Settings):
    """docs/serving.md describes each field."""

    name: Annotated[str, Field(min_length=1)] = "swrouter"
    api_keys: tuple[SecretStr, ...] = Field(default=(), exclude=True, repr=False)
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    max_body_bytes: PositiveInt = 20_000_000
    max_requests: PositiveInt = 256
    conversation_log: Path | None = None

    @field_validator("api_keys")
    @classmethod
    def _fit_in_a_header(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        for key in (key.get_secret_value() for key in keys):
            if not (key and key.isascii() and key.isprintable()) or " " in key:
                raise ValueError("a key must be printable ASCII with no spaces, and not empty.")
        return keys

    @field_validator("allowed_hosts")
    @classmethod
    def _are_host_names(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if any("/" in host or "*" in host or not host_name(host) for host in hosts):
            raise ValueError("each must be a host name such as chat.example.com, with no scheme or wildcard.")
        return tuple(map(host_name, hosts))

    @field_validator("allowed_origins")
    @classmethod
    def _are_origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        origins = tuple(origin.lower().rstrip("/") for origin in origins)
        if any(not urlsplit(origin).netloc or urlsplit(origin).path or "*" in origin for origin in origins):
            raise ValueError("each must be an origin such as https://chat.example.com, with no path or wildcard.")
        return origins


def host_name(host: str) -> str:
    """A Host header without its port, or "" if it is malformed."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
