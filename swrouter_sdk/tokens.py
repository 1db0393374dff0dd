"""Token counts for budgets: exact with a named tokenizer, otherwise an estimate that errs high."""

import json
import string
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from swrouter_sdk.cache import ContentCache
from swrouter_sdk.conversation import Message, calls_of, parts_of, text_of, text_of_call
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.hub import fetch

TokenCounter = Callable[[str], int]

_MESSAGE_TOKENS = 6
_ATTACHMENT_TOKENS = 1_200
_TEMPLATE_TOKENS = 4


def _tenths_of_a_token(byte: int) -> int:
    # Prose merges into long tokens; digits, capitals, symbols and other scripts often do not.
    if chr(byte) in string.ascii_lowercase + " ":
        return 3
    if byte < 0x80:
        return 16 if chr(byte).isupper() else 10
    return 0 if byte < 0xC0 else 10 if byte < 0xE0 else 20 if byte < 0xF0 else 30


_WEIGHTS = bytes(map(_tenths_of_a_token, range(256)))


def estimate(text: str) -> int:
    tenths = np.frombuffer(text.encode(errors="replace").translate(_WEIGHTS), np.uint8).sum()
    return (int(tenths) + 9) // 10


@cache
def load_counter(tokenizer: str | None) -> TokenCounter:
    """The counter for a Hub id, a model folder or a tokenizer.json; for None, the estimate."""
    if tokenizer is None:
        return estimate
    path = Path(tokenizer) if Path(tokenizer).is_file() else fetch(tokenizer, "tokenizer.json")
    try:
        loaded = Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower
        raise ConfigError(f"tokenizer: {path} is not a tokenizer.json ({error}).") from error
    loaded.no_truncation()
    loaded.no_padding()

    def count(text: str) -> int:
        return len(loaded.encode(text.encode(errors="replace").decode(), add_special_tokens=False))

    return ContentCache(count)


def count_messages(messages: Iterable[Message], count: TokenCounter = estimate) -> int:
    """Text, tool arguments, attachments and each message's share of the chat template."""
    total = 0
    texts = []
    for message in messages:
        total += _MESSAGE_TOKENS
        texts.append(text_of(message))
        if not isinstance(message.get("content"), str):
            total += _ATTACHMENT_TOKENS * sum(part["type"] != "text" for part in parts_of(message))
        for call in calls_of(message):
            total += 3 * _MESSAGE_TOKENS
            texts.append(text_of_call(call))
    return total + count("\n".join(texts))


def count_overhead(options: Mapping[str, Any], count: TokenCounter = estimate) -> int:
    """What a request takes beside its messages: tool and response schemas, and room for the answer."""
    schemas = [options[key] for key in ("tools", "response_format") if options.get(key)]
    schema_tokens = count(json.dumps(schemas, ensure_ascii=False, default=str)) if schemas else 0
    return _TEMPLATE_TOKENS + schema_tokens + int(options.get("max_tokens") or 0)
