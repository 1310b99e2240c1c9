"""Reading a job that has yet to be submitted, as the schedd's transforms would leave it."""

import re
from dataclasses import dataclass

from glidepool.pool.condor import submit_dialects
from glidepool.pool.condor.classads import classad2
from glidepool.pool.demand import Shape
from glidepool.pool.queue import demand_ads
from glidepool.pool.settings import Settings, nearest

_SITE_TEST = re.compile(r'(?:GLIDEIN_Site|GlidepoolSite) (?:==|is) "([^"]*)"', re.IGNORECASE)


@dataclass(frozen=True)
class UnsubmittedJob:
    """What the factory needs in order to judge a job."""

    warnings: list[str]
    """What in it the schedd could make no sense of."""
    shape: Shape | None = None
    """None if it has no VO."""
    named_sites: tuple[str, ...] = ()
    wants_docker: bool = False
    has_bad_runtime: bool = False


def read(text: str, user: str, settings: Settings) -> UnsubmittedJob:
    """`text` is the job's ad as condor_submit makes it."""
    ad = classad2.ClassAd(text)
    warnings = _translate_runtime(ad)
    vo = vo_of(ad, user, settings)
    if not vo:
        return UnsubmittedJob(warnings)
    warnings += _unknown_group(ad, vo, settings)
    ad["GlidepoolVO"] = vo
    ad["GlidepoolUser"] = user
    shape = demand_ads.shape(ad)
    desired = re.findall(r"[^\s,]+", str(_value(ad, 'DESIRED_Sites ?: ""')))
    return UnsubmittedJob(
        warnings,
        shape,
        named_sites=tuple(dict.fromkeys(_SITE_TEST.findall(shape.ad) + desired)),
        wants_docker=_value(ad, "WantDocker") is True,
        has_bad_runtime="MaxRuntime" in ad and not shape.declared,
    )


def vo_of(ad: classad2.ClassAd, user: str, settings: Settings) -> str:
    """The rule of templates/vos.j2, short of membership, which the schedd tests itself."""
    if len(settings.vos) == 1:
        return next(iter(settings.vos))
    names = settings.vo_names()
    if payer := str(_value(ad, submit_dialects.PAYER)):
        return names.get(payer.partition(".")[0].lower(), "")
    if project := names.get(str(_value(ad, "ProjectName")).lower()):
        return project
    own = [name for name, vo in settings.vos.items() if user in vo.users]
    return own[0] if len(own) == 1 else ""


def _translate_runtime(ad: classad2.ClassAd) -> list[str]:
    """Set MaxRuntime from other pools' spellings, and return what cannot be made sense of."""
    warnings = []
    for name, lengths in submit_dialects.RUNTIME_NAMES.items():
        if name in ad and (word := str(_value(ad, submit_dialects.word(name)))) not in lengths:
            warnings.append(
                f"{name} {word!r} is not known, and says nothing of the run time; {nearest(word, lengths)}"
            )
    for name in submit_dialects.RUNTIME_SECONDS[1:]:
        if name in ad and type(_value(ad, f"real({name})")) is not float:
            warnings.append(f"{name} is not a number of seconds, and says nothing of the run time")
    seconds = _value(ad, submit_dialects.RUNTIME)
    if type(seconds) in (int, float):
        ad["MaxRuntime"] = seconds
    return warnings


def _unknown_group(ad: classad2.ClassAd, vo: str, settings: Settings) -> list[str]:
    groups = settings.vos[vo].groups
    _, _, rest = str(_value(ad, submit_dialects.PAYER)).partition(".")
    group, _, _ = rest.partition(".")
    if groups and group and "AcctGroup" in ad and group.lower() not in map(str.lower, groups):
        return [f"{vo} has no group {group!r}, so the job is in none; {nearest(group, groups)}"]
    return []


def _value(ad: classad2.ClassAd, expression: str) -> object:
    return classad2.ExprTree(expression).eval(ad)
