"""`push`: a checkpoint and its card to the Hugging Face Hub."""

from httpx2 import HTTPError
from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError

from swrouter_sdk.checkpoint import load_checkpoint
from swrouter_sdk.checkpoint.files import CARD
from swrouter_sdk.errors import ConfigError
from swrouter_trainer.card import write_card
from swrouter_trainer.records import Source


def push(checkpoint: Source, repository: str, *, public: bool = False) -> str:
    """Upload in one commit, and return that commit's id to use as `revision`. Other files in the folder stay here."""
    loaded = load_checkpoint(checkpoint)
    if not (loaded.folder / CARD).exists():
        write_card(loaded)
    files = [CARD, *(path.relative_to(loaded.folder).as_posix() for path in loaded.files)]
    hub = HfApi()
    try:
        repository = hub.create_repo(repository, private=not public, exist_ok=True).repo_id
        # `private` applies only to a new repository.
        if not public and not hub.model_info(repository).private:
            raise ConfigError(f"{repository} already exists and is public. Pass --public, or choose another name.")
        commit = hub.upload_folder(
            repo_id=repository,
            folder_path=loaded.folder,
            allow_patterns=files,
            delete_patterns="weights-*/*",
            commit_message="Upload the router",
        )
    except (HfHubHTTPError, HTTPError, OSError, ValueError) as error:
        raise ConfigError(f"Cannot push to {repository}. It needs a write token (hf auth login): {error}") from error
    return commit.oid
