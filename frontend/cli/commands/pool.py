"""The commands for whoever runs the pool."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glidepool.frontend.cli.common import pool, say
from glidepool.pool import units
from glidepool.pool.errors import GlidepoolError

if TYPE_CHECKING:
    from glidepool.pool.settings import Settings  # slow to import


@click.command()
def demo() -> None:
    """Show the whole story in a throw-away pool."""
    from glidepool.frontend import demo

    sys.exit(0 if demo.run() else 1)


@click.command()
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--yes", is_flag=True, help="Accept the address that is proposed.")
@click.option("--shared", is_flag=True, help="For root: a pool for all of this machine's users.")
def init(force: bool, yes: bool, shared: bool) -> None:
    """Write a first settings file.

    On a Slurm login node its site is the default partition; elsewhere, this machine.
    """
    from glidepool.frontend.admin import first_settings
    from glidepool.pool.home import SHARED, Home

    def approve(address: str) -> bool:
        question = (
            f"Workers can reach this machine at {address}. "
            "May the pool listen there, on three ports?"
        )
        return yes or (sys.stdin.isatty() and click.confirm(question, err=True))

    default = SHARED if shared else None
    home = Home(os.environ.get("GLIDEPOOL_HOME") or default)
    for note in first_settings.write(home, approve, force, shared):
        say(note)
    click.echo(f"Wrote {home.settings}. Next: glidepool up")


@click.command()
@click.argument(
    "file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
def check(file: Path | None) -> None:
    """Validate the pool's settings, or those in FILE."""
    from glidepool.factory import sites

    if not file:
        sites.require_settings(pool().home)
        file = pool().home.settings
    settings = sites.load_settings(file)
    parts = ((settings.sites, "site"), (settings.vos, "VO"), (settings.checks, "check"))
    summary = ", ".join(units.count(len(items), noun) for items, noun in parts)
    if file.exists():
        click.echo(f"{file} is valid: {summary}.")
    else:
        click.echo(f"No {file}; the defaults hold: {summary}.")
    _warn_of_doubts(settings)


def _warn_of_doubts(settings: "Settings") -> None:
    from glidepool.factory import sites
    from glidepool.pool import identity

    for doubt in identity.doubts(settings.pool) + sites.doubts(settings):
        say(f"Warning: {doubt}.")


@click.command()
def up() -> None:
    """Start whatever is not running, in the background."""
    from glidepool.factory import sites
    from glidepool.frontend.cli import progress_bars

    ours = pool()
    with progress_bars.steps() as progress:
        ours.up(progress)
    _warn_of_doubts(sites.pool_settings(ours.home))
    names = ", ".join(site["name"] for site in ours.status()["sites"])
    click.echo(f"The pool in {ours.home.path} is up. Sites: {names or 'none'}.")


@click.command()
@click.option("--drain", is_flag=True, help="Let running jobs finish first.")
@click.option("--now", is_flag=True, help="Stop running jobs; they run again after the next up.")
def down(drain: bool, now: bool) -> None:
    """Stop the pool and its pilots. Waiting jobs are kept."""
    was_up = pool().down(drain, now, say)
    click.echo("The pool is down." if was_up else "The pool was not running.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Save settings, keys, queue and ledger, even while the pool runs."""
    pool().back_up(file)
    click.echo(f"Wrote {file}. It holds the pool's keys: keep it to yourself.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Unpack a backup into an empty $GLIDEPOOL_HOME."""
    pool().restore(file)
    click.echo(f"Restored to {pool().home.path}. Next: glidepool up")


@click.command()
@click.option(
    "--stop-htcondor",
    is_flag=True,
    help="As it ends, stop HTCondor's daemons too. For a container, whose end would kill them.",
)
def factory(stop_htcondor: bool) -> None:
    """Run the factory in the foreground.

    It starts HTCondor's daemons if they are not running. Stopping it disturbs no job or pilot.
    """
    from glidepool.factory import service
    from glidepool.frontend.cli import progress_bars
    from glidepool.pool.condor import daemons

    home = pool().home
    service.serve(home, progress_bars.step_lines(), echo=True)
    if stop_htcondor:
        # A collector that is killed forgets the way to the jobs which started in its last second.
        daemons.stop(home)


@click.command(
    "exec", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def exec_(command: tuple[str, ...]) -> None:
    """Run a stock HTCondor tool against this pool.

    For example: glidepool exec -- condor_q -better-analyze 12.0
    """
    import shutil

    from glidepool.pool.condor.tools import Tools

    tools = Tools(pool().home)
    words = tools.command(command)
    environment = tools.environment()
    programs = tools.home.runtime / "bin"
    environment["PATH"] = f"{programs}:{environment.get('PATH', os.defpath)}"
    if not shutil.which(command[0], path=environment["PATH"]):
        raise GlidepoolError(f"there is no {command[0]}; HTCondor's tools are in {programs}")
    # Python ignores SIGPIPE, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(words[0], words, environment)


@click.command("pool-config")
def pool_config() -> None:
    """Print what an existing HTCondor pool needs to be fed."""
    from glidepool.frontend.admin import start

    click.echo(start.existing_pools_config(pool().home), nl=False)


@click.command("rotate-key")
def rotate_key() -> None:
    """Replace the key that signs tokens, stopping no job."""
    key = pool().rotate_key()
    click.echo(f"Tokens are now signed with {key}. The old key goes when its pilots have finished.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands in a shell.

    For bash, add to ~/.bashrc: eval "$(glidepool completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(
        context.find_root().command, {}, "glidepool", "_GLIDEPOOL_COMPLETE", f"{shell}_source"
    )


COMMANDS = [
    demo,
    init,
    check,
    up,
    down,
    backup,
    restore,
    factory,
    exec_,
    pool_config,
    rotate_key,
    completion,
]
