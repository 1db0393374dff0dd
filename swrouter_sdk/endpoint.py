"""`Endpoint`: the settings of one model in the pool."""

import os
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    ConfigDict,
    Field,
    InstanceOf,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from swrouter_sdk.backends.base import Backend
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.validation import Settings

Provider = Literal["vllm", "huggingface", "openai", "local"]
Feature = Literal["tools", "schemas", "images"]
Quirk = Literal["alternating_roles", "no_system", "short_tool_ids"]

OPENAI_URL = "https://api.openai.com/v1"
_DEFAULT_URLS = {"openai": OPENAI_URL, "huggingface": "https://router.huggingface.co/v1"}
_HUGGING_FACE_HOST = re.compile(r"router\.huggingface\.co|.+\.endpoints\.huggingface\.cloud")


class Capabilities(Settings):
    """What a model can take. Unset means that the router tries it, and checks the answer."""

    tools: bool | None = None
    schemas: bool | None = None
    images: bool | None = None


class Launch(Settings):
    """How `swrouter pool up` starts an endpoint's server. docs/local-pools.md describes each field."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    gpus: tuple[NonNegativeInt, ...] = ()
    memory: Annotated[float, Field(gt=0, le=1)] | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    args: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    startup_timeout: PositiveFloat = 1800

    @model_validator(mode="after")
    def _options_take_effect(self) -> Self:
        if len(set(self.gpus)) < len(self.gpus):
            raise ValueError("gpus names a GPU twice. List each index once.")
        if self.command and (self.tool_parser or self.reasoning_parser):
            raise ValueError("command replaces `vllm serve`, so the parsers would be ignored. Put their flags in it.")
        return self


class Endpoint(Settings):
    """One model in the pool. docs/pools.md describes each field."""

    name: Annotated[str, Field(min_length=1)]
    model: Annotated[str, Field(min_length=1)]
    provider: Provider = "openai"
    base_url: str | None = None
    api_key_env: str | None = None
    api_key: SecretStr | None = Field(default=None, exclude=True, repr=False)
    description: str = ""
    examples: tuple[str, ...] = ()
    context_window: PositiveInt | None = None
    tokenizer: str | None = None
    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    capabilities: Capabilities = Field(default_factory=Capabilities)
    quirks: frozenset[Quirk] = frozenset()
    connect_timeout: PositiveFloat = 5
    first_token_timeout: PositiveFloat = 60
    stall_timeout: PositiveFloat = 30
    timeout: PositiveFloat = 300
    max_concurrency: PositiveInt = 8
    params: dict[str, Any] = Field(default_factory=dict)
    launch: Launch | None = None
    backend: InstanceOf[Backend] | None = Field(default=None, exclude=True, repr=False)

    @field_validator("base_url")
    @classmethod
    def _plain_http_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be a URL such as http://127.0.0.1:8000/v1.")
        if "@" in parts.netloc or parts.query:
            raise ValueError("must hold no credentials or query. Put a key in a variable and name it in api_key_env.")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        if name is not None and name not in os.environ and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("must be the name of an environment variable, such as MY_API_KEY, not the key itself.")
        return name

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        # Guessing here could send a user's chat to a company that they never chose.
        if not (self.base_url or self.backend or "provider" in self.model_fields_set):
            raise ValueError("set base_url, or provider to 'local', 'huggingface' or 'openai'.")
        if self.provider == "vllm" and not self.base_url:
            raise ValueError("provider 'vllm' needs base_url, such as http://127.0.0.1:8000/v1.")
        if self.provider == "local" and self.base_url:
            raise ValueError("provider 'local' runs in this process. Remove base_url, or use provider 'openai'.")
        return self

    @property
    def url(self) -> str:
        """The base URL of a remote endpoint."""
        url = self.base_url or _DEFAULT_URLS[self.provider]
        return url if urlsplit(url).path or self.provider == "openai" else f"{url}/v1"

    def resolve_key(self) -> SecretStr | None:
        """This endpoint's key. `OPENAI_API_KEY` and the Hugging Face token apply only to their own hosts."""
        parts = urlsplit(self.url)
        secure_host = (parts.hostname or "") if parts.scheme == "https" else ""
        variable = self.api_key_env or ("OPENAI_API_KEY" if secure_host == "api.openai.com" else None)
        if self.api_key is not None:
            key, fix = self.api_key.get_secret_value(), "api_key is empty. Pass a key, or leave it out."
        elif variable:
            key, fix = os.environ.get(variable, ""), f"api_key_env: {variable} is not set. Run: export {variable}=..."
        elif _HUGGING_FACE_HOST.fullmatch(secure_host):
            from huggingface_hub import get_token

            key, fix = get_token() or "", "no Hugging Face token. Run: export HF_TOKEN=... (or: hf auth login)"
        else:
            return None
        if not (key := key.strip()):
            raise ConfigError(f"Endpoint {self.name!r}: {fix}")
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"Endpoint {self.name!r}: its key holds a line break or non-ASCII text. Set it again.")
        return SecretStr(key)

    def cost(self, input_tokens: float, output_tokens: float) -> float | None:
        """Dollars for a call, or None if the endpoint has no prices. A `local` model is free unless priced."""
        if self.input_price is None and self.output_price is None:
            return 0.0 if self.provider == "local" else None
        return (input_tokens * (self.input_price or 0) + output_tokens * (self.output_price or 0)) / 1e6
