"""The pool's state for Prometheus. Labels are sites, VOs and fixed words: never a user, node, task or pilot."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from glidepool.factory.accounting import Accounting
from glidepool.factory.causes import Cause
from glidepool.factory.control.status_report import StatusReport
from glidepool.factory.protocol.calls import GetMetrics
from glidepool.factory.protocol.status import Component, SiteStatus, Status
from glidepool.factory.state import FactoryState
from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.ledger.records import Pilot, State

Samples = Mapping[tuple[str, ...], float]
"""Values by their labels."""


class Metrics:
    """Gauges come from the status at each scrape. Counters come from the ledger's events."""

    def __init__(self, state: FactoryState, status: StatusReport, accounting: Accounting) -> None:
        self._state = state
        self._status = status
        self._accounting = accounting
        self._ended: Counter[tuple[str, ...]] = Counter()
        self._attempts: Counter[tuple[str, ...]] = Counter()
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def answer(self, call: GetMetrics) -> str:
        return self.text()

    def text(self) -> str:
        return generate_latest(self._registry).decode()

    def collect(self) -> Iterator[Metric]:
        status = self._status.current(is_for_operator=True)
        yield from self._of_jobs(status)
        yield from _of_sites(status)
        yield from _of_pool(status)
        yield _counter(
            "pilots_ended", "Pilots that have ended, by how.", "site ending", self._ended
        )
        yield _counter(
            "attempts", "Attempts that have ended, by how.", "site vo outcome", self._attempts
        )

    def pilot_changed(self, pilot: Pilot) -> None:
        if pilot.state is State.ENDED and pilot.ending:
            self._ended[pilot.site, pilot.ending.value] += 1

    def attempts_read(self, attempts: Iterable[AttemptRecord]) -> None:
        settings = self._state.settings
        for attempt in attempts:
            if (
                attempt.end
                and attempt.began
                and attempt.site in settings.sites
                and attempt.vo in settings.vos
            ):
                self._attempts[attempt.site, attempt.vo, _outcome(attempt)] += 1

    def _of_jobs(self, status: Status) -> Iterator[Metric]:
        """While the queue is unknown these series are absent, which is not zero."""
        jobs = self._accounting.jobs
        if not status["queue_known"] or jobs is None:
            return
        waiting: Counter[tuple[str, ...]] = Counter(
            {(vo, Cause.COMING.value): 0 for vo in status["vos"]}
        )
        for group in status["waiting"]:
            vo = group["vo"] if group["vo"] in status["vos"] else ""
            waiting[vo, group["cause"]] += group["jobs"]
        sites = status["sites"]
        running: Samples = {
            (site["name"], vo): jobs[site["name"], vo] for site in sites for vo in site["vos"]
        }
        busy: Samples = {(site["name"],): site["busy_cores"] or 0 for site in sites}
        yield _gauge("jobs_waiting", "Jobs without a slot, by why they wait.", "vo cause", waiting)
        yield _gauge("jobs_running", "Jobs that run.", "site vo", running)
        yield _gauge("jobs_held", "Jobs that are held.", "", {(): status["held"] or 0})
        yield _gauge(
            "site_busy_cores",
            "Cores of the pilots that have joined which have a job.",
            "site",
            busy,
        )


def _of_sites(status: Status) -> Iterator[Metric]:
    sites: dict[tuple[str, ...], SiteStatus] = {(site["name"],): site for site in status["sites"]}
    fruitless = {name: site["fruitless"] for name, site in sites.items()}
    cores = {name: site["cores"] for name, site in sites.items()}
    bans = {name: site["bans"] for name, site in sites.items()}
    shut = {name: site["shut"] for name, site in sites.items()}
    yield _gauge(
        "site_fruitless_pilots",
        "Pilots that have come and gone since a job finished there.",
        "site",
        fruitless,
    )
    yield _gauge("site_cores", "Cores of the pilots that have joined.", "site", cores)
    yield _gauge(
        "site_banned_nodes", "Nodes and patterns that are banned or suspect.", "site", bans
    )
    yield _gauge(
        "site_paused", "1 while the operator has it paused or in a downtime.", "site", shut
    )

    is_open = {
        (*name, vo): vo not in site["closed"] for name, site in sites.items() for vo in site["vos"]
    }
    delays = {
        (*name, vo): delay
        for name, site in sites.items()
        for vo, delay in site["start_delay"].items()
    }
    ends = {
        (*name, vo): _seconds(end)
        for name, site in sites.items()
        for vo, end in site["credentials"].items()
    }
    yield _gauge("site_open", "1 if it takes pilots.", "site vo", is_open)
    yield _gauge("site_start_delay_seconds", "The expected wait in its queue.", "site vo", delays)
    yield _gauge(
        "credential_expiry_timestamp_seconds", "When the credential ends.", "site vo", ends
    )


def _of_pool(status: Status) -> Iterator[Metric]:
    starved: dict[tuple[str, ...], float] = {(vo,): 0 for vo in status["vos"]}
    starved |= {
        (vo,): found["seconds"] for vo, found in status["starved"].items() if vo in status["vos"]
    }
    pilots = Counter[tuple[str, ...]](
        (pilot["site"], pilot["vo"], pilot["state"]) for pilot in status["pilots"]
    )
    problems: Samples = {(part,): part in status["failing_parts"] for part in Component}
    yield _gauge(
        "vo_starved_seconds",
        "For how long it has had none of its due, once that is long.",
        "vo",
        starved,
    )
    yield _gauge("pilots", "Pilots that have not ended.", "site vo state", pilots)
    yield _gauge("problem", "1 while that part fails.", "part", problems)
    yield _gauge(
        "cycle_timestamp_seconds",
        "When the last cycle began.",
        "",
        {(): _seconds(status["observed"])},
    )
    yield _gauge(
        "disk_free_bytes", "Room in the pool's folder.", "", {(): status["disk_free"] << 20}
    )


def _outcome(attempt: AttemptRecord) -> str:
    if attempt.blame is not Blame.NOBODY:
        return "failed"
    return "interrupted" if attempt.exit_code is None else "succeeded"


def _gauge(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"glidepool_{name}", meaning, labels=labels.split()), samples)


def _counter(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    return _filled(
        CounterMetricFamily(f"glidepool_{name}", meaning, labels=labels.split()), samples
    )


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels, value in list(samples.items()):
        family.add_metric([str(label) for label in labels], value)
    return family


def _seconds(moment: str | None) -> float:
    return datetime.fromisoformat(moment).timestamp() if moment else 0
