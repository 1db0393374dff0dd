"""The encoder interface, and what its implementations share."""

from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Vector = NDArray[np.float32]
Item = TypeVar("Item")

MAX_TOKENS = 96
CHARACTERS_PER_TOKEN = 6


@runtime_checkable
class Encoder(Protocol):
    """Maps a text to a unit vector. It must be safe to call from several threads."""

    @property
    def name(self) -> str:
        """The Hub id or folder that loads it again."""

    @property
    def fingerprint(self) -> str:
        """A hash of its weights, to which selectors and checkpoints are pinned."""

    def encode(self, text: str) -> Vector:
        """One text a call: under dynamic quantization a vector depends on the rest of its batch."""


def unit(vector: Vector) -> Vector:
    return vector * np.float32(1 / (float(vector @ vector) ** 0.5 or 1))


def shorten(text: str, length: int) -> str:
    """Keep the head and the tail: few-shot prompts share their head, and questions sit at either end."""
    text = text.strip()
    if len(text) > length:
        text = f"{text[: length // 2]} {text[-(length // 2) :]}"
    # Tokenizers refuse the lone surrogates that cut-off JSON strings can hold.
    return text.encode(errors="replace").decode()


def head_and_tail(items: list[Item], length: int) -> list[Item]:
    return items if len(items) <= length else items[: length // 2] + items[-(length // 2) :]


class ShortTokenizer:
    """Turns any text into at most `MAX_TOKENS` ids."""

    def __init__(self, path: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(path))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def __call__(self, text: str) -> list[int]:
        encoding = self._tokenizer.encode(shorten(text, MAX_TOKENS * CHARACTERS_PER_TOKEN))
        return head_and_tail(encoding.ids, MAX_TOKENS)
