"""Terminal output. Text from users and models stays text: no markup, and no control sequences."""

import re

from rich.console import Console

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def show(text: str = "", *, style: str | None = None, end: str = "\n", stderr: bool = False) -> None:
    Console(stderr=stderr).out(_CONTROLS.sub("", text), style=style, end=end, highlight=False)


def show_error(error: Exception) -> None:
    show(f"Error: {error}", style="red", stderr=True)


def excerpt(text: str, width: int = 70) -> str:
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"
