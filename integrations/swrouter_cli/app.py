"""The commands and their options. Each imports its work when it runs, so that `--help` is instant."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from swrouter_sdk import SWRouter

app = typer.Typer(
    help="Pick the earlier turns that matter and the best model in your pool.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Config = Annotated[
    Path | None, typer.Option("--config", "-c", help="A pool file. Default: two toy-sized SmolLM2 models, in process.")
]
Checkpoint = Annotated[str | None, typer.Option(help="A trained router: a folder or a Hub id.")]
CostWeight = Annotated[float | None, typer.Option(min=0, help="Trade quality for price. 0 means best quality.")]


@app.command()
def chat(
    config: Config = None,
    checkpoint: Checkpoint = None,
    cost_weight: CostWeight = None,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
) -> None:
    """Chat in the terminal, or answer one question per line from a pipe."""
    from swrouter_cli.chat import converse

    router = _router(config, checkpoint=checkpoint, cost_weight=cost_weight)
    raise typer.Exit(0 if converse(router, system=system, max_tokens=max_tokens) else 1)


@app.command()
def explain(
    conversation: Annotated[Path, typer.Argument(help='JSON: a list of messages, or {"messages": [...]}.')],
    config: Config = None,
    checkpoint: Checkpoint = None,
    cost_weight: CostWeight = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the decision for each turn of a conversation, without calling a model."""
    from swrouter_cli.explain import read_messages, show

    messages = read_messages(conversation)
    show(_router(config, checkpoint=checkpoint, cost_weight=cost_weight), messages, as_json=as_json)


def _router(config: Path | None, **overrides: Any) -> "SWRouter":
    from swrouter_sdk import SWRouter

    return SWRouter.from_config(config, **{key: value for key, value in overrides.items() if value is not None})


def main() -> None:
    try:
        app(prog_name="swrouter")
    except Exception as error:
        from swrouter_cli.terminal import show_error
        from swrouter_sdk import SWRouterError

        if not isinstance(error, SWRouterError):
            raise
        show_error(error)
        sys.exit(1)
