"""The commands and their options. Each imports its work when it runs, so that `--help` is instant."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import swrouter_trainer as trainer
from swrouter_cli.terminal import run_command
from swrouter_trainer.window.command import fit_window

if TYPE_CHECKING:
    from swrouter_sdk import SimilarityWindow

app = typer.Typer(
    help="From your chat logs to a trained router, and a report on whether routing pays.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Logs = Annotated[list[str], Argument(help="Chat logs: JSON, JSONL or Parquet files, folders, or Hub dataset ids.")]
Rows = Annotated[str, Argument(help="Scored rows, a CSV of scores, or a folder of lm-evaluation-harness logs.")]
Folder = Annotated[Path, Option("--out", "-o", file_okay=False, help="The folder to write.")]
Judge = Annotated[
    str,
    Option(help="A model in the pool, a pool file with one endpoint, file.py:function, or reference-similarity."),
]
Config = Annotated[
    Path | None, Option("--config", "-c", help="A pool file. Default: two toy-sized SmolLM2 models, in process.")
]
WindowConfig = Annotated[Path | None, Option("--config", "-c", help="For imported scores, the pool file to be served.")]
Variants = Annotated[
    list[str] | None, Option("--variant", help="Also build another window: full, current, adjacent:0.3. Repeatable.")
]
Samples = Annotated[int, Option(min=1, help="Answers from each model to each prompt.")]
Temperature = Annotated[float | None, Option(min=0, help="Default: the endpoint's own, or else 0.2.")]
MaxTokens = Annotated[int | None, Option(min=1, help="The longest answer.")]
Limit = Annotated[int | None, Option(min=1, help="Stop after this many turns.")]
DryRun = Annotated[bool, Option("--dry-run", help="Call nothing. Estimate the calls, tokens and dollars.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Work on this Ray cluster.")]
Recipe = Annotated[Literal["default", "paper"] | None, Option(help="paper fine-tunes the encoder, as published.")]
Holdout = Annotated[float | None, Option(help="The share of conversations kept for eval. Default: 0.2; paper 0.3.")]
Seed = Annotated[int | None, Option(help="Default: 0.")]
Scale = Annotated[
    tuple[float, float] | None, Option(metavar="LOW HIGH", help="The scores' range, unless it is 0 to 1 or 1 to 10.")
]


@app.command()
def run(
    logs: Logs,
    out: Folder,
    judge: Judge,
    config: Config = None,
    variants: Variants = None,
    samples: Samples = 1,
    temperature: Temperature = None,
    max_tokens: MaxTokens = None,
    limit: Limit = None,
    dry_run: DryRun = False,
    ray: Ray = None,
    recipe: Recipe = None,
    holdout: Holdout = None,
    seed: Seed = None,
) -> None:
    """Build, fit and evaluate: from chat logs to a checkpoint and a report."""
    from swrouter_trainer import display

    if dry_run:
        build(logs, out, judge, config, variants, samples, temperature, max_tokens, limit, dry_run)
        return
    result = trainer.run(
        logs,
        out=out,
        judge=judge,
        settings={"recipe": recipe, "holdout": holdout, "seed": seed},
        on_built=display.show_built,
        pool=config,
        variants=variants or (),
        samples=samples,
        temperature=temperature,
        max_tokens=max_tokens,
        limit=limit,
        ray=ray,
    )
    display.show_checkpoint(result.checkpoint)
    display.show_report(result.report)
    typer.echo(f"Wrote {out / 'report.html'}")


@app.command()
def build(
    logs: Logs,
    out: Folder,
    judge: Judge,
    config: Config = None,
    variants: Variants = None,
    samples: Samples = 1,
    temperature: Temperature = None,
    max_tokens: MaxTokens = None,
    limit: Limit = None,
    dry_run: DryRun = False,
    ray: Ray = None,
) -> None:
    """Have every model answer each turn, and judge the answers. Run it again to resume."""
    from swrouter_trainer import display

    options = {"samples": samples, "temperature": temperature, "max_tokens": max_tokens, "limit": limit, "ray": ray}
    built = trainer.build(logs, out=out, judge=judge, pool=config, variants=variants or (), dry_run=dry_run, **options)
    display.show_built(built, dry_run=dry_run)


@app.command("import")
def import_scores(
    rows: Rows,
    out: Annotated[Path, Option("--out", "-o", dir_okay=False, help="The JSONL file to write.")],
    scale: Scale = None,
) -> None:
    """Turn ready scores into rows. fit and eval also read them directly."""
    read = trainer.read_rows(rows, scale=scale)
    trainer.write_rows(read, out)
    typer.echo(f"Wrote {len(read):,} rows to {out}")


@app.command()
def fit(
    rows: Rows,
    out: Folder,
    add_to: Annotated[str | None, Option(metavar="CHECKPOINT", help="Add the rows' new models to this one.")] = None,
    config: WindowConfig = None,
    scale: Scale = None,
    recipe: Recipe = None,
    loss: Annotated[Literal["contrastive", "kl"] | None, Option(help="kl is ZOOTER.")] = None,
    sample_llm_weight: Annotated[float | None, Option(help="0 switches that loss off. Default: 1.")] = None,
    sample_sample_weight: Annotated[float | None, Option(help="0 switches that loss off. Default: 1.")] = None,
    holdout: Holdout = None,
    seed: Seed = None,
    encoder: Annotated[str | None, Option(help="The encoder that the paper recipe fine-tunes.")] = None,
    prompt_tokens: Annotated[int | None, Option(help="How much of a prompt it reads. Default: 512.")] = None,
    steps: Annotated[int | None, Option(help="Default: by the number of rows; paper 1,000.")] = None,
    batch_size: Annotated[int | None, Option(help="Over all processes. Default: 256; paper 16.")] = None,
    learning_rate: Annotated[float | None, Option(help="Default: 3e-3; paper 5e-5.")] = None,
    clusters: Annotated[int | None, Option(help="Groups for the sample-sample loss. Default: 16; paper 5.")] = None,
) -> None:
    """Train a router on scored rows."""
    from swrouter_trainer import display

    settings: dict[str, Any] = {
        "recipe": recipe,
        "loss": loss,
        "sample_llm_weight": sample_llm_weight,
        "sample_sample_weight": sample_sample_weight,
        "holdout": holdout,
        "seed": seed,
        "encoder": encoder,
        "prompt_tokens": prompt_tokens,
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "clusters": clusters,
    }
    if add_to and any(value is not None for value in settings.values()):
        raise typer.BadParameter("it keeps the checkpoint's settings. Remove the others.", param_hint="--add-to")
    read, window = trainer.read_rows(rows, scale=scale), _window(config)
    if add_to:
        checkpoint = trainer.add_models(read, checkpoint=add_to, out=out, window=window)
    else:
        checkpoint = trainer.fit(read, out=out, window=window, **settings)
    if os.environ.get("RANK", "0") == "0":
        display.show_checkpoint(checkpoint)


@app.command("eval")
def evaluate(
    rows: Rows,
    checkpoint: Annotated[str, Option(help="A folder or a Hub id.")],
    out: Annotated[Path, Option("--out", "-o", file_okay=False, help="Where report.html and report.json go.")] = Path(),
    train: Annotated[str | None, Option(help="The training rows, if ROWS is a separate test set.")] = None,
    variants: Annotated[list[Path] | None, Option("--variant", help="Rows built with another window.")] = None,
    config: WindowConfig = None,
    scale: Scale = None,
) -> None:
    """Compare a checkpoint with single models and other routers, on rows that it has not seen."""
    from swrouter_trainer import display

    report = trainer.evaluate(
        trainer.read_rows(rows, scale=scale),
        checkpoint=checkpoint,
        train=trainer.read_rows(train, scale=scale) if train else None,
        variants={path.stem.removeprefix("rows-"): path for path in variants or ()},
        window=_window(config),
    )
    display.show_report(report)
    typer.echo(f"Wrote {report.save(out)}")


@app.command()
def push(
    checkpoint: Annotated[Path, Argument(exists=True, file_okay=False, help="The checkpoint's folder.")],
    repository: Annotated[str, Argument(help="A Hub id, as in YOUR_NAME/router.")],
    public: Annotated[bool, Option("--public", help="Let anyone read it.")] = False,
) -> None:
    """Upload a checkpoint and its card to the Hugging Face Hub, privately."""
    typer.echo(f"Pushed {repository} at revision {trainer.push(checkpoint, repository, public=public)}")


app.command()(fit_window)


def _window(config: Path | None) -> "SimilarityWindow | None":
    from swrouter_sdk import SimilarityWindow
    from swrouter_trainer.building import as_pool, served_window

    return SimilarityWindow.from_settings(served_window(as_pool(config))) if config else None


def main() -> None:
    run_command(app, "swrouter-train")
