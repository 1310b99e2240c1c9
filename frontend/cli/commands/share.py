"""The commands about fair share and provisioning."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.frontend.cli.tables import count_cell, print_table
from glidepool.pool import units

if TYPE_CHECKING:
    from glidepool.factory.protocol.status import ShareFigures
    from glidepool.sim.results import Result

_BARS = " ▁▂▃▄▅▆▇█"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@json_option
def share(as_json: bool) -> None:
    """Show target against delivered, by VO and user.

    A VO's part is of the pool, and a user's of their VO. Targets are among those who have jobs
    now. Delivered is past usage, which fades with the half-life in the settings. Memory and GPUs
    count in it, beside cores.
    """
    vos = pool().shares()
    if as_json:
        print_json(vos)
        return
    rows = []
    for vo in vos:
        rows.append([vo["vo"], "", "", *_share_cells(vo)])
        for user in vo["users"]:
            rows.append(["", user["group"], user["user"], *_share_cells(user)])
    print_table(("vo", "group", "user", "target", "delivered", "cores", "waiting"), rows)


def _share_cells(figures: "ShareFigures") -> list[object]:
    return [
        f"{figures['target']:6.0%}",
        f"{figures['delivered']:9.0%}",
        count_cell(figures["cores"]),
        count_cell(figures["waiting"]),
    ]


def _sizes(text: str) -> list[int]:
    if not re.fullmatch(r"([1-9]\d{0,3}(-[1-9]\d{0,2})?(, *|$))+", text):
        raise ValueError(f"{text!r} is not a list of sizes such as 8, 1,4,8 or 1-8")
    sizes: list[int] = []
    for part in text.split(","):
        if part.strip():
            bounds = [int(bound) for bound in part.split("-")]
            sizes += range(min(bounds), max(bounds) + 1)
    return sizes


def _delay(text: str) -> tuple[str, float]:
    site, equals, time = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not a site and a time, such as cern=5min")
    return site, units.seconds(time)


@click.command()
@click.argument("trace", type=_FILE)
@click.option("--settings", type=_FILE, help="Use the sites and VOs in this file.")
@click.option("--mine", is_flag=True, help="Use this pool's sites and VOs.")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="NAME",
    help="glidepool, glideinwms, dirac or limit.",
)
@click.option(
    "--cores", type=_sizes, metavar="SIZES", help="The pilot sizes on offer: 8, 1,4,8 or 1-8."
)
@click.option(
    "--delay",
    "delays",
    type=_delay,
    multiple=True,
    metavar="SITE=TIME",
    help="A site's mean queue wait.",
)
@click.option(
    "--max-pilots", type=click.IntRange(1), metavar="N", help="A cap on the pilots at each site."
)
@click.option(
    "--wide",
    type=click.IntRange(0, 100),
    default=0,
    metavar="PERCENT",
    help="Give these jobs 8 cores.",
)
@click.option("--seed", type=int, default=1, show_default=True)
@json_option
def simulate(
    trace: Path,
    settings: Path | None,
    mine: bool,
    policies: tuple[str, ...],
    cores: list[int] | None,
    delays: tuple[tuple[str, float], ...],
    max_pilots: int | None,
    wide: int,
    seed: int,
    as_json: bool,
) -> None:
    """Replay an SWF trace, and compare provisioning policies.

    Without --mine or --settings, the sites are a built-in grid of five. No pool need be running.
    """
    from glidepool.frontend.cli import progress_bars
    from glidepool.frontend.simulation import Simulation

    if mine and settings:
        raise click.UsageError("choose one of --mine and --settings")
    policies = tuple(name.strip() for names in policies for name in names.split(","))
    home = pool().home
    if mine:
        settings = home.settings
    simulation = Simulation(
        trace=trace,
        settings=settings,
        policies=policies,
        cores=cores or (),
        delays=dict(delays),
        max_pilots=max_pilots,
        wide=wide / 100,
        seed=seed,
    )
    with progress_bars.steps() as progress:
        results = simulation.run(home, say, progress)
    if as_json:
        print_json(results)
        return
    _print_policies(results)
    _print_waits_by_vo(results)
    _print_over_time("Cores", results, lambda result: result.cores_over_time, "{:,.0f}".format)
    _print_over_time("Mean wait", results, lambda result: result.wait_over_time, units.duration)


def _print_policies(results: list["Result"]) -> None:
    has_wide_jobs = any(result.wide_wait_p95 is not None for result in results)
    headings = ["policy", "  idle", "  lost", "mean wait", "p95 wait"]
    if has_wide_jobs:
        headings.append("p95, wide")
    rows = []
    for result in results:
        cells = [
            result.policy,
            f"{result.idle_fraction:6.2%}",
            f"{result.lost_fraction:6.2%}",
            units.duration(result.wait_mean),
            units.duration(result.wait_p95),
        ]
        if has_wide_jobs:
            cells.append(units.duration(result.wide_wait_p95 or 0))
        rows.append([*cells, result.pilots])
    print_table([*headings, "pilots"], rows)


def _print_waits_by_vo(results: list["Result"]) -> None:
    vos = results[0].vos  # Every policy has had the same jobs.
    if len(vos) <= 1:
        return
    rows = []
    for vo, figures in vos.items():
        waits = [units.duration(result.vos[vo]["wait_mean"]) for result in results]
        rows.append([vo, int(figures["jobs"]), *waits])
    click.echo()
    print_table(("mean wait of", "jobs", *(result.policy for result in results)), rows)


def _print_over_time(
    title: str,
    results: list["Result"],
    series: Callable[["Result"], list[float]],
    as_text: Callable[[float], str],
) -> None:
    """Print a line of bars for each policy, all on one scale."""
    top = max(max(series(result)) for result in results)
    tallest = len(_BARS) - 1
    click.echo(click.style(f"\n{title} over time, from 0 to {as_text(top)}", bold=True))
    for result in results:
        bars = "".join(_BARS[round(value / (top or 1) * tallest)] for value in series(result))
        click.echo(f"{result.policy:10}|{bars}|{units.duration(result.seconds):>8}")


COMMANDS = [share, simulate]
