"""The command line. Commands import what they need as they run, so that help is instant."""

import atexit
import gc
import io
import os
import sys
from typing import Any

import click

from nearveil import __version__
from nearveil.cli.commands.ads import ads
from nearveil.cli.commands.demo import demo
from nearveil.cli.commands.gallery import enroll, gallery
from nearveil.cli.commands.generate import generate
from nearveil.cli.commands.index import build, info, update
from nearveil.cli.commands.interests import interests
from nearveil.cli.commands.judge import identify, verify
from nearveil.cli.commands.ledger import ledger
from nearveil.cli.commands.relay import relay
from nearveil.cli.commands.search import search
from nearveil.cli.commands.serve import serve
from nearveil.cli.commands.slot import slot
from nearveil.cli.commands.study import audit, evaluate
from nearveil.cli.commands.tag import tag
from nearveil.cli.commands.visits import profile, visits
from nearveil.cli.commands.watch import watch
from nearveil.cli.show.text import printable
from nearveil.errors import InputError, NearveilError

_JOBS: dict[str, list[click.Command]] = {
    "Start here": [demo],
    "Private search": [build, serve, search, update, info],
    "Private ads": [ads, interests, slot, tag, relay, ledger],
    "Browsing logs": [visits, profile, generate],
    "Identity": [enroll, gallery, identify, verify, watch, evaluate, audit],
}


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "out of memory"


class _Commands(click.Group):
    """Turns errors into one line and an exit status: 2 for bad input, 1 for any other failure."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, commands in _JOBS.items():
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
    commands=[command for commands in _JOBS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Example: nearveil demo",
)
@click.version_option(__version__, prog_name="nearveil")
def main() -> None:
    """Search a catalogue privately, show private ads, and tell whose browsing a log holds."""


def run() -> None:
    """Runs the command line, after tuning process-wide settings that a library must not touch."""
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
