"""What all commands share: options made from their one definition, `--config`, and plain errors."""

import dataclasses
import inspect
import io
import logging
import os
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, TextIO, get_args

import typer

from streamboost.errors import OptionError, StreamBoostError
from streamboost.explain.wording import printable
from streamboost.options import check_of, help_of
from streamboost.runtime.settings import suggest

METAVARS = {"a field name": "<field>", "a list of field names": "<fields>"}
Command = Callable[..., None]

app = typer.Typer(
    help="Gradient-boosted trees that learn from data that never stops arriving.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"streamboost {version('streamboost')}")
        raise typer.Exit


@app.callback()
def top(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=print_version)] = False,
) -> None:
    pass


Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A checkpoint or a frozen predictor.")]


def command(*definitions: type, without: tuple[str, ...] = (), has_kafka: bool = False) -> Callable[[Command], Command]:
    """Add a function as a command, with `--config` and a flag for each field of the dataclasses in `definitions`.

    The function's `**options` receives only the flags that were given, so that a saved model can supply the rest.
    If it `has_kafka`, it also receives the [kafka] table of `--config`.
    """

    def add(function: Command) -> Command:
        own = [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
        own_names = {each.name for each in own}
        made = [each for kind in definitions for each in flags(kind) if each.name not in {*own_names, *without}]

        def call(context: typer.Context, config: Path | None, **values: object) -> None:
            values["kafka"] = context.meta["kafka"] if has_kafka else None
            function(**{name: value for name, value in values.items() if name in own_names or value is not None})

        about = "A TOML file that sets any of these options. Flags win over it."
        config = keyword("config", Path | None, typer.Option(help=about, is_eager=True, callback=read_config))
        context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
        parameters = [*own, *made, config, context]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(function.__name__, help=function.__doc__)(call)
        return function

    return add


def keyword(name: str, annotation: object, option: object) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[annotation, option]
    )


def flags(options: type) -> Iterator[inspect.Parameter]:
    helps = help_of(options)
    for field in dataclasses.fields(options):
        check, declared = check_of(field), get_args(field.type)[0]
        kind = str if check.is_duration or str in get_args(declared) else declared
        about = helps[field.name] + ("" if field.default is None else f"  [default: {field.default}]")
        callback: Callable[[list[str] | None], object] | None = split_names if kind == list[str] | None else None
        metavar = "<duration>" if check.is_duration else METAVARS.get(check.expected)
        if kind == list[float] | None:
            kind, callback, metavar = list[str] | None, split_numbers, "<numbers>"
        option = typer.Option(help=about, show_default=False, callback=callback, metavar=metavar)
        yield keyword(field.name, kind | None, option)


def split_names(values: list[str] | None) -> list[str] | None:
    """`--ignore a,b` is `--ignore a --ignore b`."""
    return [name for value in values for name in value.split(",")] if values else None


def split_numbers(values: list[str] | None) -> list[float] | None:
    try:
        return [float(each) for each in split_names(values) or ()] or None
    except ValueError:
        raise typer.BadParameter("expected numbers, such as 0.1,0.5,0.9") from None


def read_config(context: typer.Context, path: Path | None) -> None:
    """Make the file's keys the defaults of the command's options. Its [kafka] table goes to `context.meta`."""
    context.meta["kafka"] = {}
    if path is None:
        return
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise OptionError(f"{path} is not valid TOML: {error}") from None
    parameters = {each.name: each for each in context.command.params}
    parameters |= {
        spelling.lstrip("-").replace("-", "_"): each for each in context.command.params for spelling in each.opts
    }
    context.default_map = {}
    for key, value in config.items():
        if isinstance(value, dict):
            if key != "kafka":  # what it holds, such as security settings, would be ignored
                raise OptionError(f"{path} has a table [{key}]. Options go at the top, and Kafka's settings in [kafka]")
            context.meta[key] = value
            continue
        if (parameter := parameters.get(key.replace("-", "_"))) is None:
            hint = suggest(key, [str(name) for name in parameters])
            raise OptionError(f"{path} sets {key!r}, which is no option of {context.info_name}.{hint}")
        # As text, a value meets the same checks as a flag: 2.5 is no whole number.
        texts = [str(each) for each in (value if isinstance(value, list) else [value])]
        takes_many = parameter.multiple or parameter.nargs == -1
        context.default_map[str(parameter.name)] = texts if takes_many else ",".join(texts)


class LogLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the live view stands in for sys.stderr to keep lines above itself.
        line = record.getMessage() if sys.stderr.isatty() else self.format(record)
        print(printable(line), file=sys.stderr, flush=True)


def buffered(stream: TextIO) -> TextIO:
    """Under PYTHONUNBUFFERED, `print` drops the rest of a write that a signal cuts short. A buffer writes it all."""
    if stream not in (sys.__stdout__, sys.__stderr__) or not isinstance(getattr(stream, "buffer", None), io.RawIOBase):
        return stream
    return open(stream.fileno(), "w", buffering=1, encoding=stream.encoding, errors=stream.errors, closefd=False)


def main(arguments: list[str] | None = None) -> None:
    sys.stdout, sys.stderr = buffered(sys.stdout), buffered(sys.stderr)
    logger = logging.getLogger("streamboost")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler := LogLines())
    try:
        app(arguments, prog_name="streamboost")
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except StreamBoostError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    finally:
        logger.removeHandler(handler)


def fail(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(1)
