"""The model card, and the verdict that it shares with the command line."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from swrouter_sdk.checkpoint import Checkpoint, Manifest
from swrouter_sdk.checkpoint.files import CARD
from swrouter_trainer.records import replacing

_MARK = "<!-- Written by swrouter-train. Delete this line to keep your edits. -->"


def templates(*, html: bool) -> Environment:
    loader = PackageLoader("swrouter_trainer")
    return Environment(
        loader=loader, autoescape=html, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )


def verdict(manifest: Manifest) -> str:
    validation = manifest.training["validation"]
    mean, low, high = (100 * value for value in validation["gain"])
    figures = (
        f"On {validation['rows']:,} validation rows it scored {100 * validation['score']:.1f}, against "
        f"{100 * validation['best_single_score']:.1f} for {validation['best_single']} "
        f"({mean:+.1f}; 95% interval {low:+.1f} to {high:+.1f})."
    )
    if manifest.training.get("added"):
        figures += f" That was before {', '.join(manifest.training['added'])} joined; run eval for the whole pool."
    if manifest.preferred is None:
        return f"Routing beats the best single model. {figures}"
    return (
        f"Routing did not clearly beat the best single model. {figures} So quality-first traffic goes to "
        f"{manifest.preferred}, and other models answer only under a cost_weight or as fallbacks."
    )


def write_card(checkpoint: Checkpoint) -> Checkpoint:
    """Write README.md, unless the folder has one that the user wrote."""
    path = checkpoint.folder / CARD
    if not path.exists() or _MARK.encode() in path.read_bytes():
        environment = templates(html=False)
        environment.filters["text"] = _as_markdown_text
        template = environment.get_template("card.md.jinja")
        with replacing(path) as file:
            file.write(template.render(mark=_MARK, manifest=checkpoint.manifest, verdict=verdict(checkpoint.manifest)))
    return checkpoint


def _as_markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_<>\[\]|&$~]", r"\\\g<0>", " ".join(text.split()))
