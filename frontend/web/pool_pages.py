"""The pages about the pool: overview, sites, nodes and shares."""

import io
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from glidepool.frontend.admin import attention
from glidepool.frontend.api import GlidepoolError, Pool
from glidepool.frontend.reports import csv_export
from glidepool.frontend.web import charts
from glidepool.frontend.web.routing import Download, Given, GoTo, Page, Pages, together
from glidepool.pool import units

PERIODS = {"1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}
NODES_SHOWN = 200


def add(pages: Pages, pool: Pool) -> None:
    @pages.route("GET", "/")
    def overview(given: Given) -> Page:
        period, since = _period(given)
        seen = together(status=pool.status, load=lambda: pool.load(units.seconds(period)))
        status, (times, rows, known) = seen["status"], charts.trimmed(seen["load"])
        running, waiting = (
            [row for row in rows if row["site"]],
            [row for row in rows if not row["site"]],
        )
        drawn = {
            "Running, by VO": charts.stacked(times, known, running, "vo", status["vos"]),
            "Running, by site": charts.stacked(
                times, known, running, "site", [site["name"] for site in status["sites"]]
            ),
            "Waiting, by VO": charts.stacked(times, known, waiting, "vo", status["vos"]),
        }
        report = None if status["feeds"] else pool.report(since, by=["site"])
        values = {
            "status": status,
            "concerns": attention.concerns(status),
            "standstill": attention.standstill(status),
            "charts": drawn,
            "report": report,
        }
        return Page("overview", values | {"period": period, "periods": PERIODS})

    @pages.route("GET", "/report.csv")
    def report(given: Given) -> Download:
        text, keys = io.StringIO(), ["site", "vo", "user"]
        csv_export.write_report(text, pool.report(_period(given)[1], by=keys), keys)
        return Download("report.csv", io.BytesIO(text.getvalue().encode()))

    @pages.route("GET", "/sites")
    def sites(given: Given) -> Page:
        return Page("sites", {"status": pool.status()})

    @pages.route("GET", "/shares")
    def shares(given: Given) -> Page:
        return Page("shares", {"vos": pool.shares()})

    @pages.route("GET", "/nodes")
    def nodes(given: Given) -> Page:
        seen, wanted = together(status=pool.status, nodes=pool.nodes), given.get("find", "").strip()
        found = [
            node
            for node in seen["nodes"]
            if wanted.lower() in f"{node['site']}/{node['name']}".lower()
        ]
        found.sort(key=lambda node: (node["state"] == "ok", not node["banned"]))
        values = {
            "nodes": found[:NODES_SHOWN],
            "count": len(found),
            "find": wanted,
            "done": given.get("done", ""),
        }
        return Page("nodes", values | {"operator": seen["status"]["operator"]})

    @pages.route("POST", "/nodes/{verb:ban|unban}")
    def change_ban(given: Given) -> GoTo:
        name, site, term = (given.get(key, "").strip() for key in ("name", "site", "term"))
        if given["verb"] == "ban":
            seconds = units.seconds(term) if term else None
            covered = pool.ban(name, site or None, reason=given.get("reason", ""), seconds=seconds)
            done = (
                f"Banned {units.listed(covered)}."
                if covered
                else f"No known node matches {name}. Any that comes to is banned."
            )
        else:
            done = f"Lifted {units.count(pool.unban(name, site or None, exact=True), 'ban')} on {name}."
        return GoTo(f"/nodes?{urlencode({'find': given.get('find', ''), 'done': done})}")


def _period(given: Given) -> tuple[str, datetime]:
    """Longer ones begin on the hour, and so need only the ledger's sums."""
    if (period := given.get("period", "1h")) not in PERIODS:
        raise GlidepoolError(f"the period is one of {', '.join(PERIODS)}")
    since = datetime.now(UTC) - timedelta(seconds=units.seconds(period))
    return period, since if period == "1h" else since.replace(minute=0, second=0, microsecond=0)
