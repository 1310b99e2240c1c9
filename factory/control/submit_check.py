"""Judging jobs before they are submitted: whose they would be, where they could run, and what in them is amiss."""

import re
from dataclasses import replace
from typing import Any

import classad2

from glidepool.factory import planner
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.snapshot import Cause, Snapshot
from glidepool.pool import demand
from glidepool.pool.condor import matching, submit_dialects
from glidepool.pool.demand import Shape
from glidepool.pool.settings import Settings, nearest

_SITE_TEST = re.compile(r'(?:GLIDEIN_Site|GlidepoolSite) (?:==|is) "([^"]*)"', re.IGNORECASE)


def judge(text: str, user: str, settings: Settings, snapshot: Snapshot) -> dict[str, Any]:
    """`text` is the job's ad as condor_submit makes it. With no VO, it is left to the schedd to refuse."""
    ad = classad2.ClassAd(text)
    warnings = _translate(ad)
    vo = _vo(ad, user, settings)
    if not vo:
        return {"vo": "", "sites": [], "warnings": warnings, "refusal": ""}
    groups, part = settings.vos[vo].groups, [*str(_value(ad, submit_dialects.PAYER)).split("."), ""][1]
    if groups and part and "AcctGroup" in ad and part.lower() not in map(str.lower, groups):
        warnings.append(f"{vo} has no group {part!r}, so the job is in none; {nearest(part, groups)}")
    ad["GlidepoolVO"], ad["GlidepoolUser"] = vo, user
    shape = demand.shape(ad)
    alone = replace(snapshot, waiting={shape: 1}, pilots=[], full=[], running={})
    (reason,) = planner.plan(alone).reasons[shape]
    refusal = reason.text * reason.cause.is_hopeless
    draft = Draft(alone)
    sites = [r.site.name for r in draft.rooms_of[vo] if any(draft.fits(shape, offer) for offer in r.site.offers)]
    named = _SITE_TEST.findall(shape.ad) + re.findall(r"[^\s,]+", str(_value(ad, 'DESIRED_Sites ?: ""')))
    known = {name.lower() for name in settings.sites}
    doubts = [
        f"there is no site {n!r}; {nearest(n, settings.sites)}" for n in dict.fromkeys(named) if n.lower() not in known
    ]
    foreign = _foreign(shape, settings, snapshot)
    doubts += [f"no site publishes {name}, so it is undefined in the requirements" for name in foreign]
    if reason.cause is Cause.SCOUTING:
        hosts = [host for room in draft.rooms_of[vo] for offer in room.site.offers for host in offer.hosts]
        if clause := matching.never_met(shape, hosts, foreign):
            refusal = f"no site meets the requirement {clause}"
        else:
            warnings.append(reason.text)
    if _value(ad, "WantDocker") is True:
        refusal = "pilots cannot run Docker. Name the image as container_image = docker://IMAGE, without the universe"
    elif refusal and doubts:
        refusal, doubts = f"{refusal}; {doubts[0]}", doubts[1:]
    if "MaxRuntime" in ad and not shape.declared:
        refusal = "+MaxRuntime must be a number of seconds, without quotes or a unit"
    needs = {**shape.need._asdict(), "runtime": shape.declared}
    return {"vo": vo, **needs, "sites": sites, "warnings": warnings + doubts, "refusal": refusal}


def _translate(ad: classad2.ClassAd) -> list[str]:
    """As the schedd will. Returns what it cannot make sense of."""
    warnings = []
    for name, lengths in submit_dialects.RUNTIME_NAMES.items():
        if name in ad and (word := str(_value(ad, submit_dialects.word(name)))) not in lengths:
            warnings.append(f"{name} {word!r} is not known, and says nothing of the run time; {nearest(word, lengths)}")
    for name in submit_dialects.RUNTIME_SECONDS[1:]:
        if name in ad and type(_value(ad, f"real({name})")) is not float:
            warnings.append(f"{name} is not a number of seconds, and says nothing of the run time")
    if type(seconds := _value(ad, submit_dialects.RUNTIME)) in (int, float):
        ad["MaxRuntime"] = seconds
    return warnings


def _vo(ad: classad2.ClassAd, user: str, settings: Settings) -> str:
    if len(settings.vos) == 1:
        return next(iter(settings.vos))
    names, payer = settings.vo_names(), str(_value(ad, submit_dialects.PAYER))
    if payer:
        return names.get(payer.partition(".")[0].lower(), "")
    own = [name for name, vo in settings.vos.items() if user in vo.users]
    return names.get(str(_value(ad, "ProjectName")).lower()) or (own[0] if len(own) == 1 else "")


def _foreign(shape: Shape, settings: Settings, snapshot: Snapshot) -> list[str]:
    published = {name.lower() for check in settings.checks for name in check.publishes}
    hosts = [host for site in snapshot.sites for host in site.offers[0].hosts]
    spelt = {word.lower(): word for word in re.findall(r"\w+", shape.ad)}
    return [spelt.get(name, name) for name in matching.foreign(shape, hosts) if name not in published]


def _value(ad: classad2.ClassAd, expression: str) -> object:
    return classad2.ExprTree(expression).eval(ad)
