"""What follows from a site's settings: a pilot's size and times, and when the site is shut."""

from datetime import UTC

from glidepool.factory import tuning
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Settings, Site


def asked(site: Site, cores: int) -> Resources:
    return Resources(cores, cores * site.memory_per_core, cores * site.disk_per_core, site.gpus)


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
