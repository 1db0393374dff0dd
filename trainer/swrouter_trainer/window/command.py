"""`swrouter-train fit-window`."""

from pathlib import Path
from typing import Annotated

import typer


def fit_window(
    out: Annotated[Path, typer.Option(help="The folder to write. Pass it to SimilarityWindow as weights=.")],
    dialogues: Annotated[list[Path] | None, typer.Argument(help="JSONL files of labelled dialogues.")] = None,
    encoder: Annotated[str | None, typer.Option(help='A Hub id, a folder or "multilingual".')] = None,
    built_in: Annotated[bool, typer.Option(help="Also learn from the dialogues that ship with SWRouter.")] = True,
    seed: int = 0,
) -> None:
    """Fit the learned window policy for an encoder, from labelled dialogues."""
    from swrouter_sdk.errors import require_extra

    require_extra("train", "sklearn")
    from rich import print as show
    from rich.table import Table

    from swrouter_sdk.encoders import load_encoder
    from swrouter_trainer.window import fit
    from swrouter_trainer.window.dialogues import BUILT_IN, read_dialogues

    labelled = read_dialogues([*(dialogues or ()), *(BUILT_IN if built_in else ())])
    weights, validation = fit.fit_window(labelled, load_encoder(encoder), seed=seed)
    weights.save(out)
    title = f"Loss/confusion (%) on held-out dialogues. The default is {weights.threshold}."
    table = Table("threshold", *validation[weights.threshold], title=title, box=None)
    for threshold, by_kind in validation.items():
        table.add_row(str(threshold), *(str(errors).replace(" ", "") for errors in by_kind.values()))
    show(table)
    typer.echo(f"Wrote {out}")
