"""The command-line interface: arguments, console output and exit codes."""

from amlscore.cli.process import main

__all__ = ["main"]
