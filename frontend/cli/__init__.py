"""The `glidepool` command.

Commands import what they need as they run, so that `--help` is quick.
"""

import atexit
import gc
import os
import re
import signal
import sys
from typing import Any

import click

from glidepool.frontend.cli.commands import (
    change,
    data,
    follow,
    monitor,
    node,
    pool,
    remote,
    share,
    site,
    submit,
)
from glidepool.pool.errors import GlidepoolError

SECTIONS: dict[str, list[click.Command]] = {
    "Jobs": [*submit.COMMANDS, *follow.COMMANDS, *change.COMMANDS],
    "Data": data.COMMANDS,
    "The pool": pool.COMMANDS,
    "Seeing the pool": monitor.COMMANDS,
    "Sites and nodes": [*site.COMMANDS, *node.COMMANDS],
    "Fair share": share.COMMANDS,
    "From another machine": remote.COMMANDS,
}
# These are HTCondor's own codes for a daemon that cannot be reached.
_NO_ANSWER = re.compile(r"^condor_\w+ failed: .*(SECMAN:20(07|11)|CEDAR:6001)")
_NO_ANSWER_HINT = (
    "One of HTCondor's daemons does not answer. "
    "It may be restarting: try again, or run glidepool doctor."
)
_NO_BINDINGS = (
    "a pool on this machine needs Linux and the Python package htcondor. "
    "To use a pool on another: glidepool login FILE"
)


class Commands(click.Group):
    """The top command. It lists the others by section, and turns their errors into messages."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            rows = [(f"{command.name:12}", command.get_short_help_str(62)) for command in commands]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GlidepoolError as error:
            message = str(error)
            if _NO_ANSWER.search(message):
                message += f"\n{_NO_ANSWER_HINT}"
            raise click.ClickException(message) from error
        except ModuleNotFoundError as error:
            if error.name != "classad2":
                raise
            raise click.ClickException(_NO_BINDINGS) from error
        except BrokenPipeError:
            # Python flushes standard output as it exits, which must not meet the closed pipe again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)
        except OSError as error:
            message = str(error.strerror or error)
            if error.filename:
                message = f"{error.filename}: {message}"
            raise click.ClickException(message) from error


@click.group(
    "glidepool",
    cls=Commands,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="glidepool")
def main() -> None:
    """Run HTCondor jobs on pilots, at whatever sites you can reach.

    A pool lives in $GLIDEPOOL_HOME, by default ~/.local/state/glidepool.
    To see it all in a minute: glidepool demo
    """
    # Python would otherwise search all its objects for garbage as it exits, which takes 20 ms.
    atexit.register(gc.freeze)
