"""A trained router: its format, its weights and its scores. Training and serving share this code."""

from swrouter_sdk.checkpoint.files import Checkpoint, load_checkpoint, save_checkpoint
from swrouter_sdk.checkpoint.head import Head
from swrouter_sdk.checkpoint.manifest import Manifest, TrainedModel
from swrouter_sdk.checkpoint.scorer import CheckpointScorer

__all__ = ["Checkpoint", "CheckpointScorer", "Head", "Manifest", "TrainedModel", "load_checkpoint", "save_checkpoint"]
