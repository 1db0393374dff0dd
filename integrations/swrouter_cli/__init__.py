"""The `swrouter` command."""

from swrouter_cli.app import main

__all__ = ["main"]
