"""Files of a model that lives in a folder or on the Hugging Face Hub."""

import hashlib
from pathlib import Path

from swrouter_sdk.errors import ConfigError


def fetch(source: str, filename: str, revision: str | None = None) -> Path:
    """The local path of a file. A pinned revision that is already cached needs no network."""
    if Path(source).is_dir():
        return Path(source, filename)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, filename, revision=revision))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{source!r} is not a folder, and the Hub did not give its {filename}: {error}") from error


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
