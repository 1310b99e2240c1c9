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
    """`a` and `b` say how it stands for those VOs."""
    offers = tuple(
        Offer(size(n, gpus), size(n, gpus), 12 * HOUR, (Host(name, size(n, gpus)),)) for n in cores
    )
    access = VoAtSite(closed, outlook=outlook or Outlook())
    return SiteView(
        name,
        offers,
        max_cores,
        {"a": access._replace(**a or {}), "b": access._replace(**b or {})},
        60,
        **more,
    )


def pilot(tag, state=State.RUNNING, at="s", cores=8, vo="a", time_left=12 * HOUR, jobs=0, **more):
    free = size(cores - min(jobs, cores))
    return PilotView(
        tag,
        at,
        vo,
        state,
        cores,
        size(cores),
        free,
        time_left,
        HOUR,
        (Host(at, size(cores)),),
        jobs,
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
    rest, vos = (
        [other for other in pilots if other not in full],
        {"a": VO(), "b": VO()} | (vos or {}),
    )
    return Snapshot(waiting, views, rest, vos, accepts, lambda shape: False, full=full, **more)
