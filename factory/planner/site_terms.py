"""What follows from a site's settings: a pilot's size and times, and when the site is shut."""

from datetime import UTC

from glidepool.factory import tuning
from glidepool.pool.ledger.records import Origin, Pilot, State
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Settings, Site


def asked(site: Site, cores: int) -> Resources:
    return Resources(cores, cores * site.memory_per_core, cores * site.disk_per_core, site.gpus)


def may_grow(site: Site, pilot: Pilot) -> bool:
    """Whether the pilot offers all that its batch job was given. One started by hand may share that."""
    return site.may_grant_more and pilot.origin is not Origin.HAND


def granted(settings: Settings, pilot: Pilot, offered: Resources) -> Resources:
    """What a pilot may use of what it found on its node."""
    site = settings.sites[pilot.site]
    most = pilot.asked
    if _has_more(site, pilot, offered):
        # A pilot that is over a cap all by itself would be dismissed as soon as it had joined.
        cores = within_caps(settings, site, pilot.vo, offered.cores)
        most = asked(site, max(cores, most.cores))
    return Resources(*map(min, offered, most))


def within_caps(settings: Settings, site: Site, vo: str, cores: int) -> int:
    """`cores`, or the lowest cap that the VO has at the site, if that is less."""
    in_all = settings.vos[vo].max_cores if vo in settings.vos else None
    return min([cores, *filter(None, (site.max_cores, site.caps.get(vo), in_all))])


def oversize_warning(site: Site, pilot: Pilot, offered: Resources) -> str:
    """What to tell an operator whose pilots get whole nodes without asking for them."""
    if site.takes_whole_nodes or not _has_more(site, pilot, offered):
        return ""
    return (
        f"a pilot was given {offered.cores} cores and had asked for {pilot.asked.cores}. If the "
        f"partition gives whole nodes, set whole_nodes = true and cores = {offered.cores}"
    )


def _has_more(site: Site, pilot: Pilot, offered: Resources) -> bool:
    """Whether the pilot was given more than it asked for, and not only a core's other threads."""
    rounding = 0 if site.takes_whole_nodes else tuning.THREADS_PER_CORE - 1
    return may_grow(site, pilot) and offered.cores > pilot.asked.cores + rounding


def held_cores(pilot: Pilot) -> int:
    """The cores that a pilot counts for against caps and shares."""
    return max(pilot.asked.cores, pilot.granted.cores) if pilot.granted else pilot.asked.cores


def has_left(pilot: Pilot) -> bool:
    """Whether it has said goodbye and been let go. Its site's next listing will only confirm that."""
    return pilot.state is State.LEAVING and pilot.gone is not None


def has_made_room(site: Site, pilot: Pilot) -> bool:
    """Whether its successor may be sent without waiting for that listing.

    On this machine the listing comes at once, and no queue keeps the two apart.
    """
    return has_left(pilot) and not site.is_this_machine


def walltime(site: Site, now: float) -> float:
    """What a pilot that is sent now asks for: no more than is left until the next downtime."""
    if site.downtimes and (downtime := site.next_downtime(now)):
        return min(site.walltime, downtime.start.timestamp() - now)
    return site.walltime


def usable(walltime: float) -> float:
    """The longest job that a pilot with this walltime can run."""
    life = walltime - tuning.margin(walltime)
    return life - tuning.start_up(life)


def default_runtime(settings: Settings, life: float) -> float:
    """What a pilot with so long a life must have left for a job of which no run time is known."""
    return min(settings.pool.default_runtime, life / 2)


def linger(site: Site, usual_wait: float) -> float:
    """How long an idle pilot stays: about as long as the site has lately taken to bring one."""
    return site.linger or min(max(usual_wait, tuning.MIN_LINGER), tuning.MAX_LINGER)


def why_shut(site: Site, pause: str | None, now: float) -> str:
    """Why the operator wants no pilot at the site now; empty if pilots may go there.

    `pause` is the reason that the operator gave, which may be empty, or None if there is no pause.
    """
    if pause is not None:
        return f"paused: {pause}" if pause else "paused"
    downtime = site.next_downtime(now) if site.downtimes else None
    if downtime and walltime(site, now) < min(site.walltime, tuning.SHORTEST_PILOT):
        return f"in a downtime until {downtime.end.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return ""
