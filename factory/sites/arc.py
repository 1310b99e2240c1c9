"""An ARC CE, through its REST interface: version 1.0, which ARC 6 and ARC 7 both serve."""

import math
import re
import ssl
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Self
from xml.etree import ElementTree

import requests
from pydantic import model_validator
from requests.adapters import HTTPAdapter

from glidepool.factory.sites import credentials
from glidepool.factory.sites.adapter import Adapter, Condition, Place, Request, Seen
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.settings import HOST_PATTERN, FullPath, Line, Name, Several, Site, matching

PER_CALL = 20  # jobs created in one request
ADL = "http://www.eu-emi.eu/es/2010/12/adl"
LAUNCHER = "pilot.sh"
OUTPUT = "pilot.out"
_LIVE_STATES = "ACCEPTING,ACCEPTED,PREPARING,PREPARED,SUBMITTING,QUEUING,RUNNING"
_MOST_SEARCHED = 1000  # unknown jobs whose descriptions are read in one listing
_BATCH_SYSTEM_RUNS_IT = "nordugrid:INLRMS:R"
# None of these proves a start. Even a job that the batch system refuses passes through FINISHING.
_SEEMS_TO_RUN = ("RUNNING", "EXITINGLRMS", "EXECUTED", "FINISHING")
_CONDITIONS = {
    **dict.fromkeys(("FINISHED", "FAILED", "KILLED", "WIPED"), Condition.ENDED),
    "HELD": Condition.ERROR,
}


class ArcIdentity(credentials.TokenKeys):
    """The keys of an ARC site that a VO may set for itself."""

    proxy: FullPath | None = None
    """A file with an X.509 proxy, instead of a token."""
    partition: Line | None = None
    """The CE's queue. Unset, its default."""


class ArcSite(ArcIdentity, Site):
    """The settings of a site that is reached through an ARC CE."""

    is_behind_ce = True

    host: Annotated[
        str,
        matching(
            rf"(https://)?{HOST_PATTERN}(:\d+)?(/[\w/.-]*)?", "a host such as ce.example.org:443"
        ),
    ]
    """The CE, as `host`, `host:port` or its URL."""
    ca: FullPath | None = None
    """The CAs that vouch for it, as a folder or a file. Unset, the grid's CA folder, else the
    system's."""
    runtime_environments: Several[Line] = ()
    """What the site wants a job to ask for, such as `"ENV/GPU"`. ARC has no other way to ask for
    GPUs."""
    per_vo: dict[Name, ArcIdentity] = {}

    @model_validator(mode="after")
    def _has_a_credential(self) -> Self:
        if not all(identity.token or identity.proxy for identity in self.identities()):
            raise ValueError(
                "needs a token or a proxy, for the site or under per_vo for each of its vos"
            )
        return self

    def for_vo(self, vo: str) -> Self:
        """A VO's own credential, of either sort, replaces the site's."""
        own = self.per_vo.get(vo)
        merged = super().for_vo(vo)
        if own and (own.token or own.proxy):
            return merged.model_copy(update={"token": own.token, "proxy": own.proxy})
        return merged


class _GridTls(HTTPAdapter):
    """Checks a CE's chain and name, but not that each certificate is strictly by RFC 5280.

    From Python 3.13 on urllib3 does that too, and refuses some grid CAs and ARC's own test CA.
    """

    def __init__(self, trusts_system: bool) -> None:
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.hostname_checks_common_name = False
        self._tls.post_handshake_auth = True
        if trusts_system:
            self._tls.load_default_certs()
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._tls)


