"""JSON, JSONL and Parquet files, folders of them and Hub datasets, as one stream of records."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from swrouter_sdk.errors import require_extra
from swrouter_trainer.errors import DataError

Source = str | os.PathLike[str]

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
_HUB_DATASET = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?")
_PARQUET_BATCH = 256


class Record(NamedTuple):
    place: str
    """The file and the line or row, for messages."""
    value: Any
    fault: str | None = None


def read_records(source: Source) -> Iterator[Record]:
    """JSONL and Parquet are streamed. A line that is not JSON is a record with a `fault`."""
    for path in _files(source):
        yield from {".parquet": _parquet, ".json": _json}.get(path.suffix.lower(), _lines)(path)


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """Write a file that appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        # Lone surrogates, which cut-off logs can hold, become the JSON escapes that they were read from.
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def digest(*values: Any) -> str:
    """A key for JSON-like values that is the same in every process."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _files(source: Source) -> list[Path]:
    path = Path(source)
    if not path.exists():
        found = _HUB_DATASET.fullmatch(os.fspath(source))
        if not found or found[1].lower().endswith(_SUFFIXES) or path.parent.is_dir():
            raise DataError(f"{source} does not exist. Pass a file, a folder or a Hub dataset id such as 'org/name'.")
        return _download(*found.groups())
    if not path.is_dir():
        return [path]
    if files := sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() in _SUFFIXES):
        return files
    raise DataError(f"{path} holds no JSON, JSONL or Parquet file.")


def _download(repository: str, pattern: str | None) -> list[Path]:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    patterns = [pattern] if pattern else [f"*{suffix}" for suffix in _SUFFIXES]
    try:
        folder = Path(snapshot_download(repository, repo_type="dataset", allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise DataError(f"{repository!r} is not a file, and the Hub did not give that dataset: {error}") from error
    # The cache also holds what earlier patterns fetched.
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    if files := sorted(filter_repo_objects(names, allow_patterns=patterns)):
        return [folder / name for name in files]
    raise DataError(f"The dataset {repository!r} has no file that matches {' or '.join(patterns)}.")


def _lines(path: Path) -> Iterator[Record]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if number == 1 and line.strip() in ("[", "{"):
                raise DataError(f"{path} is one JSON document, not one value a line. Give it the suffix .json.")
            if line.strip():
                try:
                    yield Record(f"{path}, line {number}", json.loads(line))
                except (RecursionError, ValueError):
                    yield Record(f"{path}, line {number}", None, "is not one whole JSON value")


def _json(path: Path) -> Iterator[Record]:
    with open_text(path) as file:
        text = file.read()
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise DataError(f"{path} is not JSON: {error}.") from None
        yield from _lines(path)  # Many tools give JSONL the suffix .json.
        return
    is_one_chat = isinstance(data, list) and data and isinstance(data[0], dict) and "role" in data[0]
    for number, value in enumerate(data if isinstance(data, list) and not is_one_chat else [data], 1):
        yield Record(f"{path}, item {number}", value)


def _parquet(path: Path) -> Iterator[Record]:
    require_extra("train", "pyarrow")
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(_PARQUET_BATCH)
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
        for number, row in enumerate(rows, 1):
            yield Record(f"{path}, row {number}", row)
    except (OSError, pyarrow.ArrowException) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error}") from error
