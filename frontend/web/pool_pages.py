"""The pages about the pool: overview, sites, nodes and shares."""

import io
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import urlencode

from glidepool.factory.protocol.status import JobLoad, NodeRow, Status
from glidepool.frontend.admin import attention
from glidepool.frontend.api import GlidepoolError, Pool
from glidepool.frontend.reports import csv_export
from glidepool.frontend.web import charts
from glidepool.frontend.web.routing import Download, Given, GoTo, Page, Pages, text_download
from glidepool.pool import units

PERIODS = {"1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}
NODES_SHOWN = 200


class _Period(NamedTuple):
    """The period that the overview and its report cover."""

    name: str
    """One of PERIODS."""
    since: datetime


def add(pages: Pages, pool: Pool) -> None:
    """Add the routes of these pages."""

    @pages.route("GET", "/")
    def overview(given: Given) -> Page:
        period = _period(given)
        with ThreadPoolExecutor() as threads:
            asked_status = threads.submit(pool.status)
            load = threads.submit(pool.load, units.seconds(period.name))
        status = asked_status.result()
        drawn = _charts(load.result(), status)
        report = None if status["feeds"] else pool.report(period.since, by=["site"])
        values = {
            "status": status,
            "concerns": attention.concerns(status),
            "standstill": attention.standstill(status),
            "charts": drawn,
            "report": report,
            "period": period.name,
            "periods": PERIODS,
        }
        return Page("overview", values)

    @pages.route("GET", "/report.csv")
    def report(given: Given) -> Download:
        keys = ["site", "vo", "user"]
        text = io.StringIO()
        csv_export.write_report(text, pool.report(_period(given).since, by=keys), keys)
        return text_download("report.csv", text.getvalue())

    @pages.route("GET", "/sites")
    def sites(given: Given) -> Page:
        return Page("sites", {"status": pool.status()})

    @pages.route("GET", "/shares")
    def shares(given: Given) -> Page:
        return Page("shares", {"vos": pool.shares()})

    @pages.route("GET", "/nodes")
    def nodes(given: Given) -> Page:
        with ThreadPoolExecutor() as threads:
            status = threads.submit(pool.status)
            all_nodes = threads.submit(pool.nodes)
        is_operator = status.result()["operator"]
        wanted = given.get("find", "").strip()
        found = _find_nodes(all_nodes.result(), wanted)
        values = {
            "nodes": found[:NODES_SHOWN],
            "count": len(found),
            "find": wanted,
            "done": given.get("done", ""),
            "operator": is_operator,
        }
        return Page("nodes", values)

    @pages.route("POST", "/nodes/{verb:ban|unban}")
    def change_ban(given: Given) -> GoTo:
        done = _change_ban(pool, given)
        query = urlencode({"find": given.get("find", ""), "done": done})
        return GoTo(f"/nodes?{query}")


def _charts(load: JobLoad, status: Status) -> dict[str, charts.Chart | None]:
    """The overview's charts, by title."""
    load = charts.trimmed(load)
    running = load | {"series": [row for row in load["series"] if row["site"]]}
    waiting = load | {"series": [row for row in load["series"] if not row["site"]]}
    sites = [site["name"] for site in status["sites"]]
    return {
        "Running, by VO": charts.stacked(running, "vo", status["vos"]),
        "Running, by site": charts.stacked(running, "site", sites),
        "Waiting, by VO": charts.stacked(waiting, "vo", status["vos"]),
    }


def _find_nodes(nodes: list[NodeRow], wanted: str) -> list[NodeRow]:
    """The nodes with that text in "site/name": the banned first, then others in trouble."""
    found = [node for node in nodes if wanted.lower() in f"{node['site']}/{node['name']}".lower()]
    return sorted(found, key=lambda node: (node["state"] == "ok", not node["banned"]))


def _change_ban(pool: Pool, given: Given) -> str:
    """Ban or unban as the form asks, and say what was done."""
    name = given.get("name", "").strip()
    site = given.get("site", "").strip() or None
    if given["verb"] != "ban":
        lifted = pool.unban(name, site, exact=True)
        return f"Lifted {units.count(lifted, 'ban')} on {name}."
    term = given.get("term", "").strip()
    seconds = units.seconds(term) if term else None
    covered = pool.ban(name, site, reason=given.get("reason", ""), seconds=seconds)
    if covered:
        return f"Banned {units.listed(covered)}."
    return f"No known node matches {name}. Any that comes to is banned."


def _period(given: Given) -> _Period:
    name = given.get("period", "1h")
    if name not in PERIODS:
        raise GlidepoolError(f"the period is one of {', '.join(PERIODS)}")
    since = datetime.now(UTC) - timedelta(seconds=units.seconds(name))
    if name != "1h":
        # A longer period begins on the hour, so that the ledger's sums are enough for it.
        since = since.replace(minute=0, second=0, microsecond=0)
    return _Period(name, since)
