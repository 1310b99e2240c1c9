"""An ARC CE, through its REST interface: version 1.0, which ARC 6 and ARC 7 both serve."""

import math
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Self
from xml.etree import ElementTree

import requests
from pydantic import model_validator

from glidepool.factory.sites import credentials
from glidepool.factory.sites.adapter import Adapter, Condition, Place, Request, Seen
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.settings import FullPath, Line, Name, Several, Site, matching

PER_CALL = 20  # jobs created in one request
ADL = "http://www.eu-emi.eu/es/2010/12/adl"
LAUNCHER, OUTPUT = "pilot.sh", "pilot.out"
_CONDITIONS = {
    **dict.fromkeys(("RUNNING", "EXITINGLRMS", "EXECUTED", "FINISHING"), Condition.RUNNING),
    **dict.fromkeys(("FINISHED", "FAILED", "KILLED", "WIPED"), Condition.ENDED),
    "HELD": Condition.ERROR,
}


class ArcIdentity(credentials.Token):
    proxy: FullPath | None = None
    """A file with an X.509 proxy, instead of a token."""
    partition: Line | None = None
    """The CE's queue. Unset, its default."""


class ArcSite(ArcIdentity, Site):
    host: Annotated[
        str,
        matching(r"(https://)?\w[\w.-]*(:\d+)?(/[\w/.-]*)?", "a host such as ce.example.org:443"),
    ]
    """The CE, as `host`, `host:port` or its URL."""
    ca: FullPath | None = None
    """The CAs that vouch for it, as a folder or a file. Unset, the grid's CA folder, else the system's."""
    runtime_environments: Several[Line] = ()
    """What the site wants a job to ask for, such as `"ENV/GPU"`. ARC has no other way to ask for GPUs."""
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
        own, merged = self.per_vo.get(vo), super().for_vo(vo)
        if own and (own.token or own.proxy):
            return merged.model_copy(update={"token": own.token, "proxy": own.proxy})
        return merged


