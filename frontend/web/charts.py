"""Jobs over time, drawn on the server. The stylesheet colours them, and the page has their legends."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pygal
from markupsafe import Markup
from pygal.view import Box

from glidepool.pool import units

COLOURS = 7  # series; the rest are summed
TICKS = 4
FEWEST = 12  # steps


class Chart(NamedTuple):
    svg: Markup
    legend: list[tuple[str, int | None]]
    """Each name, with its jobs now if that is known."""
    has_gaps: bool


def trimmed(load: dict[str, Any]) -> tuple[list[float], list[dict[str, Any]], list[bool]]:
    """Its times, series and known steps from the first job on, so that a young pool's few minutes fill a chart."""
    busy = (
        step
        for step in range(len(load["times"]))
        if any(row["jobs"][step] for row in load["series"])
    )
    first = max(0, min(next(busy, 0) - 1, len(load["times"]) - FEWEST - 2))
    return (
        load["times"][first:],
        [row | {"jobs": row["jobs"][first:]} for row in load["series"]],
        load["known"][first:],
    )


def stacked(
    times: Sequence[float],
    known: Sequence[bool],
    rows: Sequence[dict[str, Any]],
    by: str,
    order: Sequence[str],
) -> Chart | None:
    """A name has the colour of its place in `order`, so that it keeps it from chart to chart."""
    if not any(any(row["jobs"]) for row in rows):
        return None
    groups: dict[str, list[list[float]]] = defaultdict(list)
    for row in rows:
        groups[row[by]].append([jobs or 0 for jobs in row["jobs"]])
    names = list(dict.fromkeys([*order, *groups]))
    if len(names) > COLOURS + 1:
        names = sorted(groups, key=lambda name: -sum(map(sum, groups[name])))
        groups["(others)"] = [jobs for name in names[COLOURS:] for jobs in groups[name]]
        names[COLOURS:] = ["(others)"]
    series = {
        name: [sum(jobs) for jobs in zip([0] * len(times), *groups[name], strict=True)]
        for name in names
    }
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
        **{
            "show_legend": False,
            "show_dots": False,
            "show_minor_x_labels": False,
            "css": (),
            "js": (),
        },
        **{"order_min": 0, "min_scale": 2, "max_scale": 4, "value_formatter": "{:,.0f}".format},
        range=(0, max(2, *map(sum, zip(*series.values(), strict=True)))),
        disable_xml_declaration=True,
    )
    steps = len(times) - 2
    marked = {steps * tick // TICKS for tick in range(TICKS)}
    chart.x_labels = [
        f"-{units.duration(times[-2] - then)}" * (n in marked) for n, then in enumerate(times[:-1])
    ] + ["now"]
    chart.x_labels_major = list(filter(None, chart.x_labels))
    for jobs in series.values():
        chart.add("", jobs)
    chart.add_xml_filter(_without_scripts)
    begins = known.index(True)  # before that there was no pool
    gaps = [step for step, is_known in enumerate(known) if not is_known and step > begins]
    chart.add_xml_filter(partial(_with_gaps, gaps=gaps, steps=len(times)))
    legend = [(name, round(jobs[-1]) if known[-1] else None) for name, jobs in series.items()]
    return Chart(Markup(chart.render()), legend, bool(gaps))


def _with_gaps(svg: Any, gaps: Sequence[int], steps: int) -> Any:
    """Cover each step of which nothing is known, and the slopes to its neighbours, so that it is not read as zero."""
    plot = next(part for part in svg.iter() if part.get("class") == "plot")
    width, height = (float(plot[0].get(side)) for side in ("width", "height"))
    edge = width * Box.margin / (1 + 2 * Box.margin)
    step = (width - 2 * edge) / (steps - 1)
    for gap in gaps:
        left, right = edge + (gap - 1) * step, edge + min(gap + 1, steps - 1) * step
        sides = {"x": left, "width": right - left, "height": height}
        plot.append(
            plot.makeelement(
                "rect", {"class": "gap"} | {name: f"{n:.1f}" for name, n in sides.items()}
            )
        )
    return svg


def _without_scripts(svg: Any) -> Any:
    for parent in list(svg.iter()):
        parent[:] = [
            part
            for part in parent
            if part.tag not in ("defs", "title") and "style" not in part.attrib
        ]
    return svg