class Arc(Adapter):
    """Runs each pilot as an ARC job, whose launcher is uploaded once the job exists."""

    Settings = ArcSite
    settings: ArcSite
    credential: credentials.Credential

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        site = self.settings
        self.credential = credentials.Credential(
            site.token or site.proxy or "", site.renew, site.timeout
        )
        host, _, path = site.host.removeprefix("https://").partition("/")
        service = path.removesuffix("/rest/1.0").strip("/") or "arex"
        self._jobs_url = f"https://{host}/{service}/rest/1.0/jobs"

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        with self._session() as session:
            for first in range(0, len(requests), PER_CALL):
                some = requests[first : first + PER_CALL]
                made = self._create(session, [request.pilot for request in some])
                for request, job in zip(some, made, strict=False):
                    if job.get("status-code") != "201":
                        raise GlidepoolError(f"ARC refused the job: {job.get('reason')}")
                    # If the upload fails, the job has nothing to run. The next listing finds it.
                    path = f"/{job['id']}/session/{LAUNCHER}"
                    self._call(session, "PUT", path, data=request.launcher.encode())
                    yield request.pilot.tag, job["id"]

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        tags = _tags_by_id(pilots)
        found = {}
        with self._session() as session:
            states = self._states(session, tags)
            started = {pilot.site_id for pilot in pilots if pilot.started}
            doubtful = [key for key in states.keys() - started if states[key] == "RUNNING"]
            started.update(self._really_running(session, doubtful))
            for job_id, state in states.items():
                found[tags[job_id]] = self._seen(session, job_id, state, job_id in started)
            # With no pilots nothing has been asked yet, so this also shows whether the CE answers.
            if len(tags) < len(pilots) or not pilots:
                without_id = {pilot.tag for pilot in pilots if not pilot.site_id}
                found |= self._unanswered(session, tags, without_id)
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        with self._session() as session:
            self._act(session, "kill", [pilot.site_id for pilot in pilots if pilot.site_id])

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        tags = _tags_by_id(pilots)
        with self._session() as session:
            texts = {
                tag: self._text(session, f"/{job_id}/session/{OUTPUT}")
                for job_id, tag in tags.items()
                if tag in outputs
            }
            self._act(session, "clean", tags)
        return texts

    def _create(
        self, session: requests.Session, pilots: Sequence[Pilot]
    ) -> Sequence[dict[str, str]]:
        """Make a job for each pilot. ARC answers for each of them, in the same order."""
        descriptions = _element("ActivityDescriptions", *map(self._describe, pilots))
        descriptions.set("xmlns", ADL)
        xml = ElementTree.tostring(descriptions)
        headers = {"Content-Type": "application/xml"}
        return _listed(self._call(session, "POST", "?action=new", data=xml, headers=headers))

    def _states(self, session: requests.Session, ids: Iterable[str]) -> dict[str, str]:
        """By id, the state of each of these jobs that ARC knows."""
        states = {}
        for job in self._act(session, "status", ids):
            if job.get("status-code") == "200":
                states[job["id"]] = job.get("state", "")
            elif job.get("status-code") != "404":
                raise GlidepoolError(f"ARC cannot tell a job's state: {job.get('reason')}")
        return states

    def _really_running(self, session: requests.Session, ids: Iterable[str]) -> Iterator[str]:
        """Those of these jobs that the batch system runs.

        ARC calls a job RUNNING, even if it waits there, while the job's record has no state for us.
        Up to ARC 6.15 that is so until the information provider's next round, a minute or more
        away. Only the provider adds the batch system's own state.
        """
        for job in self._act(session, "info", ids):
            activity = (job.get("info_document") or {}).get("ComputingActivity", {})
            if _BATCH_SYSTEM_RUNS_IT in activity.get("State", ()):
                yield job["id"]

    def _seen(self, session: requests.Session, job_id: str, state: str, has_started: bool) -> Seen:
        why = self._text(session, f"/{job_id}/diagnose/failed") if state == "FAILED" else ""
        words = f"ARC: {state} {' '.join(why.split())}".strip()
        if re.search("wall ?time|time limit|timeout", why, re.IGNORECASE):
            return Seen(job_id, Condition.TIMED_OUT, words)
        if has_started and state in _SEEMS_TO_RUN:
            return Seen(job_id, Condition.RUNNING, words)
        return Seen(job_id, _CONDITIONS.get(state, Condition.QUEUED), words)

    def _unanswered(
        self, session: requests.Session, known_ids: Container[str], tags: set[str]
    ) -> dict[str, Seen]:
        """Find the pilots whose submission broke off, by the tags in the jobs' descriptions.

        One that got its whole launcher is adopted. One that did not cannot run.
        """
        jobs = _listed(self._call(session, "GET", f"?state={_LIVE_STATES}"))
        if not tags:
            return {}
        unknown_ids = [job["id"] for job in jobs if job["id"] not in known_ids]
        found = {}
        for job_id in unknown_ids[:_MOST_SEARCHED]:
            description = self._text(session, f"/{job_id}/diagnose/description")
            name = re.search(rf"{self.prefix}[0-9a-f]+", description)
            if name and name[0] in tags:
                launcher = self._text(session, f"/{job_id}/session/{LAUNCHER}")
                is_whole = launcher.endswith("END_OF_PILOT")
                condition = Condition.QUEUED if is_whole else Condition.ERROR
                found[name[0]] = Seen(job_id, condition, "its upload broke off")
        return found

    def _describe(self, pilot: Pilot) -> ElementTree.Element:
        """The pilot's job, in ARC's description language, ADL."""
        site = self.settings
        cores = pilot.asked.cores
        bytes_per_core = (pilot.asked.memory // cores) << 20
        return _element(
            "ActivityDescription",
            _element("ActivityIdentification", Name=pilot.tag),
            _element(
                "Application", _element("Executable", Path=LAUNCHER), Output=OUTPUT, Error=OUTPUT
            ),
            _element(
                "Resources",
                *(_element("RuntimeEnvironment", Name=name) for name in site.runtime_environments),
                _element("SlotRequirement", NumberOfSlots=cores, SlotsPerHost=cores),
                IndividualPhysicalMemory=bytes_per_core,
                QueueName=site.partition,
                WallTime=math.ceil(pilot.walltime / 60) * 60,
            ),
            _element(
                "DataStaging",
                _element("InputFile", Name=LAUNCHER, IsExecutable="true"),
                _element("OutputFile", Name=OUTPUT),
            ),
        )

    def _session(self) -> requests.Session:
        """Each verb gets a new session, so that a renewed proxy is used at once."""
        secret = self.credential.read()
        session = requests.Session()
        session.trust_env = False
        cas = credentials.trusted_cas(self.settings.ca)
        session.verify = cas or True
        session.mount("https://", _GridTls(trusts_system=not cas))
        session.headers["Accept"] = "application/json"
        if self.settings.token:
            session.headers["Authorization"] = f"Bearer {secret.split()[0]}"
        else:
            session.cert = self.settings.proxy
        return session

    def _act(
        self, session: requests.Session, action: str, ids: Iterable[str]
    ) -> Sequence[dict[str, Any]]:
        """Apply one of ARC's actions to these jobs, and return its answer for each."""
        jobs = [{"id": job_id} for job_id in ids]
        if not jobs:
            return []
        return _listed(self._call(session, "POST", f"?action={action}", json={"job": jobs}))

    def _text(self, session: requests.Session, path: str) -> str:
        """The end of a job's file, or nothing if there is none."""
        with suppress(GlidepoolError):
            return self._call(session, "GET", path).content[-4000:].decode(errors="replace").strip()
        return ""

    def _call(
        self, session: requests.Session, method: str, path: str, **body: Any
    ) -> requests.Response:
        url = self._jobs_url + path
        try:
            reply = session.request(method, url, timeout=self.settings.timeout, **body)
        except (requests.RequestException, OSError) as error:
            raise GlidepoolError(_why_unreachable(self.settings.host, error)) from error
        if not reply.ok:
            message = f"{self.settings.host} answered {reply.status_code} {reply.reason}"
            if reply.status_code in (401, 403):
                message += f". It does not accept {self.credential.path}"
            raise GlidepoolError(message)
        return reply


def _tags_by_id(pilots: Iterable[Pilot]) -> dict[str, str]:
    return {pilot.site_id: pilot.tag for pilot in pilots if pilot.site_id}


def _why_unreachable(host: str, error: Exception) -> str:
    if untrusted := re.search(r"certificate verify failed[^(]*", str(error)):
        return f"{host}: {untrusted[0].strip()}. Name its CA as ca"
    # urllib3 buries the cause under the text of its retries and the reprs of its objects.
    cause = re.sub(r".*Caused by \w+\((?:\w+\(\d+, )?|<[^>]*>[:,]? ?", "", str(error))
    cause = cause.strip("'\") ")
    return f"no answer from {host}: {cause}"


def _element(tag: str, *children: ElementTree.Element, **leaves: object) -> ElementTree.Element:
    """An XML element with these children, and then one for each leaf that is not None."""
    element = ElementTree.Element(tag)
    element.extend(children)
    for name, value in leaves.items():
        if value is not None:
            ElementTree.SubElement(element, name).text = str(value)
    return element


def _listed(reply: requests.Response) -> list[dict[str, Any]]:
    """The jobs in a reply. ARC writes one as an object, several as a list, and none as nothing."""
    try:
        document = reply.json() if reply.text.strip() else None
        jobs = (document or {}).get("job", [])
    except (ValueError, AttributeError) as error:
        raise GlidepoolError(f"{reply.url} is not an ARC CE's REST interface") from error
    return jobs if isinstance(jobs, list) else [jobs]
