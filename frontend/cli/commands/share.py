"""The commands about fair share and provisioning."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.frontend.cli.tables import print_table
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

    A VO's part is of the pool, and a user's of their VO. Targets are among those who have jobs now. Delivered is
    past usage, which fades with the half-life in the settings. Memory and GPUs count in it, beside cores.
    """
    vos = pool().shares()
    if as_json:
        print_json(vos)
        return

    def cells(row: "ShareFigures") -> list[object]:
        return [
            f"{row['target']:6.0%}",
            f"{row['delivered']:9.0%}",
            *("?" if row.get(key) is None else row.get(key) for key in ("cores", "waiting")),
        ]

    rows = []
    for vo in vos:
        rows.append([vo["vo"], "", "", *cells(vo)])
        rows += [["", user["group"], user["user"], *cells(user)] for user in vo["users"]]
    print_table(("vo", "group", "user", "target", "delivered", "cores", "waiting"), rows)


def _sizes(text: str) -> list[int]:
    if not re.fullmatch(r"([1-9]\d{0,3}(-[1-9]\d{0,2})?(, *|$))+", text):
        raise ValueError(f"{text!r} is not a list of sizes such as 8, 1,4,8 or 1-8")
    ranges = [sorted(map(int, part.split("-"))) for part in text.split(",") if part.strip()]
    return [size for bounds in ranges for size in range(bounds[0], bounds[-1] + 1)]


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
    settings = settings or (home.settings if mine else None)
    simulation = Simulation(
        trace, settings, policies, cores or (), dict(delays), max_pilots, wide / 100, seed
    )
    with progress_bars.steps() as progress:
        results = simulation.run(home, say, progress)
    print_json(results) if as_json else _show(results)


def _show(results: list["Result"]) -> None:
    wide = any(result.wide_wait_p95 is not None for result in results)
    rows = [
        [
            r.policy,
            f"{r.idle_fraction:6.2%}",
            f"{r.lost_fraction:6.2%}",
            *map(units.duration, (r.wait_mean, r.wait_p95)),
        ]
        + [units.duration(r.wide_wait_p95 or 0)] * wide
        + [r.pilots]
        for r in results
    ]
    print_table(
        ("policy", "  idle", "  lost", "mean wait", "p95 wait", *["p95, wide"] * wide, "pilots"),
        rows,
    )
    if len(results[0].vos) > 1:
        click.echo()
        waits = [
            [vo, int(row["jobs"]), *(units.duration(r.vos[vo]["wait_mean"]) for r in results)]
            for vo, row in results[0].vos.items()
        ]
        print_table(("mean wait of", "jobs", *(result.policy for result in results)), waits)
    for title, name, words in (
        ("Cores", "cores_over_time", "{:,.0f}".format),
        ("Mean wait", "wait_over_time", units.duration),
    ):
        top = max(max(getattr(result, name)) for result in results)
        click.echo(click.style(f"\n{title} over time, from 0 to {words(top)}", bold=True))
        for result in results:
            bars = "".join(_BARS[round(value / (top or 1) * 8)] for value in getattr(result, name))
            click.echo(f"{result.policy:10}|{bars}|{units.duration(result.seconds):>8}")


COMMANDS = [share, simulate]
