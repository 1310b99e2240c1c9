"""An HTCondor-CE, or any remote schedd."""

import math
import os
import re
from collections.abc import Container, Sequence
from typing import Annotated, Self

import classad2
from pydantic import model_validator

from glidepool.factory.sites import credentials
from glidepool.factory.sites.adapter import Place, Request
from glidepool.factory.sites.via_schedd import SubmitLines, ViaSchedd, among
from glidepool.pool import network, programs
from glidepool.pool.condor.classads import NO_LOOKUP
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import HOST_PATTERN, FullPath, Line, Name, Site, matching

CE_PORT = 9619
# A CE's router keeps a job that asks for no GPU off slots with GPUs, but only if the job has no
# requirements, and condor_submit always gives it some. A bare schedd has no such rule.
_SPARES_GPUS = "(MY.RoutedJob =!= true || (MY.RequestGpus ?: 0) > 0 || (TARGET.Gpus ?: 0) == 0)"


class CeIdentity(credentials.TokenKeys):
    """The keys of an HTCondor-CE's site that a VO may set for itself."""

    submit: SubmitLines = {}
    """More lines for the pilots' submit file, such as `{ "+BatchQueue" = '"long"' }`. They
    override ours."""


class CeSite(CeIdentity, Site):
    """The settings of a site that is reached through an HTCondor-CE or a remote schedd."""

    is_behind_ce = True

    host: Annotated[str, matching(HOST_PATTERN + r"(:\d+)?", "a host such as ce.example.org:9619")]
    """The CE, or the collector that knows the schedd, as `host` or `host:port`. The port is 9619
    unless given."""
    schedd: Line | None = None
    """The schedd's name. Unset, the host's, as on an HTCondor-CE."""
    ca: FullPath | None = None
    """The CAs that vouch for it, as a folder or a file. Unset, the grid's CA folder, else the
    system's."""
    per_vo: dict[Name, CeIdentity] = {}

    @model_validator(mode="after")
    def _has_a_token(self) -> Self:
        if not all(identity.token for identity in self.identities()):
            raise ValueError("needs a token, for the site or under per_vo for each of its vos")
        return self


class Ce(ViaSchedd):
    """Runs HTCondor's tools against a remote schedd, with a bearer token."""

    Settings = CeSite
    settings: CeSite
    credential: credentials.Credential

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.credential = credentials.Credential(
            self.settings.token or "", self.settings.renew, self.settings.timeout
        )

    def lines(self, request: Request) -> dict[str, object]:
        asked = request.pilot.asked
        exclusions = [f"Machine =!= {classad2.quote(node)}" for node in sorted(request.avoid)]
        requirements = exclusions if asked.gpus else [*exclusions, _SPARES_GPUS]
        return {
            "request_cpus": asked.cores,
            "request_memory": asked.memory,
            "request_disk": _disk_request(asked, self.settings.min_scratch),
            "request_gpus": asked.gpus or None,
            "requirements": " && ".join(requirements) or None,
            # A CE's job router reads these three; a bare schedd reads the requests.
            "+xcount": asked.cores,
            "+maxMemory": asked.memory,
            "+maxWallTime": math.ceil(request.pilot.walltime / 60),
            # A CE of version 23.0 reads the queue as batch_queue; later ones would ignore that.
            "+BatchQueue": self.settings.submit.get("+batch_queue"),
            **self.settings.submit,
        }

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        if wanted := [pilot for pilot in pilots if pilot.tag in outputs]:
            completed = f"JobStatus == 4 && {among(wanted)}"
            self.tool("condor_transfer_data", "-constraint", completed, check=False)
        return super().collect(pilots, outputs)

    def tool(self, name: str, *arguments: str, stdin: str = "", check: bool = True) -> str:
        site = self.settings
        host, port = network.split(site.host, CE_PORT)
        collector = network.host_port(host, port)
        schedd = site.schedd or host
        schedd_option = "-remote" if name == "condor_submit" else "-name"
        program = [*unix_accounts.disguise(), f"{self.home.runtime}/bin/{name}"]
        command = [*program, "-pool", collector, schedd_option, schedd, *arguments]
        env = self._environment()
        try:
            done = programs.run(
                command, name=name, stdin=stdin, env=env, timeout=site.timeout, check=check
            )
        except programs.ProgramError as error:
            if re.search("unknown host|[Cc]an't find address", str(error)):
                raise GlidepoolError(
                    f"no collector at {collector} knows the schedd {schedd}; check host and schedd"
                ) from error
            raise
        return done.stdout

    def _environment(self) -> dict[str, str]:
        """The tools' environment, with a configuration that knows nothing of our own pool."""
        self.credential.read()
        config = {
            "SEC_CLIENT_AUTHENTICATION_METHODS": "SCITOKENS",
            "SEC_CLIENT_ENCRYPTION": "REQUIRED",  # the launcher holds a secret
            "SCITOKENS_FILE": str(self.credential.path),
            "BOOTSTRAP_SSL_SERVER_TRUST_PROMPT_USER": "false",
            "SEC_SYSTEM_KNOWN_HOSTS": os.devnull,
            "USER_CONFIG_FILE": "",
        }
        if cas := credentials.trusted_cas(self.settings.ca):
            is_folder = os.path.isdir(cas)  # noqa: PTH112 - this one never raises
            config["AUTH_SSL_CLIENT_CADIR" if is_folder else "AUTH_SSL_CLIENT_CAFILE"] = cas
        env = {"CONDOR_CONFIG": NO_LOOKUP, "PATH": os.environ.get("PATH", os.defpath)}
        return env | {f"_CONDOR_{key}": value for key, value in config.items()}


def _disk_request(asked: Resources, min_scratch: int) -> str:
    """Kilobytes: all that the pilot may offer, or its cores' share of a slot that has less.

    A plain number would never match a node with less for each core, or would leave its other cores
    without disk.
    """
    most = asked.disk * 1024
    # Where the site makes a volume of this size, its file system takes a part.
    least = min_scratch * 1280
    share = f"TARGET.Disk * {asked.cores} / max({{1, TARGET.Cpus ?: 1}})"
    return f"max({{{least}, min({{{most}, ({share}) ?: {most}}})}})"
