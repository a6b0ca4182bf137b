"""The commands, and the conversion of an exception to an error message and an exit status."""

import errno
import io
import os
import stat
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import fastmlp
from fastmlp.cli import terminal
from fastmlp.cli.evaluate import evaluate
from fastmlp.cli.export import export
from fastmlp.cli.inspect import inspect
from fastmlp.cli.predict import predict
from fastmlp.cli.trace import trace
from fastmlp.cli.train import train

INTERRUPTED_STATUS, BROKEN_PIPE_STATUS = 130, 141  # As shells report SIGINT and SIGPIPE.

# Plain help, as Rich takes longer to import than all the rest.
app = typer.Typer(add_completion=False, rich_markup_mode=None)
for command in (train, predict, evaluate, inspect, export, trace):
    app.command(short_help=command.__doc__)(command)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def print_overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Train a neural network on a table, see how good it is, and put it to use.

    To try it: fastmlp train --demo digits
    """
    if version or context.invoked_subcommand is None:
        print(f"fastmlp {fastmlp.__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. FASTMLP_DEBUG=1 brings tracebacks back."""
    command = typer.main.get_command(app)
    _configure_output_encoding()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: terminal.print_note(str(message))
            argument_list = list(sys.argv[1:] if arguments is None else arguments)
            with command.make_context("fastmlp", argument_list) as context:
                command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        terminal.print_error(f"{' '.join(error.format_message().split())} (See --help.)")
        return error.exit_code
    except KeyboardInterrupt:
        terminal.print_status("Interrupted.")
        return INTERRUPTED_STATUS
    except Exception as error:
        if _is_broken_pipe(error):
            # Python flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return BROKEN_PIPE_STATUS
        if os.environ.get("FASTMLP_DEBUG"):
            raise
        terminal.print_error(_format_error(error))
        return 1
    return 0


def _configure_output_encoding() -> None:
    """Write redirected output in UTF-8, as Python 3.15 does, and escape unencodable characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            keeps_encoding = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(
                encoding=None if keeps_encoding else "utf-8", errors="backslashreplace"
            )


def _is_broken_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        # Windows reports a write to a closed pipe as an invalid argument.
        return error.filename is None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Try fewer rows, or a smaller network."
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error} (FASTMLP_DEBUG=1 shows where.)"
