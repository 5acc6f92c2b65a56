"""The `streamboost` command. It parses, calls and prints: whatever it can do is a Python call too."""

from streamboost.cli import subcommands
from streamboost.cli.app import main

__all__ = ["main", "subcommands"]  # importing the commands adds them to the app
