"""What the adapters for batch systems with a command line share."""

import os
import pwd
import re
import shlex
from abc import abstractmethod
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator

from glidepool.factory.sites.adapter import Adapter, Place, QueueFull, Request
from glidepool.factory.sites.shell import Outcome, Shell
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.settings import Line, Name, Section, Several, Site, matching

PER_CALL = 20  # pilots submitted in one call, which has one time-out
_MARK = "glidepool-pilot"  # a script prints this and a tag before each pilot's part of its output


def _may_become(user: str) -> str:
    try:
        uid = pwd.getpwnam(user).pw_uid
    except KeyError:
        raise ValueError(f"there is no account {user!r} on this machine") from None
    if uid == 0 or os.getuid() not in (0, uid):
        raise ValueError("only root can submit as another account, and never as root")
    return user


def _splits(words: str) -> str:
    """Refuse text that a shell could not split, such as that with an open quote."""
    shlex.split(words)
    return words


LocalUser = Annotated[Line, AfterValidator(_may_become)]
Words = Several[Annotated[Line, AfterValidator(_splits)]]


class Login(Section):
    """How to reach a batch system and submit to it. A VO may set these keys for itself."""

    ssh: (
        Annotated[
            str,
            matching(
                r"\w[\w.@-]*|ssh://[\w.@:\[\]-]+", "me@login.example.org, or ssh://me@host:port"
            ),
        ]
        | None
    ) = None
    """The submit host, as for your own `ssh`. Unset, it is this machine."""
    ssh_options: Words = ()
    """More options for `ssh`, such as `"-i ~/.ssh/pilots"`."""
    user: LocalUser | None = None
    """For root, without `ssh`: the account that submits. Unset, `nobody`."""
    preamble: Several[Line] = ()
    """Lines of `sh` that run on the submit host before its commands, such as
    `[". /etc/profile", "module load slurm"]`."""
    account: Line | None = None
    """The batch system's account that is charged."""
    partition: Line | None = None
    """The partition or queue. Unset, the site's default."""
    directives: Words = ()
    """More options for the submit command, such as `"--qos=long"`. They override ours."""
    folder: Line | None = None
    """Where pilots' output goes; nodes and submit host must both see it. Unset,
    `~/.glidepool-pilots`."""


class BatchSite(Login, Site):
    """The settings of a site whose batch system is driven through its commands."""

    per_vo: dict[Name, Login] = {}


class Batch(Adapter):
    """Runs a batch system's commands. A subclass only builds them and reads their output."""

    Settings = BatchSite
    settings: BatchSite
    submit_command: str
    excludes_nodes = True

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        login = self.settings
        self.directives = _words(login.directives)
        self.shell = Shell(
            login.ssh,
            _words(login.ssh_options),
            login.user,
            self.folder,
            login.timeout,
            preamble="\n".join(login.preamble),
        )

    @abstractmethod
    def options(self, request: Request) -> list[str]:
        """The submit command's options. Output goes to TAG.out in the current folder."""

    @abstractmethod
    def job_id(self, output: str) -> str | None:
        """The id in what the submit command printed, among banners and warnings."""

    def arguments(self, request: Request) -> list[str]:
        return [*self.options(request), *self.directives]

    def why_full(self, outcome: Outcome) -> str:
        """The site's words, if a submission failed only because we have too many jobs there."""
        return ""

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        for first in range(0, len(requests), PER_CALL):
            some = requests[first : first + PER_CALL]
            script = [self._enter_folder(), *map(self._submission, some)]
            outcome = self.shell.attempt(self.submit_command, "\n".join(script))
            said = _by_tag(outcome.output)
            ids = {tag: self.job_id(output) for tag, output in said.items()}
            yield from ((tag, site_id) for tag, site_id in ids.items() if site_id)
            unanswered = [tag for tag, site_id in ids.items() if not site_id]
            # The script stops at a refusal. Of an earlier pilot with no id nothing is certain.
            if outcome.failure and len(unanswered) == 1 and (words := self.why_full(outcome)):
                raise QueueFull(words)
            if outcome.failure:
                raise GlidepoolError(outcome.failure)
            if unanswered:
                last_words = " ".join(said[unanswered[0]].split())[-300:]
                raise GlidepoolError(f"{self.submit_command} gave no job id: {last_words}")

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        script = [self._enter_folder()]
        for pilot in pilots:
            if pilot.tag in outputs:
                script.append(
                    f"echo {_MARK} {pilot.tag}; tail -c 4000 {pilot.tag}.out 2>/dev/null; echo"
                )
            script.append(f"rm -f {pilot.tag}.out")
        return _by_tag(self.shell.run("fetching pilots' output", "\n".join(script)))

    def secrets(self) -> Sequence[str]:
        """The private keys that `ssh_options` names."""
        words = _words(self.settings.ssh_options)
        keys = [value for option, value in pairwise(words) if option == "-i"]
        return [os.path.expanduser(key) for key in keys]  # noqa: PTH111

    def close(self) -> None:
        self.shell.close()

    def _submission(self, request: Request) -> str:
        """Shell that submits one pilot, with its launcher on standard input, or else exits."""
        command = shlex.join([self.submit_command, *self.arguments(request)])
        return (
            f"echo {_MARK} {request.pilot.tag}\n"
            f"{command} <<'END_OF_LAUNCHER' || exit\n"
            f"{request.launcher}END_OF_LAUNCHER"
        )

    def _enter_folder(self) -> str:
        """Shell that changes to the folder for pilots' output, and makes it if need be."""
        if folder := self.settings.folder:
            quoted = shlex.quote(folder.removeprefix("~/"))
            return f'umask 077; cd "$HOME" 2>/dev/null; mkdir -p {quoted} && cd {quoted} || exit'
        # An account with no home uses a folder that every node has, though each may have its own.
        ours = '"$HOME/.glidepool-pilots"'
        return f"umask 077; {{ mkdir -p {ours} && cd {ours}; }} 2>/dev/null || cd /var/tmp"


def _words(lines: Sequence[str]) -> list[str]:
    return [word for line in lines for word in shlex.split(line)]


def _by_tag(output: str) -> dict[str, str]:
    """Cut a script's output at its marks, into each pilot's part."""
    _, *parts = re.split(rf"^{_MARK} (\S+)\n", output, flags=re.MULTILINE)
    tags = parts[::2]
    texts = parts[1::2]
    return {tag: text.strip() for tag, text in zip(tags, texts, strict=True)}