class Arc(Adapter):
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
        self._jobs = (
            f"https://{host}/{path.removesuffix('/rest/1.0').strip('/') or 'arex'}/rest/1.0/jobs"
        )

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        with self._session() as session:
            for first in range(0, len(requests), PER_CALL):
                some = requests[first : first + PER_CALL]
                descriptions = _element(
                    "ActivityDescriptions", *(self._describe(request.pilot) for request in some)
                )
                descriptions.set("xmlns", ADL)
                body = {
                    "data": ElementTree.tostring(descriptions),
                    "headers": {"Content-Type": "application/xml"},
                }
                made = _listed(self._call(session, "POST", "?action=new", **body))
                for request, job in zip(some, made, strict=False):
                    if job.get("status-code") != "201":
                        raise GlidepoolError(f"ARC refused the job: {job.get('reason')}")
                    # It has no launcher yet, so if this fails it runs nothing, and the next listing finds it.
                    self._call(
                        session,
                        "PUT",
                        f"/{job['id']}/session/{LAUNCHER}",
                        data=request.launcher.encode(),
                    )
                    yield request.pilot.tag, job["id"]

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        tags = {pilot.site_id: pilot.tag for pilot in pilots if pilot.site_id}
        found = {}
        with self._session() as session:
            for job in self._act(session, "status", tags):
                if job.get("status-code") == "200":
                    state = job.get("state", "")
                    why = (
                        self._text(session, f"/{job['id']}/diagnose/failed")
                        if state == "FAILED"
                        else ""
                    )
                    words = f"ARC: {state} {' '.join(why.split())}".strip()
                    timed_out = re.search("wall ?time|time limit|timeout", why, re.IGNORECASE)
                    condition = (
                        Condition.TIMED_OUT
                        if timed_out
                        else _CONDITIONS.get(state, Condition.QUEUED)
                    )
                    found[tags[job["id"]]] = Seen(job["id"], condition, words)
                elif job.get("status-code") != "404":
                    raise GlidepoolError(f"ARC cannot tell a job's state: {job.get('reason')}")
            if len(tags) < len(pilots) or not pilots:
                found |= self._unanswered(
                    session, tags, {pilot.tag for pilot in pilots if not pilot.site_id}
                )
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        with self._session() as session:
            self._act(session, "kill", [pilot.site_id for pilot in pilots if pilot.site_id])

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        known = {pilot.site_id: pilot.tag for pilot in pilots if pilot.site_id}
        with self._session() as session:
            texts = {
                t: self._text(session, f"/{job}/session/{OUTPUT}")
                for job, t in known.items()
                if t in outputs
            }
            self._act(session, "clean", known)
        return texts

    def _unanswered(
        self, session: requests.Session, known: Container[str], tags: set[str]
    ) -> dict[str, Seen]:
        """Pilots whose submission broke off. One that got its launcher is adopted; one that did not cannot run."""
        found = {}
        states = "ACCEPTING,ACCEPTED,PREPARING,PREPARED,SUBMITTING,QUEUING,RUNNING"
        jobs = _listed(self._call(session, "GET", f"?state={states}"))
        for job in [job["id"] for job in jobs if tags and job["id"] not in known][:1000]:
            name = re.search(
                rf"{self.prefix}[0-9a-f]+", self._text(session, f"/{job}/diagnose/description")
            )
            if name and name[0] in tags:
                whole = self._text(session, f"/{job}/session/{LAUNCHER}").endswith("END_OF_PILOT")
                found[name[0]] = Seen(
                    job, Condition.QUEUED if whole else Condition.ERROR, "its upload broke off"
                )
        return found

    def _describe(self, pilot: Pilot) -> ElementTree.Element:
        site, cores = self.settings, pilot.asked.cores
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
                IndividualPhysicalMemory=(pilot.asked.memory // cores)
                << 20,  # bytes, for each core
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
        """A new one for each verb, so that a renewed proxy is used at once."""
        secret = self.credential.read()
        session = requests.Session()
        session.trust_env = False
        session.verify = credentials.trusted_cas(self.settings.ca) or True
        session.headers["Accept"] = "application/json"
        if self.settings.token:
            session.headers["Authorization"] = f"Bearer {secret.split()[0]}"
        else:
            session.cert = self.settings.proxy
        return session

    def _act(self, session: requests.Session, action: str, ids: Any) -> Sequence[dict[str, str]]:
        jobs = [{"id": job} for job in ids]
        return (
            _listed(self._call(session, "POST", f"?action={action}", json={"job": jobs}))
            if jobs
            else []
        )

    def _text(self, session: requests.Session, path: str) -> str:
        """The end of a job's file, or nothing if there is none."""
        with suppress(GlidepoolError):
            return self._call(session, "GET", path).content[-4000:].decode(errors="replace").strip()
        return ""

    def _call(
        self, session: requests.Session, method: str, path: str, **body: Any
    ) -> requests.Response:
        try:
            reply = session.request(
                method, self._jobs + path, timeout=self.settings.timeout, **body
            )
        except (requests.RequestException, OSError) as error:
            if unknown := re.search(r"certificate verify failed[^(]*", str(error)):
                raise GlidepoolError(
                    f"{self.settings.host}: {unknown[0].strip()}. Name its CA as ca"
                ) from error
            cause = re.sub(
                r".*Caused by \w+\((?:\w+\(\d+, )?|<[^>]*>[:,]? ?", "", str(error)
            ).strip("'\") ")
            raise GlidepoolError(f"no answer from {self.settings.host}: {cause}") from error
        if not reply.ok:
            hint = f". It does not accept {self.credential.path}" * (
                reply.status_code in (401, 403)
            )
            raise GlidepoolError(
                f"{self.settings.host} answered {reply.status_code} {reply.reason}{hint}"
            )
        return reply


def _element(tag: str, *children: ElementTree.Element, **leaves: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    element.extend(children)
    for name, value in leaves.items():
        if value is not None:
            ElementTree.SubElement(element, name).text = str(value)
    return element


def _listed(reply: requests.Response) -> list[dict[str, str]]:
    """ARC writes one job as an object, several as a list, and none as nothing at all."""
    try:
        jobs = ((reply.json() if reply.text.strip() else None) or {}).get("job", [])
    except (ValueError, AttributeError) as error:
        raise GlidepoolError(f"{reply.url} is not an ARC CE's REST interface") from error
    return jobs if isinstance(jobs, list) else [jobs]
