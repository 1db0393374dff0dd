"""A checkpoint on disk or on the Hub."""

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from swrouter_sdk.checkpoint.head import Head
from swrouter_sdk.checkpoint.manifest import MANIFEST, Manifest, read_manifest
from swrouter_sdk.errors import CheckpointError
from swrouter_sdk.hub import sha256
from swrouter_sdk.window import WindowSettings

CARD = "README.md"

_HEAD = "head.safetensors"
_ENCODER = "encoder"
_SELECTOR = "selector"
_TOKENIZER = "tokenizer.json"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class Checkpoint(NamedTuple):
    manifest: Manifest
    head: Head
    folder: Path

    @property
    def files(self) -> list[Path]:
        """Everything that loading needs."""
        return [self.folder / MANIFEST, *_files(self.folder / self.manifest.weights)]

    @property
    def encoder(self) -> Path | None:
        """The folder of the fine-tuned encoder, if the recipe has one."""
        return self.folder / self.manifest.weights / _ENCODER if self.manifest.recipe == "paper" else None

    @property
    def window(self) -> WindowSettings:
        """The window that it was trained with. Files that came from the trainer's disk are in the checkpoint."""
        settings, weights = self.manifest.window, self.folder / self.manifest.weights
        bundled = {"weights": _SELECTOR, "tokenizer": _TOKENIZER}
        return settings.model_copy(
            update={key: str(weights / name) for key, name in bundled.items() if getattr(settings, key) == name}
        )


def load_checkpoint(source: str | os.PathLike[str], *, revision: str | None = None) -> Checkpoint:
    """Read and check a folder or a Hub id. What was pulled once is cached, and loads offline."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = _pull(os.fspath(source), revision)
    elif revision is not None:
        raise CheckpointError(f"revision applies to a Hub id, but {folder} is a folder. Remove revision.")
    manifest = read_manifest(folder)
    weights = folder / manifest.weights
    try:
        if _name_for(weights) != manifest.weights:
            raise ValueError("files are missing or changed")
        head = Head(**load_file(weights / _HEAD))
        if not head.fits(len(manifest.models)):
            raise ValueError(f"its arrays do not suit the models in {MANIFEST}")
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise CheckpointError(f"{weights} is corrupt ({error}). Download or fit the checkpoint again.") from error
    return Checkpoint(manifest, head, folder)


def save_checkpoint(folder: Path, manifest: Manifest, head: Head, *, encoder: Path | None = None) -> Checkpoint:
    """Write new weights beside the old, then switch the manifest in one rename, so a kill leaves one whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as scratch:
        staged = Path(scratch, "weights")
        staged.mkdir()
        arrays = {name: array.astype("float32", order="C") for name, array in head._asdict().items()}
        (staged / _HEAD).write_bytes(save(arrays))
        if encoder:
            shutil.copytree(encoder, staged / _ENCODER)
        window = _bundle(manifest.window, staged)
        manifest = manifest.model_copy(update={"window": window, "weights": _name_for(staged)})
        weights = folder / manifest.weights
        if _name_for(weights) != manifest.weights:
            shutil.rmtree(weights, ignore_errors=True)
            staged.rename(weights)
        Path(scratch, MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
        Path(scratch, MANIFEST).replace(folder / MANIFEST)
    for old in folder.glob("weights-" + "[0-9a-f]" * 16):
        if old != weights:
            shutil.rmtree(old)
    return load_checkpoint(folder)


def _bundle(settings: WindowSettings, weights: Path) -> WindowSettings:
    """Settings with no local path. A local encoder is too large to copy, so only its fingerprint stays."""
    update: dict[str, str | None] = {}
    if settings.encoder and Path(settings.encoder).exists():
        update["encoder"] = None
    if settings.weights and (selector := Path(settings.weights)).is_dir():
        (weights / _SELECTOR).mkdir()
        for file in selector.glob("selector.*"):
            shutil.copyfile(file, weights / _SELECTOR / file.name)
        update["weights"] = _SELECTOR
    if settings.tokenizer and (tokenizer := Path(settings.tokenizer)).exists():
        shutil.copyfile(tokenizer / _TOKENIZER if tokenizer.is_dir() else tokenizer, weights / _TOKENIZER)
        update["tokenizer"] = _TOKENIZER
    return settings.model_copy(update=update)


def _files(weights: Path) -> list[Path]:
    return sorted((path for path in weights.rglob("[!.]*") if path.is_file()), key=Path.as_posix)


def _name_for(weights: Path) -> str:
    listing = "".join(f"{path.relative_to(weights).as_posix()} {sha256(path)}\n" for path in _files(weights))
    return f"weights-{hashlib.sha256(listing.encode()).hexdigest()[:16]}"


def _pull(repository: str, revision: str | None) -> Path:
    if not _HUB_ID.fullmatch(repository):
        raise CheckpointError(f"checkpoint: {repository!r} is neither a folder nor a Hub id such as 'org/name'.")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=[MANIFEST, CARD, "weights-*"]))
    except (OSError, ValueError) as error:
        raise CheckpointError(
            f"checkpoint: {repository!r} is not a folder, and the Hub did not give it. For a private one, "
            f"set HF_TOKEN. The Hub said: {error}"
        ) from error
