"""Jobs over time, drawn on the server. The stylesheet colours them, and the page has their legends."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import pygal
from markupsafe import Markup

from glidepool.pool import units

COLOURS = 7  # series; the rest are summed
TICKS = 4
FEWEST = 12  # steps


class Chart(NamedTuple):
    svg: Markup
    legend: list[tuple[str, int]]
    """Each name, with its jobs now."""


def trimmed(load: dict[str, Any]) -> tuple[list[float], list[dict[str, Any]]]:
    """Its times and series from the first job on, so that a young pool's few minutes fill a chart."""
    busy = (step for step in range(len(load["times"])) if any(row["jobs"][step] for row in load["series"]))
    first = max(0, min(next(busy, 0) - 1, len(load["times"]) - FEWEST - 2))
    return load["times"][first:], [row | {"jobs": row["jobs"][first:]} for row in load["series"]]


def stacked(times: Sequence[float], rows: Sequence[dict[str, Any]], by: str, order: Sequence[str]) -> Chart | None:
    """A name has the colour of its place in `order`, so that it keeps it from chart to chart."""
    if not any(any(row["jobs"]) for row in rows):
        return None
    groups: dict[str, list[list[float]]] = defaultdict(list)
    for row in rows:
        groups[row[by]].append(row["jobs"])
    names = list(dict.fromkeys([*order, *groups]))
    if len(names) > COLOURS + 1:
        names = sorted(groups, key=lambda name: -sum(map(sum, groups[name])))
        groups["(others)"] = [jobs for name in names[COLOURS:] for jobs in groups[name]]
        names[COLOURS:] = ["(others)"]
    series = {name: [sum(jobs) for jobs in zip([0] * len(times), *groups[name], strict=True)] for name in names}
    chart = pygal.StackedLine(
        **{
            "width": 420,
            "height": 170,
            "margin": 8,
            "margin_top": 14,
            "margin_right": 22,
            "fill": True,
            "truncate_label": -1,
        },
        **{"show_legend": False, "show_dots": False, "show_minor_x_labels": False, "css": (), "js": ()},
        **{"order_min": 0, "min_scale": 2, "max_scale": 4, "value_formatter": "{:,.0f}".format},
        range=(0, max(2, *map(sum, zip(*series.values(), strict=True)))),
        disable_xml_declaration=True,
    )
    steps = len(times) - 2
    marked = {steps * tick // TICKS for tick in range(TICKS)}
    chart.x_labels = [f"-{units.duration(times[-2] - then)}" * (n in marked) for n, then in enumerate(times[:-1])] + [
        "now"
    ]
    chart.x_labels_major = list(filter(None, chart.x_labels))
    for jobs in series.values():
        chart.add("", jobs)
    chart.add_xml_filter(_without_scripts)
    return Chart(Markup(chart.render()), [(name, round(jobs[-1])) for name, jobs in series.items()])


def _without_scripts(svg: Any) -> Any:
    for parent in list(svg.iter()):
        parent[:] = [part for part in parent if part.tag not in ("defs", "title") and "style" not in part.attrib]
    return svg
