"""Terminal output. Text from users and models stays text: no markup, and no control sequences."""

import io
import re
import sys
from collections.abc import Callable

from rich.console import Console

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def show(text: str = "", *, style: str | None = None, end: str = "\n", stderr: bool = False) -> None:
    Console(stderr=stderr).out(_CONTROLS.sub("", text), style=style, end=end, highlight=False)


def show_error(error: Exception) -> None:
    show(f"Error: {error}", style="red", stderr=True)


def run_command(app: Callable[..., object], name: str) -> None:
    """Run a command line. A user's mistake, or a full disk, is one line and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name=name)
    except Exception as error:
        from swrouter_sdk import SWRouterError

        if not isinstance(error, SWRouterError | OSError):
            raise
        show_error(error)
        sys.exit(1)


def excerpt(text: str, width: int = 70) -> str:
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"
