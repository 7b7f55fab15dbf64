"""The command line. Commands import what they need as they run, so that help is instant."""

import atexit
import gc
import io
import os
import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from nearveil import __version__
from nearveil.cli.show.text import printable
from nearveil.errors import InputError, NearveilError

_JOBS = {
    "Start here": ["demo"],
    "Private search": ["build", "serve", "search", "update", "info"],
    "Private ads": ["ads", "interests", "slot", "tag", "relay", "ledger"],
    "Browsing logs": ["visits", "profile", "generate"],
    "Identity": ["enroll", "gallery", "identify", "verify", "watch", "evaluate", "audit"],
}
_MODULES = {
    **{name: name for names in _JOBS.values() for name in names},
    **dict.fromkeys(["build", "update", "info"], "index"),
    **dict.fromkeys(["identify", "verify"], "judge"),
    **dict.fromkeys(["evaluate", "audit"], "study"),
    "profile": "visits",
    "enroll": "gallery",
}
"""The module of `nearveil.cli.commands` that defines each command."""


class _LazyCommands(UserDict[str, Any]):
    """Maps names to commands. It imports a command's module only when that command is looked up."""

    def __getitem__(self, name: str) -> Any:
        return getattr(import_module(f"nearveil.cli.commands.{self.data[name]}"), name)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "out of memory"


class _Commands(click.Group):
    """Turns errors into one line and an exit status: 2 for bad input, 1 for any other failure."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, names in _JOBS.items():
            commands = [self.commands[name] for name in names]
            with formatter.section(job):
                formatter.write_dl([(f"{c.name:9}", c.get_short_help_str(200)) for c in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has left
        except (NearveilError, OSError, MemoryError) as error:
            click.echo(f"Error: {printable(_cause(error))}", err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)


@click.group(
    cls=_Commands,
    commands=_LazyCommands(_MODULES),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Example: nearveil demo",
)
@click.version_option(__version__, prog_name="nearveil")
def main() -> None:
    """Search a catalogue privately, show private ads, and tell whose browsing a log holds."""


def run() -> None:
    """Run the command line, after tuning process-wide settings that a library must not touch."""
    # Importing NumPy and Polars sets off full collections, and so does exiting: 0.3 s in all.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # By default, idle BLAS threads spin for 20 ms on cores that other work needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Once a block this large is freed, glibc keeps smaller ones instead of mapping them anew.
    # That saves a broker 900 page faults in each search.
    bytes(8 << 20)
    # A letter that the terminal's encoding lacks is shown as an escape, as on standard error.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    main()
