"""Judging jobs before they are submitted: whose they would be, where they could run, and what in them is amiss."""

import re
from collections.abc import Sequence
from dataclasses import replace

from glidepool.factory import planner
from glidepool.factory.causes import Cause
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.snapshot import Snapshot
from glidepool.factory.protocol.calls import Verdict
from glidepool.pool.condor import matching
from glidepool.pool.demand import Shape
from glidepool.pool.queue import unsubmitted
from glidepool.pool.settings import Settings, nearest

NO_DOCKER = "pilots cannot run Docker. Name the image as container_image = docker://IMAGE, without the universe"
BAD_RUNTIME = "+MaxRuntime must be a number of seconds, without quotes or a unit"


def judge(text: str, user: str, settings: Settings, snapshot: Snapshot) -> Verdict:
    """`text` is the job's ad as condor_submit makes it. It is planned for as if it waited alone."""
    job = unsubmitted.read(text, user, settings)
    warnings = list(job.warnings)
    shape = job.shape
    if not shape:
        return Verdict(vo="", sites=[], warnings=warnings, refusal="")
    alone = replace(snapshot, waiting={shape: 1}, pilots=[], full=[], running={})
    (reason,) = planner.plan(alone).reasons[shape]
    refusal = reason.text if reason.cause.is_hopeless else ""
    draft = Draft(alone)
    sites = [site for site in snapshot.sites if shape.vo in site.vos]
    unpublished = _unpublished(shape, settings, snapshot)
    doubts = _unknown_sites(job.named_sites, settings)
    doubts += [
        f"no site publishes {name}, so it is undefined in the requirements" for name in unpublished
    ]
    if reason.cause is Cause.SCOUTING:
        hosts = [host for site in sites for offer in site.offers for host in offer.hosts]
        if clause := matching.never_met(shape, hosts, unpublished):
            refusal = f"no site meets the requirement {clause}"
        else:
            warnings.append(reason.text)
    if job.wants_docker:
        refusal = NO_DOCKER
    elif refusal and doubts:
        refusal = f"{refusal}; {doubts.pop(0)}"
    if job.has_bad_runtime:
        refusal = BAD_RUNTIME
    return Verdict(
        vo=shape.vo,
        cores=shape.need.cores,
        memory=shape.need.memory,
        disk=shape.need.disk,
        gpus=shape.need.gpus,
        runtime=shape.declared,
        sites=[
            site.name for site in sites if any(draft.fits(shape, offer) for offer in site.offers)
        ],
        warnings=warnings + doubts,
        refusal=refusal,
    )


def _unknown_sites(named: Sequence[str], settings: Settings) -> list[str]:
    known = {name.lower() for name in settings.sites}
    unknown = [name for name in named if name.lower() not in known]
    return [f"there is no site {name!r}; {nearest(name, settings.sites)}" for name in unknown]


def _unpublished(shape: Shape, settings: Settings, snapshot: Snapshot) -> list[str]:
    """The attributes that the requirements ask of a slot and that none will have, as the user spelt them."""
    published = {name.lower() for check in settings.checks for name in check.publishes}
    hosts = [host for site in snapshot.sites for host in site.offers[0].hosts]
    spelt = {word.lower(): word for word in re.findall(r"\w+", shape.ad)}
    return [
        spelt.get(name, name) for name in matching.foreign(shape, hosts) if name not in published
    ]
