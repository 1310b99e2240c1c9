"""The commands for using a pool from another machine."""

from pathlib import Path
from typing import TextIO

import click

from glidepool.frontend.cli.common import pool, say
from glidepool.pool import units

LONGEST_TOKEN = 100_000  # letters


@click.command()
@click.argument("user", required=False)
@click.option(
    "--for", "seconds", type=units.seconds, default="365 d", show_default=True, metavar="TIME"
)
@click.option("--revoke", is_flag=True, help="End the user's token instead.")
def token(user: str | None, seconds: float, revoke: bool) -> None:
    """Print a token with which USER can work from another machine.

    It lets its holder run programs on this machine as that account. The user's earlier token
    stops working.
    """
    if revoke:
        pool().revoke_token(user)
        say("The token no longer works.")
        return
    click.echo(pool().issue_token(user, seconds))
    say("Send this privately. Its user saves it in a file, and runs: glidepool login FILE")


@click.command()
@click.argument("file", type=click.File(encoding="utf-8-sig", errors="replace"))
def login(file: TextIO) -> None:
    """Use the pool whose token is in FILE, or - for standard input."""
    who = pool().log_in(file.read(LONGEST_TOKEN))
    click.echo(f"You are {who}. To stop, delete {pool().home.login}")


@click.command()
@click.argument("task", type=click.IntRange(1, 10**9 - 1))
@click.option(
    "--to", type=click.Path(file_okay=False, path_type=Path), default=".", help="By default, here."
)
@click.option("--remove", is_flag=True, help="Then delete the task's files on the pool's machine.")
def fetch(task: int, to: Path, remove: bool) -> None:
    """Copy a task's outputs from the pool's machine."""
    fetched = pool().fetch(task, to, remove)
    click.echo(f"{units.count(len(fetched), 'file')} fetched.")


COMMANDS = [token, login, fetch]
