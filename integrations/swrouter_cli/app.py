"""The commands and their options. Each imports its work when it runs, so that `--help` is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from swrouter_cli.terminal import run_command

if TYPE_CHECKING:
    from swrouter_sdk import SWRouter

app = typer.Typer(
    help="Pick the earlier turns that matter and the best model in your pool.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
pool_app = typer.Typer(help="Start and check the servers of a pool.", no_args_is_help=True)
app.add_typer(pool_app, name="pool")

Config = Annotated[
    Path | None, typer.Option("--config", "-c", help="A pool file. Default: two toy-sized SmolLM2 models, in process.")
]
Checkpoint = Annotated[str | None, typer.Option(help="A trained router: a folder or a Hub id.")]
PoolFile = Annotated[Path, typer.Argument(help="A pool file.")]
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


@app.command()
def serve(
    config: Config = None,
    checkpoint: Checkpoint = None,
    cost_weight: CostWeight = None,
    host: Annotated[str, typer.Option(help="Anything but loopback needs SWROUTER_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8080,
    workers: Annotated[int, typer.Option(min=1, help="Processes. Use one for each core.")] = 1,
    name: Annotated[str | None, typer.Option(help="The model name that routes. Default: swrouter.")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="A Host header to accept. Repeatable.")] = None,
    allow_origin: Annotated[list[str] | None, typer.Option(help="A web origin that may call. Repeatable.")] = None,
    max_body_bytes: Annotated[int | None, typer.Option(min=1, help="The largest request. Default: 20 MB.")] = None,
    max_requests: Annotated[
        int | None, typer.Option(min=1, help="Requests in progress in a worker; more get 503. Default: 256.")
    ] = None,
    conversation_log: Annotated[
        Path | None, typer.Option(help="Append each answered turn, with its text, to this JSONL file.")
    ] = None,
    shutdown_timeout: Annotated[int, typer.Option(min=0, help="Seconds to let answers finish on exit.")] = 300,
) -> None:
    """Serve the pool as one OpenAI-compatible model. Set SWROUTER_API_KEY to demand a key."""
    from swrouter_server.run import serve

    settings = _given(
        name=name,
        allowed_hosts=allow_host,
        allowed_origins=allow_origin,
        max_body_bytes=max_body_bytes,
        max_requests=max_requests,
        conversation_log=conversation_log,
    )
    router = _given(path=config, checkpoint=checkpoint, cost_weight=cost_weight)
    serve(router, settings, host=host, port=port, workers=workers, shutdown_timeout=shutdown_timeout)


@pool_app.command()
def up(
    pool: PoolFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the commands, and start nothing.")] = False,
    log_dir: Annotated[Path | None, typer.Option(help="Where the servers' logs go. Default: a new folder.")] = None,
) -> None:
    """Start a vLLM server for each local entry, and stop them all on exit."""
    from swrouter_cli.supervisor import pool_up
    from swrouter_sdk.pool import load_pool

    raise typer.Exit(0 if pool_up(load_pool(pool).endpoints, dry_run=dry_run, log_dir=log_dir) else 1)


@pool_app.command()
def check(
    pool: PoolFile,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for each call.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Report each endpoint's reachability, latency, context length and capabilities."""
    from swrouter_cli.check import check_pool
    from swrouter_sdk.pool import load_pool

    raise typer.Exit(0 if check_pool(load_pool(pool).endpoints, timeout=timeout, as_json=as_json) else 1)


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _router(config: Path | None, **overrides: Any) -> "SWRouter":
    from swrouter_sdk import SWRouter

    return SWRouter.from_config(config, **_given(**overrides))


def main() -> None:
    run_command(app, "swrouter")
