"""Scored rows: what `build` writes, and what `fit` and `eval` read."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeFloat, ValidationError, field_validator

from swrouter_sdk.conversation import parse, text_of
from swrouter_sdk.errors import InvalidRequestError
from swrouter_sdk.validation import describe
from swrouter_sdk.window import WindowSettings
from swrouter_trainer.errors import DataError
from swrouter_trainer.records import Record, Source, digest, read_records, replacing
from swrouter_trainer.score_tables import is_harness_log, read_csv, read_harness_logs

Scale = tuple[float, float]

_JUDGE_SCALE = (1, 10)


def _present(values: Any) -> Any:
    """Null and NaN both mean that a model has no value on this row."""
    if not isinstance(values, dict):
        return {} if values is None else values
    return {name: value for name, value in values.items() if value is not None and value == value}


Amounts = Annotated[dict[str, NonNegativeFloat], BeforeValidator(_present)]


class Row(BaseModel):
    """One turn with each model's score. docs/formats.md describes the fields."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, hide_input_in_errors=True)

    format: Literal[1] = 1
    id: str | None = None
    conversation_id: str | None = None
    task: str | None = None
    messages: list[dict[str, Any]]
    reference: str | None = None
    window: WindowSettings | None = None
    kept: list[int] | None = None
    scores: Annotated[dict[str, float], BeforeValidator(_present)]
    answers: dict[str, list[str]] | None = None
    soft_scores: Amounts = {}
    costs: Amounts = {}
    output_tokens: Amounts = {}
    seconds: Amounts = {}

    @field_validator("messages")
    @classmethod
    def _is_a_conversation(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        # Parquet fills absent fields with null. A reply at the end is not known when routing, so it is cut.
        messages = [{key: value for key, value in message.items() if value is not None} for message in messages]
        try:
            conversation = parse(messages)
        except InvalidRequestError as error:
            raise ValueError(str(error)) from None
        while messages[-1]["role"] == "assistant" and len(messages) > conversation.starts[-1]:
            messages.pop()
        return messages

    @property
    def opening(self) -> str:
        """The first user message, which every turn of a conversation shares."""
        return text_of(next(message for message in self.messages if message["role"] == "user"))

    @property
    def group(self) -> str:
        """Rows of one group stay on one side of every split."""
        return self.conversation_id or digest(self.opening)

    def to_line(self) -> str:
        fields = {key: value for key, value in self.model_dump().items() if value not in (None, {}) or key == "scores"}
        return json.dumps(fields, ensure_ascii=False) + "\n"


def read_rows(source: Source | Iterable[Row], *, scale: Scale | None = None) -> list[Row]:
    """Read rows, a CSV with a column for each model, or lm-evaluation-harness sample logs.

    Scores come back from 0 to 1. `scale` gives their lowest and highest value, unless that is 0 to 1 or 1 to 10.
    """
    if not isinstance(source, Iterable) or isinstance(source, str):
        rows = [_row(record) for record in _records(source)]
    else:
        rows, source = list(source), "The input"
    if not (scores := [score for row in rows for score in row.scores.values()]):
        raise DataError(f"{source} has no scores. Make scored rows with: swrouter-train build")
    lowest, highest = min(scores), max(scores)
    # Scores that stay under 6 might be out of 5.
    low, high = scale or (_JUDGE_SCALE if highest > 5 else (0, 1))
    if not low <= lowest <= highest <= high or low == high:
        raise DataError(
            f"{source} has scores from {lowest:g} to {highest:g}, which do not fit the scale {low:g} to {high:g}. "
            "Give their scale, as in: --scale 0 100"
        )
    if (low, high) == (0, 1):
        return rows
    return [
        row.model_copy(update={"scores": {name: (score - low) / (high - low) for name, score in row.scores.items()}})
        for row in rows
    ]


def write_rows(rows: Iterable[Row], path: Source) -> None:
    """Write JSONL. The file appears whole or not at all."""
    with replacing(Path(path)) as file:
        file.writelines(row.to_line() for row in rows)


def _records(source: Source) -> Iterable[Record]:
    path = Path(source)
    if path.suffix.lower() in (".csv", ".tsv"):
        return read_csv(path)
    return read_harness_logs(path) if is_harness_log(path) else read_records(source)


def _row(record: Record) -> Row:
    if not isinstance(record.value, dict):
        raise DataError(f"{record.place} {record.fault or 'is not an object with messages and scores'}.")
    if record.value.get("format", 1) != 1:
        raise DataError(f"{record.place} is not in row format 1. Upgrade swrouter.")
    try:
        return Row.model_validate(record.value)
    except ValidationError as error:
        raise DataError(f"{record.place}: {describe(error, Row)}") from None
