"""Snapshots made by hand, for the planner and what acts on its plans."""

from glidepool.factory.planner.queue_forecast import Outlook
from glidepool.factory.planner.snapshot import Offer, PilotView, SiteView, Snapshot, VoAtSite
from glidepool.pool.condor.matching import Host
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import Resources
from glidepool.pool.settings import VO

HOUR = 3600


def size(cores, gpus=0):
    return Resources(cores, 2048 * cores, 10_000 * cores, gpus)


def jobs(cores=1, memory=1024, gpus=0, runtime=None, vo="a", barred="", user="user", group=""):
    need = Resources(cores, memory, 100, gpus)
    return Shape(
        vo, user, need, runtime, f'[Requirements = "{barred}"]', group=group, declared=runtime
    )


def site(
    name="s", cores=(8,), max_cores=800, gpus=0, closed="", a=None, b=None, outlook=None, **more
):
    """A site that serves the VOs a and b. `a` and `b` override fields of their `VoAtSite`."""
    sizes = [size(count, gpus) for count in cores]
    offers = tuple(Offer(asked, asked, 12 * HOUR, (Host(name, asked),)) for asked in sizes)
    common = VoAtSite(closed, outlook=outlook or Outlook())
    vos = {"a": common._replace(**a or {}), "b": common._replace(**b or {})}
    return SiteView(name, offers, max_cores, vos, linger=60, **more)


def pilot(tag, state=State.RUNNING, at="s", cores=8, vo="a", time_left=12 * HOUR, jobs=0, **more):
    return PilotView(
        tag=tag,
        site=at,
        vo=vo,
        state=state,
        cores=cores,
        size=size(cores),
        free=size(cores - min(jobs, cores)),
        time_left=time_left,
        default_runtime=HOUR,
        hosts=(Host(at, size(cores)),),
        jobs=jobs,
        **more,
    )


def busy(count, vo="a", cores=8, **more):
    return [
        pilot(f"{vo}{number}", vo=vo, cores=cores, jobs=cores, **more) for number in range(count)
    ]


def queued(count, vo="a", **more):
    return [pilot(f"queued {vo}{number}", State.QUEUED, vo=vo, **more) for number in range(count)]


def snapshot(waiting, sites=(), pilots=(), vos=None, **more):
    def accepts(shape, host):
        return f'"{host.site}"' not in shape.ad

    def held(view):
        return {
            vo: sum(p.cores for p in pilots if (p.site, p.vo) == (view.name, vo)) for vo in view.vos
        }

    full = [other for other in pilots if other.state is State.RUNNING and not other.free.cores]
    views = [view._replace(held=held(view)) for view in sites or [site()]]
    rest = [other for other in pilots if other not in full]
    vos = {"a": VO(), "b": VO()} | (vos or {})
    return Snapshot(waiting, views, rest, vos, accepts, lambda shape: False, full=full, **more)
