"""`run`: build, fit and evaluate in one go."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from swrouter_sdk.checkpoint import Checkpoint
from swrouter_trainer.building import Built, build
from swrouter_trainer.errors import DataError
from swrouter_trainer.evaluation import evaluate
from swrouter_trainer.fitting import fit
from swrouter_trainer.judges import Judge
from swrouter_trainer.recipe import Recipe
from swrouter_trainer.records import Source
from swrouter_trainer.report import Report


class Run(NamedTuple):
    built: Built
    checkpoint: Checkpoint
    report: Report


def run(
    logs: Source | Iterable[Source],
    *,
    out: Source,
    judge: str | Judge,
    settings: Mapping[str, Any] | None = None,
    on_built: Callable[[Built], None] | None = None,
    **options: Any,
) -> Run:
    """From chat logs to `out`/checkpoint and `out`/report.html.

    `settings` are `fit`'s, and `options` are `build`'s. `on_built` hears what was spent and skipped, even if
    the rows then prove too few to fit.
    """
    settings = settings or {}
    # Mistakes should show before any call is paid for.
    if not Recipe.with_defaults(**settings).holdout or options.get("dry_run"):
        raise DataError("run needs a holdout above 0 to report on. For a dry run, call build.")
    built = build(logs, out=out, judge=judge, **options)
    if on_built:
        on_built(built)
    checkpoint = fit(built.rows, out=Path(out, "checkpoint"), window=options.get("window"), **settings)
    report = evaluate(built.rows, checkpoint=checkpoint.folder, variants=built.variants, window=options.get("window"))
    report.save(out)
    return Run(built, checkpoint, report)
