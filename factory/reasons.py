"""Saying why jobs have no pilot."""

from collections.abc import Callable, Sequence

from glidepool.factory.snapshot import Cause, Offer, Reason, SiteView
from glidepool.pool import matching, units
from glidepool.pool.demand import Shape

_AMOUNTS: dict[str, Callable[[int], str]] = {
    "cores": lambda n: units.count(n, "core"),
    "memory": lambda n: f"{units.size(n)} of memory",
    "disk": lambda n: f"{units.size(n)} of disk",
    "gpus": lambda n: units.count(n, "GPU"),
}


def large_enough(shape: Shape, offer: Offer) -> bool:
    return offer.size.holds(shape.need) > 0 and (shape.runtime or 0) <= offer.lifetime


def unplaced(shape: Shape, sites: Sequence[SiteView], fitting: Sequence[SiteView], scouted: list[str]) -> Reason:
    """`sites` serve the jobs' VO; `fitting` could run them; at `scouted` a pilot is to find out."""
    closed = {site.name: site.vos[shape.vo].closed for site in sites}
    if full := [site.name for site in fitting if not closed[site.name]]:
        return Reason(Cause.CAP, f"every site that fits has as many pilots as its settings allow: {', '.join(full)}")
    if shut := [site.name for site in fitting] or [name for name in scouted if closed[name]]:
        return Reason(Cause.SITE_CLOSED, "; ".join(f"{name}: {closed[name]}" for name in shut))
    if scouted:
        text = f"a pilot is to find out whether nodes at {', '.join(scouted)} meet the requirements"
        return Reason(Cause.SCOUTING, text)
    for site in sites:
        if any(large_enough(shape, o) and (shape.runtime or 0) > o.lifetime_now for o in site.offers):
            return Reason(
                Cause.SITE_CLOSED, f"{site.name}: {closed[site.name] or 'a downtime starts before it would end'}"
            )
    offers = [offer for site in sites for offer in site.offers]
    if not offers:
        return Reason(Cause.NO_SITE, f"no site serves the VO {shape.vo}")
    return _mismatch(shape, offers)


def _mismatch(shape: Shape, offers: list[Offer]) -> Reason:
    for (name, words), need in zip(_AMOUNTS.items(), shape.need, strict=True):
        most = max(getattr(offer.size, name) for offer in offers)
        if need > most:
            has = f"more than {words(most)}" if most else "any"
            return Reason(Cause.TOO_LARGE, f"needs {words(need)}, and no pilot has {has}")
    roomy = [offer for offer in offers if offer.size.holds(shape.need)]
    if not roomy:
        needs = ", ".join(words(need) for words, need in zip(_AMOUNTS.values(), shape.need, strict=True) if need)
        return Reason(Cause.TOO_LARGE, f"needs {needs}, and no one pilot has all of that")
    longest = max(offer.lifetime for offer in roomy)
    if shape.runtime and shape.runtime > longest:
        need_text, most_text = units.duration(shape.runtime), units.duration(longest)
        text = f"needs {need_text}, and no pilot can give a job more than {most_text} (+MaxRuntime = {longest:.0f})"
        return Reason(Cause.TOO_LONG, text)
    unmet = matching.unmet(shape, [host for offer in roomy for host in offer.hosts])
    if "TARGET.FileSystemDomain == MY.FileSystemDomain" in unmet:
        return Reason(Cause.REQUIREMENTS, "has should_transfer_files = NO, and no site shares this file system")
    return Reason(Cause.REQUIREMENTS, f"no site meets the requirement {unmet}")
