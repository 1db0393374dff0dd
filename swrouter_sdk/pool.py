"""The pool file."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, NonNegativeFloat, field_validator

from swrouter_sdk.endpoint import Endpoint
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.validation import Settings
from swrouter_sdk.window import WindowSettings

DEFAULT_POOL = Path(__file__).with_name("default_pool.yaml")

_PATH_KEYS = ("checkpoint", "encoder", "weights", "tokenizer")


class Pool(Settings):
    version: Literal[1] = 1
    endpoints: Annotated[list[Endpoint], Field(min_length=1)]
    window: WindowSettings | None = None
    checkpoint: str | None = None
    revision: str | None = None
    cost_weight: NonNegativeFloat = 0

    @field_validator("endpoints")
    @classmethod
    def _usable_in_a_file(cls, endpoints: list[Endpoint]) -> list[Endpoint]:
        check_names(endpoints)
        for endpoint in endpoints:
            if endpoint.api_key is not None:
                raise ValueError(f"{endpoint.name!r} has api_key. Put the key in a variable; name it in api_key_env.")
        return endpoints


def check_names(endpoints: Sequence[Endpoint]) -> None:
    for name, count in Counter(endpoint.name for endpoint in endpoints).items():
        if count > 1:
            raise ConfigError(f"endpoints: {count} have the name {name!r}. Give each its own name.")


def load_pool(path: str | os.PathLike[str] | None = None) -> Pool:
    """Read a pool file, or the embedded SmolLM2 pool."""
    file = DEFAULT_POOL if path is None else Path(path)
    try:
        data = yaml.load(file.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise ConfigError(f"Cannot read the pool file {file}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:  # Its own message quotes the line, which might hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{file}, line {line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{file} must be a YAML mapping with an `endpoints:` list.")
    endpoints = data.get("endpoints")
    for section in (data, data.get("window"), *(endpoints if isinstance(endpoints, list) else ())):
        if isinstance(section, dict):
            _anchor_paths(section, file.parent)
    try:
        return Pool(**{str(key): value for key, value in data.items()})
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None


def _anchor_paths(section: dict[str, Any], folder: Path) -> None:
    """A path in a pool file is relative to that file, wherever the program runs."""
    for key in (*_PATH_KEYS, "model") if section.get("provider") == "local" else _PATH_KEYS:
        value = section.get(key)
        if value and isinstance(value, str) and (path := folder / Path(value).expanduser()).exists():
            section[key] = str(path.resolve())


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key win silently, so a forgotten dash would swallow a whole endpoint."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node
