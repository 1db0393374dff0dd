"""Labelled dialogues: JSONL, one dialogue a line."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from swrouter_sdk.errors import ConfigError
from swrouter_sdk.reasoning import without_reasoning

BUILT_IN = sorted(Path(__file__).parents[1].glob("dialogues/*.jsonl"))


class ToolUse(BaseModel):
    name: str
    arguments: str
    result: str


class Turn(BaseModel):
    user: str
    assistant: str = ""
    needed: list[int] | None = None
    """Earlier turns without which this one cannot be answered. None: not labelled."""
    unrelated: list[int] = []
    kind: Literal["instruction", "fact", "material", "aside"] | None = None
    tool: ToolUse | None = None

    @property
    def reply(self) -> str:
        """The text that the core makes of this turn's replies."""
        tool, text = self.tool, without_reasoning(self.assistant)
        return f"\n{tool.name} {tool.arguments}\n{tool.result}\n{text}" if tool else text

    @property
    def standing(self) -> bool:
        return self.kind in ("instruction", "fact")


class Dialogue(BaseModel):
    source: str = ""
    language: str | None = None
    turns: list[Turn] = Field(min_length=1)
    built_in: bool = False

    @model_validator(mode="after")
    def _labels_point_back(self) -> Self:
        for index, turn in enumerate(self.turns):
            if not all(0 <= earlier < index for earlier in (*(turn.needed or ()), *turn.unrelated)):
                raise ValueError(f"turn {index}'s needed and unrelated must list earlier turns, counted from 0")
        return self

    @property
    def tongue(self) -> str:
        """The language if it is given, else a guess from the script that is good enough to pick neighbours."""
        if self.language:
            return self.language
        highest = max(self.turns[0].user[:40], default=" ")
        return "zh" if highest >= "\u3040" else "ru" if "\u0400" <= highest < "\u0500" else "en"


def read_dialogues(paths: Iterable[Path]) -> list[Dialogue]:
    dialogues = []
    for path in paths:
        try:
            lines = path.read_text(encoding="utf-8-sig").split("\n")
        except (OSError, UnicodeDecodeError) as error:
            raise ConfigError(f"Cannot read {path} as UTF-8 text: {error}") from error
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                dialogues.append(Dialogue.model_validate_json(line).model_copy(update={"built_in": path in BUILT_IN}))
            except ValidationError as error:
                fault = error.errors()[0]
                where = "".join(f"{step}: " for step in fault["loc"])
                raise ConfigError(f"{path}, line {number}: {where}{fault['msg']}") from None
    return dialogues
