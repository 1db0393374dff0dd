"""The published recipe's encoder: the first token's vector over the whole prompt, cut from the left."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from transformers import AutoModel, AutoTokenizer

from swrouter_sdk.conversation import text_of
from swrouter_sdk.encoders import Vector
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.selection import Selection

_MOST_CHARACTERS_PER_TOKEN = 16


def prompt_text(selection: Selection) -> str:
    return "\n".join(map(text_of, selection.messages))


class PromptEncoder(torch.nn.Module):
    def __init__(self, source: str, max_tokens: int) -> None:
        super().__init__()
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(
                source, truncation_side="left", padding_side="right", trust_remote_code=False
            )
            self.model = AutoModel.from_pretrained(source, dtype=torch.float32, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise ConfigError(f"encoder: cannot load {source!r} as a folder or a Hub id: {error}") from error
        self.size: int = self.model.config.hidden_size
        self.max_tokens: int = min(max_tokens, self._tokenizer.model_max_length)
        self._lock = threading.Lock()

    def forward(self, texts: Sequence[str]) -> torch.Tensor:
        reach = self.max_tokens * _MOST_CHARACTERS_PER_TOKEN
        tails = [text[-reach:].encode(errors="replace").decode() for text in texts]
        tokens = self._tokenizer(tails, padding=True, truncation=True, max_length=self.max_tokens, return_tensors="pt")
        states = self.model(**tokens.to(self.model.device)).last_hidden_state
        return torch.nn.functional.normalize(states[:, 0].float(), dim=-1)

    def for_inference(self) -> Self:
        return self.to(torch.accelerator.current_accelerator(check_available=True) or "cpu").eval()

    def vector(self, selection: Selection) -> Vector:
        with self._lock, torch.inference_mode():
            vector: Vector = self([prompt_text(selection)])[0].cpu().numpy()
            return vector

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)
