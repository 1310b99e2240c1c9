"""What the adapters for batch systems with a command line share."""

import os
import pwd
import re
import shlex
from abc import abstractmethod
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator

from glidepool.factory.sites import directives
from glidepool.factory.sites.adapter import Adapter, NotSubmitted, Place, QueueFull, Request
from glidepool.factory.sites.shell import Outcome, Shell
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Origin, Pilot
from glidepool.pool.settings import Line, Name, Section, Several, Site, matching

PER_CALL = 20  # pilots submitted in one call, which has one time-out
_CUT_OFF = 128  # from this status on, a signal or ssh has ended the script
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
    """More options for the submit command, such as `"--qos=long"`. They override ours. A line may
    begin with `#SBATCH` or `#$`, as in a job script."""
    folder: Line | None = None
    """Where pilots' output goes; nodes and submit host must both see it. Unset,
    `~/.glidepool-pilots`."""


class BatchSite(Login, Site):
    """The settings of a site whose batch system is driven through its commands."""

    per_vo: dict[Name, Login] = {}

    def logins(self) -> list[Login]:
        """The site's own keys, and those that each VO has set."""
        return [self, *self.per_vo.values()]


class Batch(Adapter):
    """Runs a batch system's commands. A subclass only builds them and reads their output."""

    Settings = BatchSite
    settings: BatchSite
    submit_command: str
    directive_prefix: str
    lost_answer: re.Pattern[str]
    """What the submit command says if the job may be queued after all. Its status does not tell."""
    excludes_nodes = True

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        login = self.settings
        self.directives = directives.words(login.directives, self.directive_prefix)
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

    def ways(self, request: Request) -> list[list[str]]:
        """The arguments to submit with. Each is tried if the site refuses the one before."""
        return [self.arguments(request)]

    def prepare(self, requests: Sequence[Request]) -> Sequence[Request]:
        """Ask the site whatever must be known before these are submitted, and fit them to it."""
        return requests

    def why_full(self, outcome: Outcome) -> str:
        """The site's words, if a submission failed only because we have too many jobs there."""
        return ""

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        try:
            left = {request.pilot.tag: request for request in self.prepare(requests)}
        except GlidepoolError as error:
            raise NotSubmitted(str(error)) from error
        ways = {tag: self.ways(request) for tag, request in left.items()}
        while left:
            some = list(left)[:PER_CALL]
            script = [self._submission(left[tag], ways[tag][0]) for tag in some]
            try:
                outcome = self.shell.attempt(
                    self.submit_command, "\n".join([self._enter_folder(), *script])
                )
            except GlidepoolError as error:
                raise NotSubmitted(str(error), in_doubt=some) from error
            said = _by_tag(outcome.output)
            for tag, output in said.items():
                if site_id := self.job_id(output):
                    del left[tag]
                    yield tag, site_id
            if untaken := [tag for tag in some if tag in left]:
                refused = self._refused(untaken, said, outcome)
                del ways[refused][0]
                if not ways[refused]:
                    raise NotSubmitted(outcome.failure)

    def _refused(self, untaken: Sequence[str], said: dict[str, str], outcome: Outcome) -> str:
        """The tag of the pilot at whose plain refusal the script stopped. For all else it raises."""
        if not said:  # the login, the preamble or the folder failed
            raise NotSubmitted(outcome.failure)
        first = untaken[0]
        if not outcome.failure:
            last_words = " ".join(said.get(first, "").split())[-300:]
            raise NotSubmitted(f"{self.submit_command} gave no job id: {last_words}", untaken)
        if not 0 < outcome.status < _CUT_OFF:
            raise NotSubmitted(outcome.failure, untaken)
        tried = [tag for tag in untaken if tag in said]
        # Of an earlier pilot that got no id, nothing is certain.
        if tried != [list(said)[-1]] or self.lost_answer.search(outcome.failure):
            raise NotSubmitted(outcome.failure, tried)
        if words := self.why_full(outcome):
            raise QueueFull(words)
        return first

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        # A folder that cannot be entered has no output, and must not keep pilots from ending.
        script = [self._enter_folder(or_else="exit 0")]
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

    def _submission(self, request: Request, arguments: Sequence[str]) -> str:
        """Shell that submits one pilot, with its launcher on standard input, or else exits."""
        command = shlex.join([self.submit_command, *arguments])
        # sbatch ends with 255 for a bad option, which would pass for ssh's broken connection.
        return (
            f"echo {_MARK} {request.pilot.tag}\n"
            f"{command} <<'END_OF_LAUNCHER' || exit $(($? == 255 ? 1 : $?))\n"
            f"{request.launcher}END_OF_LAUNCHER"
        )

    def _enter_folder(self, or_else: str = "exit") -> str:
        """Shell that changes to the folder for pilots' output, and makes it if need be."""
        if folder := self.settings.folder:
            quoted = shlex.quote(folder.removeprefix("~/"))
            return (
                f'umask 077; cd "$HOME" 2>/dev/null; mkdir -p {quoted} && cd {quoted} || {or_else}'
            )
        # An account with no home uses a folder that every node has, though each may have its own.
        ours = '"$HOME/.glidepool-pilots"'
        return f"umask 077; {{ mkdir -p {ours} && cd {ours}; }} 2>/dev/null || cd /var/tmp"


def anywhere(request: Request) -> Request:
    """The request with no wishes about nodes, but that a probe keeps the node that it is to test.

    A pilot that lands on a banned node is turned away there.
    """
    pilot = request.pilot
    if pilot.origin is not Origin.PROBE:
        pilot = replace(pilot, node=None)
    return replace(request, pilot=pilot, avoid=frozenset())


def _words(lines: Sequence[str]) -> list[str]:
    return [word for line in lines for word in shlex.split(line)]


def _by_tag(output: str) -> dict[str, str]:
    """Cut a script's output at its marks, into each pilot's part."""
    _, *parts = re.split(rf"^{_MARK} (\S+)\n", output, flags=re.MULTILINE)
    tags = parts[::2]
    texts = parts[1::2]
    return {tag: text.strip() for tag, text in zip(tags, texts, strict=True)}
