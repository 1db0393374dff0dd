"""Scores made elsewhere: a CSV with a column for each model, and lm-evaluation-harness sample logs."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from swrouter_sdk.limits import MAX_CHARACTERS
from swrouter_trainer.errors import DataError
from swrouter_trainer.records import Record, open_text, read_records

_PROMPT_COLUMNS = ("prompt", "question", "messages")
_LABEL_COLUMNS = ("id", "task", "conversation_id")
_COST_PREFIX = "cost:"
_MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?\s*%?|true|false", re.IGNORECASE)
_SUMMARIES = ("total", "sum", "average", "mean")
_HARNESS_LOG = re.compile(r"samples_(.+)_\d{4}-\d\d-\d\dT[\d.-]+\.jsonl")


def read_csv(path: Path) -> Iterator[Record]:
    with open_text(path) as file:
        text = file.read()
    csv.field_size_limit(MAX_CHARACTERS)
    reader, header = _find_header(path, text)
    if repeated := [name for index, name in enumerate(header) if name and name in header[:index]]:
        raise DataError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    table = {}
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            place = f"{path}, line {reader.line_num}"
            if any(cells[len(header) :]):
                raise DataError(f"{place} has more cells than the header. Quote each text that holds the separator.")
            if any(cells) and cells != header:
                table[place] = dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
    # A column with no number at all holds notes or answers. One with some is a model's, so its faults are errors.
    numeric = {name for row in table.values() for name, cell in row.items() if _NUMBER.fullmatch(cell)}
    prompt = next(name for name in header if _key(name) in _PROMPT_COLUMNS)
    for place, row in table.items():
        is_note = not any(cell for name, cell in row.items() if name in numeric)
        if not is_note and row.get(prompt, "").lower().rstrip(":") not in _SUMMARIES:
            yield Record(place, _csv_row(place, row, numeric))


def _find_header(path: Path, text: str) -> tuple[Any, list[str]]:
    """The header is the first row with a prompt column and another, which also settles the separator."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for cells in reader:
            header = [cell.strip() for cell in cells]
            if any(_key(name) in _PROMPT_COLUMNS for name in header) and sum(map(bool, header)) > 1:
                return reader, header
    raise DataError(f"{path} needs a header row with a `prompt` (or `messages`) column and a column for each model.")


def _key(column: str) -> str:
    return re.sub(r"[ -]", "_", column.lower())


def _csv_row(place: str, cells: dict[str, str], numeric: set[str]) -> dict[str, Any]:
    row: dict[str, Any] = {"scores": {}, "costs": {}}
    for column, cell in cells.items():
        key = _key(column)
        if not column or not cell:
            continue
        if key == "messages":
            try:
                row["messages"] = json.loads(cell)
            except ValueError:
                raise DataError(f"{place}: `messages` must be a JSON list. For plain text, name it `prompt`.") from None
        elif key in _PROMPT_COLUMNS:
            row["messages"] = [{"role": "user", "content": cell}]
        elif key in _LABEL_COLUMNS:
            row[key] = cell
        elif key.startswith(_COST_PREFIX):
            row["costs"][column[len(_COST_PREFIX) :].strip()] = _number(place, column, cell.lstrip("$"))
        elif column in numeric:
            row["scores"][column] = _number(place, column, cell)
    if "messages" not in row:
        raise DataError(f"{place} has no prompt. If it is a total or a note, delete it.")
    return row


def _number(place: str, column: str, cell: str) -> float | None:
    if cell.lower() in _MISSING:
        return None
    if cell.lower() in _TRUTH:
        return _TRUTH[cell.lower()]
    try:
        # Neither a score nor one call's cost reaches the thousands, so a comma is a decimal mark.
        return float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        raise DataError(
            f"{place}: column {column!r} holds {cell!r:.40}, not a number. Correct it, or if that column is not a "
            "model's scores, delete it."
        ) from None


def is_harness_log(path: Path) -> bool:
    return bool(_harness_logs(path))


def read_harness_logs(path: Path) -> Iterator[Record]:
    """Join the `--log_samples` files of several models by task and document. A model's latest run counts."""
    latest = {(_model_name(log.parent), task): log for log, task in _harness_logs(path)}
    joined: dict[str, Record] = {}
    for (model, task), log in latest.items():
        for record in read_records(log):
            try:
                sample = record.value
                requests = sample["arguments"]
                prompt = requests["gen_args_0"]["arg_0"] if isinstance(requests, dict) else requests[0][0]
                score = sample[sample["metrics"][0]]
                key = f"{task}-{sample['doc_id']}"
            except (LookupError, TypeError):
                fault = record.fault or "lacks the doc_id, arguments and metrics of a lm-evaluation-harness sample"
                raise DataError(f"{record.place} {fault}.") from None
            row = {"id": key, "task": task, "messages": [{"role": "user", "content": prompt}], "scores": {}}
            # A task with several filters logs each document once for each. The first is its headline figure.
            joined.setdefault(key, Record(record.place, row)).value["scores"].setdefault(model, score)
    yield from joined.values()


def _harness_logs(path: Path) -> list[tuple[Path, str]]:
    files = sorted(path.rglob("samples_*"), key=lambda file: file.name) if path.is_dir() else [path]
    return [(file, found[1]) for file in files if (found := _HARNESS_LOG.fullmatch(file.name))]


def _model_name(folder: Path) -> str:
    """The harness names each folder for its model, with `__` for the slash."""
    return folder.resolve().name.replace("__", "/")
