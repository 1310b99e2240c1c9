"""The pool's state for Prometheus. Labels are sites, VOs and fixed words: never a user, node, task or pilot."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from glidepool.factory.control import status_report
from glidepool.factory.cycle import Factory
from glidepool.factory.planner.snapshot import Cause
from glidepool.pool.ledger.records import State

PARTS = ("HTCondor", "factory", "settings")


class Metrics:
    def __init__(self, factory: Factory) -> None:
        self._factory, self._registry = factory, CollectorRegistry()
        self._ended: Counter[tuple[str, ...]] = Counter()
        self._attempts: Counter[tuple[str, ...]] = Counter()
        factory.ledger.listeners.append(self._pilot_changed)
        factory.books.listeners.append(self._attempts_read)
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def metrics(self) -> str:
        return generate_latest(self._registry).decode()

    def collect(self) -> Iterator[Metric]:
        factory, status = self._factory, status_report.status(self._factory)
        sites, jobs = status["sites"], factory.accounts.jobs

        def by_site(name: str, meaning: str, key: str) -> Metric:
            return _gauge(name, meaning, "site", {(site["name"],): site[key] for site in sites})

        def by_vo(name: str, meaning: str, values: Iterable[tuple[dict[str, Any], str, float]]) -> Metric:
            return _gauge(name, meaning, "site vo", {(site["name"], vo): value for site, vo, value in values})

        waiting = Counter({(vo, Cause.COMING.value): 0 for vo in factory.settings.vos})
        for group in status["waiting"]:
            waiting[group["vo"] if group["vo"] in factory.settings.vos else "", group["cause"]] += group["jobs"]
        served = [(site, vo) for site in sites for vo in site["vos"]]
        if status["queue_known"] and jobs is not None:  # or the series are absent, which is not zero
            yield _gauge("jobs_waiting", "Jobs without a slot, by why they wait.", "vo cause", waiting)
            yield by_vo("jobs_running", "Jobs that run.", ((site, vo, jobs[site["name"], vo]) for site, vo in served))
            yield _gauge("jobs_held", "Jobs that are held.", "", {(): status["held"]})
            yield by_site("site_busy_cores", "Cores of the pilots that have joined which have a job.", "busy_cores")
        starved = {(vo,): status["starved"].get(vo, {}).get("seconds", 0) for vo in factory.settings.vos}
        yield _gauge("vo_starved_seconds", "For how long it has had none of its due, once that is long.", "vo", starved)
        yield by_site(
            "site_fruitless_pilots", "Pilots that have come and gone since a job finished there.", "fruitless"
        )
        states = Counter((pilot["site"], pilot["vo"], pilot["state"]) for pilot in status["pilots"])
        yield _gauge("pilots", "Pilots that have not ended.", "site vo state", states)
        yield by_site("site_cores", "Cores of the pilots that have joined.", "cores")
        yield by_site("site_banned_nodes", "Nodes and patterns that are banned or suspect.", "bans")
        yield by_site("site_paused", "1 while the operator has it paused or in a downtime.", "shut")
        yield by_vo("site_open", "1 if it takes pilots.", ((s, vo, vo not in s["closed"]) for s, vo in served))
        delays = ((site, *pair) for site in sites for pair in site["start_delay"].items())
        yield by_vo("site_start_delay_seconds", "The expected wait in its queue.", delays)
        ends = ((site, vo, _seconds(end)) for site in sites for vo, end in site["credentials"].items())
        yield by_vo("credential_expiry_timestamp_seconds", "When the credential ends.", ends)
        yield _gauge("problem", "1 while that part fails.", "part", {(p,): p in factory.problems for p in PARTS})
        yield _gauge("cycle_timestamp_seconds", "When the last cycle began.", "", {(): _seconds(status["observed"])})
        yield _gauge("disk_free_bytes", "Room in the pool's folder.", "", {(): status["disk_free"] << 20})
        yield _counter("pilots_ended", "Pilots that have ended, by how.", "site ending", self._ended)
        yield _counter("attempts", "Attempts that have ended, by how.", "site vo outcome", self._attempts)

    def _pilot_changed(self, pilot: Any) -> None:
        if pilot.state is State.ENDED and pilot.ending:
            self._ended[pilot.site, pilot.ending.value] += 1

    def _attempts_read(self, attempts: Iterable[Any]) -> None:
        settings = self._factory.settings
        for attempt in attempts:
            if attempt.end and attempt.began and attempt.site in settings.sites and attempt.vo in settings.vos:
                ordinary = "succeeded" if attempt.exit_code is not None else "interrupted"
                self._attempts[attempt.site, attempt.vo, ordinary if attempt.blame == "ordinary" else "failed"] += 1


def _gauge(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"glidepool_{name}", meaning, labels=labels.split()), values)


def _counter(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"glidepool_{name}", meaning, labels=labels.split()), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in list(values.items()):
        family.add_metric(list(map(str, key)), value)
    return family


def _seconds(moment: str | None) -> float:
    return datetime.fromisoformat(moment).timestamp() if moment else 0
