"""The `streamboost` command. It parses, calls and prints: whatever it can do is a Python call too."""

from importlib import import_module

from streamboost.cli.frame import run

# Each module adds its commands when it is imported. `--help` lists them in this order.
COMMAND_MODULES = ["files", "kafka", "inspection"]


def main(arguments: list[str] | None = None) -> None:
    for name in COMMAND_MODULES:
        import_module(f"streamboost.cli.{name}")
    run(arguments)
