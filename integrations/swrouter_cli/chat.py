"""`swrouter chat`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from swrouter_cli.terminal import show, show_error
from swrouter_sdk import Chunk, Reply, SWRouter
from swrouter_sdk.errors import InvalidRequestError, ProviderError


def converse(router: SWRouter, *, system: str | None, max_tokens: int | None) -> bool:
    """Answer questions until input ends. A turn that fails is left out of the history. True if none failed."""
    history: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    previous_model, all_answered = None, True
    for question in _questions():
        messages = [*history, {"role": "user", "content": question}]
        try:
            with contextlib.closing(router.stream(messages, previous_model=previous_model, max_tokens=max_tokens)) as s:
                reply = _print_stream(s)
        except (InvalidRequestError, ProviderError) as error:
            show()
            show_error(error)
            all_answered = False
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            show("\n[stopped]\n", style="dim")
        else:
            history, previous_model = [*messages, reply.message], reply.model
    return all_answered


def _questions() -> Iterator[str]:
    if not sys.stdin.isatty():
        for line in sys.stdin:
            if question := line.lstrip("\ufeff").strip():
                show(f"> {question}", style="bold")
                yield question
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (gives `input` line editing where it exists)
    show("Ctrl-C stops an answer. Ctrl-D quits.", style="dim")
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            if question := input("> ").strip():
                yield question
    show()


def _print_stream(chunks: Iterator[Chunk]) -> Reply:
    chunk = next(chunks)
    show(_summary(chunk), style="cyan")
    while chunk.reply is None:
        show(chunk.reasoning, style="dim", end="")
        show(chunk.text, end="")
        chunk = next(chunks)
    show(" [cut at max_tokens]\n" if chunk.reply.finish_reason == "length" else "\n", style="dim")
    return chunk.reply


def _summary(chunk: Chunk) -> str:
    selection = chunk.decision.selection
    turn = selection.conversation.current
    kept = ", ".join(map(str, selection.kept)) or "none"
    failed = "".join(f" | {attempt.model} failed: {attempt.kind}" for attempt in chunk.attempts)
    return f"[turn {turn} | {chunk.model} | kept: {kept} | routed in {chunk.decision.seconds * 1000:.1f} ms{failed}]"
