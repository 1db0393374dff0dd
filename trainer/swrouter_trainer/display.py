"""Results on the terminal. Names from users' files stay text."""

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from swrouter_cli.terminal import show

if TYPE_CHECKING:
    from swrouter_sdk.checkpoint import Checkpoint
    from swrouter_trainer.building import Built
    from swrouter_trainer.report import Report

_PIPED_WIDTH = 200


def show_built(built: "Built", *, dry_run: bool = False) -> None:
    lines = [
        [name, f"{spend.calls:,}", f"{spend.input_tokens:,}", f"{spend.output_tokens:,}", _dollars(spend.dollars)]
        for name, spend in built.spend.items()
    ]
    title = f"{'Estimated new' if dry_run else 'New'} calls for {built.turns:,} turns"
    _show_table(title, ["", "Calls", "Input tokens", "Output tokens", "Dollars"], lines)
    for line in built.skipped.lines():
        show(f"Skipped: {line}", style="yellow")
    if dry_run:
        return
    if built.verdicts:
        show(f"The judge gave a valid score in {built.valid_verdicts:,} of {built.verdicts:,} replies.")
    for path in (built.rows, *built.variants.values()):
        show(f"Wrote {path}")


def show_checkpoint(checkpoint: "Checkpoint") -> None:
    from swrouter_trainer.card import verdict

    show(verdict(checkpoint.manifest))
    show(f"Wrote {checkpoint.folder}")


def show_report(report: "Report") -> None:
    for table in report.tables():
        _show_table(*table)
    for note in report.notes:
        show(note, style="yellow")
    show(report.verdict, style="bold")


def _dollars(amount: float | None) -> str:
    return "no prices" if amount is None else f"{amount:,.4f}"


def _show_table(title: str, header: list[str], lines: list[list[str]]) -> None:
    def text(cell: str) -> Text:
        return Text("".join(filter(str.isprintable, cell)))

    columns = [Column(text(name), justify="right" if at else "left", overflow="fold") for at, name in enumerate(header)]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for line in lines:
        table.add_row(*map(text, line))
    show(title, style="bold", end="")
    console = Console()
    (console if console.is_terminal else Console(width=_PIPED_WIDTH)).print(table)
