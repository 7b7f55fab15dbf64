"""The flag that moves a command's heavy work onto a Ray cluster."""

import click

ray_option = click.option(
    "--ray",
    metavar="ADDRESS",
    help="Work on the Ray cluster at HOST:PORT, or `auto`. This machine must be one of its nodes.",
)
"""The command receives `ray: str | None`."""
