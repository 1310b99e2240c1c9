"""Jobs over time, drawn on the server.

The stylesheet colours the charts, and the page has their legends.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import pygal
from markupsafe import Markup
from pygal.view import Box

from glidepool.factory.protocol.status import JobLoad, JobSeries
from glidepool.pool import units

COLOURS = 7  # series; the rest are summed
TICKS = 4  # labels on the time axis, before "now"
FEWEST_STEPS = 12
_OTHERS = "(others)"


class LegendEntry(NamedTuple):
    """A VO or a site, with its jobs now if that is known."""

    name: str
    jobs: int | None


class Chart(NamedTuple):
    """A drawn chart, and what the page needs for its legend."""

    svg: Markup
    legend: list[LegendEntry]
    has_gaps: bool


def trimmed(load: JobLoad) -> JobLoad:
    """The load from just before its first job, so that a young pool's few minutes fill a chart."""
    steps = len(load["times"])
    busy = (step for step in range(steps) if any(row["jobs"][step] for row in load["series"]))
    first_busy = next(busy, 0)
    latest_start = steps - FEWEST_STEPS - 2
    first = max(0, min(first_busy - 1, latest_start))
    return JobLoad(
        times=load["times"][first:],
        series=[row | {"jobs": row["jobs"][first:]} for row in load["series"]],
        known=load["known"][first:],
    )


def stacked(load: JobLoad, by: Literal["vo", "site"], order: Sequence[str]) -> Chart | None:
    """Draw the jobs of each VO or site on top of one another, unless there was no job at all.

    A name has the colour of its place in `order`, so that it keeps it from chart to chart.
    """
    if not any(any(row["jobs"]) for row in load["series"]):
        return None
    known = load["known"]
    steps = len(load["times"])
    bands = {name: _summed(rows, steps) for name, rows in _grouped(load, by, order).items()}
    totals = [sum(jobs) for jobs in zip(*bands.values(), strict=True)]
    chart = _empty_chart(top=max(2, *totals))
    chart.x_labels = _time_labels(load["times"])
    chart.x_labels_major = [label for label in chart.x_labels if label]
    for jobs in bands.values():
        chart.add("", jobs)
    chart.add_xml_filter(_without_scripts)
    # Before the first known step there was no pool, which is no gap.
    begins = known.index(True)
    gaps = [step for step, is_known in enumerate(known) if not is_known and step > begins]
    chart.add_xml_filter(partial(_with_gaps, gaps=gaps, steps=steps))
    legend = [
        LegendEntry(name, round(jobs[-1]) if known[-1] else None) for name, jobs in bands.items()
    ]
    return Chart(Markup(chart.render()), legend, has_gaps=bool(gaps))


def _grouped(
    load: JobLoad, by: Literal["vo", "site"], order: Sequence[str]
) -> dict[str, list[JobSeries]]:
    """The series under each name. If colours would run out, the least busy names share one."""
    groups: dict[str, list[JobSeries]] = defaultdict(list)
    for row in load["series"]:
        groups[row[by]].append(row)
    names = list(dict.fromkeys([*order, *groups]))
    if len(names) <= COLOURS + 1:
        return {name: groups[name] for name in names}

    def all_jobs(name: str) -> float:
        return sum(sum(jobs or 0 for jobs in row["jobs"]) for row in groups[name])

    busiest = sorted(groups, key=all_jobs, reverse=True)
    shown = {name: groups[name] for name in busiest[:COLOURS]}
    shown[_OTHERS] = [row for name in busiest[COLOURS:] for row in groups[name]]
    return shown


def _summed(rows: Sequence[JobSeries], steps: int) -> list[float]:
    return [sum(row["jobs"][step] or 0 for row in rows) for step in range(steps)]


def _empty_chart(top: float) -> Any:
    return pygal.StackedLine(
        width=420,
        height=170,
        margin=8,
        margin_top=14,
        margin_right=22,
        fill=True,
        truncate_label=-1,
        show_legend=False,
        show_dots=False,
        show_minor_x_labels=False,
        css=(),
        js=(),
        order_min=0,
        min_scale=2,
        max_scale=4,
        value_formatter="{:,.0f}".format,
        range=(0, top),
        disable_xml_declaration=True,
    )


def _time_labels(times: Sequence[float]) -> list[str]:
    """A label for each time, most of them empty.

    The last time is "now". Ages are counted from the one before it, so that they are whole steps.
    """
    earlier = times[:-1]
    latest = earlier[-1]
    marked = {(len(earlier) - 1) * tick // TICKS for tick in range(TICKS)}
    labels = [
        f"-{units.duration(latest - then)}" if step in marked else ""
        for step, then in enumerate(earlier)
    ]
    return [*labels, "now"]


def _with_gaps(svg: Any, gaps: Sequence[int], steps: int) -> Any:
    """Cover each unknown step and the slopes to its neighbours, so that it is not read as zero."""
    plot = next(part for part in svg.iter() if part.get("class") == "plot")
    background = plot[0]
    width = float(background.get("width"))
    height = float(background.get("height"))
    # pygal leaves a margin on either side of the data, which is a part of the data's own width.
    margin = width * Box.margin / (1 + 2 * Box.margin)
    step_width = (width - 2 * margin) / (steps - 1)
    for gap in gaps:
        left = margin + (gap - 1) * step_width
        right = margin + min(gap + 1, steps - 1) * step_width
        attributes = {
            "class": "gap",
            "x": f"{left:.1f}",
            "width": f"{right - left:.1f}",
            "height": f"{height:.1f}",
        }
        plot.append(plot.makeelement("rect", attributes))
    return svg


def _without_scripts(svg: Any) -> Any:
    """Drop pygal's titles, and its inline scripts and styles, which the pages' policy forbids."""
    for parent in list(svg.iter()):
        parent[:] = [
            part
            for part in parent
            if part.tag not in ("defs", "title") and "style" not in part.attrib
        ]
    return svg
