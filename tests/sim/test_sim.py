"""The simulator, on traces made here."""

import gzip
import json
import random

import pytest
from click.testing import CliRunner

from glidepool import sim
from glidepool.frontend.cli import main
from glidepool.pool.errors import GlidepoolError
from glidepool.sim import grid, trace
from glidepool.sim.policies.glideinwms import request


def swf(jobs):
    """From (submit, run time, cores, group)."""
    lines = (
        f"{n} {at} -1 {run} {cores} -1 -1 -1 -1 -1 1 1 {group} -1 -1 -1 -1 -1\n"
        for n, (at, run, cores, group) in enumerate(jobs)
    )
    return "; Computer: made up\n" + "".join(lines)


def bursts():
    draw = random.Random(0)
    return [
        (3000 * burst + n, draw.randrange(60, 2000), 1, burst % 2)
        for burst in range(12)
        for n in range(150)
    ]


def simulate(tmp_path, text, *options, status=0):
    (tmp_path / "t.swf").write_text(text)
    result = CliRunner().invoke(
        main, ["simulate", str(tmp_path / "t.swf"), *options], env={"GLIDEPOOL_HOME": str(tmp_path)}
    )
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize(
    ("seen", "asked"),
    [
        ((30, 0, 0, 0, 0, 0, 0), (10, 35)),
        ((30, 30, 0, 10, 10, 0, 10), (15, 47)),
        ((65, 0, 5, 5, 0, 200, 500), (1, 70)),
        ((900, 0, 0, 0, 0, 0, 90_000), (12, 1036)),
        ((4, 0, 4, 9, 5, 4, 9), (0, 6)),
        ((0, 0, 0, 7, 7, 0, 7), (0, 7)),
    ],
)
def test_glideinwms_asks_for_a_third_of_what_is_missing(seen, asked):
    assert request(*seen) == asked


def test_one_job_costs_its_queue_wait_and_the_pilots_linger():
    where = grid.reference()
    where = grid.Grid(where.settings, dict.fromkeys(where.queues, grid.Queue(10, 0)))
    result = sim.simulate([trace.Job(0, 99.8, 1, 0, "everybody")], where, "glidepool")
    assert (result.wait_mean, result.pilots, result.idle_fraction) == (
        10,
        1,
        pytest.approx(30 / 130),
    )


def test_the_policies_are_compared_and_a_seed_repeats(tmp_path):
    first, again, other = (
        simulate(tmp_path, swf(bursts()), "--json", "--seed", n).stdout for n in "112"
    )
    assert first == again != other
    ours, rival, dirac, limit = json.loads(first)
    assert [row["policy"] for row in (ours, rival, dirac, limit)] == [
        "glidepool",
        "glideinwms",
        "dirac",
        "limit",
    ]
    assert (limit["idle_fraction"], limit["wait_p95"]) == (0, 0)
    assert 0 < ours["idle_fraction"] < rival["idle_fraction"]
    assert 0 < ours["wait_mean"] < rival["wait_mean"]
    shown = simulate(
        tmp_path, swf(bursts()), "--cores", "1-8", "--wide", "20", "--max-pilots", "50"
    ).stdout
    assert "Cores over time" in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_a_change_of_shares_can_be_tried(tmp_path):
    def waits(share):
        settings = f'[sites.x]\nkind = "local"\nmax_cores = 40\n[vos.p]\nshare = {share}\n[vos.q]\n'
        (tmp_path / "glidepool.toml").write_text(settings)
        jobs = swf((0, 600, 1, n % 2) for n in range(800))
        (result,) = json.loads(
            simulate(tmp_path, jobs, "--mine", "--policy", "glidepool", "--json").stdout
        )
        return result["vos"]["p"]["wait_mean"] / result["vos"]["q"]["wait_mean"]

    assert (waits(1), waits(4) < 0.6) == (pytest.approx(1, abs=0.1), True)


def test_a_trace_as_people_save_it_gives_the_same_jobs(tmp_path):
    text = swf([(500, 10, 1, 3), (100, 20, -1, 3), (700, -1, 1, 3)])
    (tmp_path / "windows.swf").write_bytes(
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n").replace(" ", "\t").encode()
    )
    (tmp_path / "packed.swf.gz").write_bytes(gzip.compress(text.encode()))
    for name in ("windows.swf", "packed.swf.gz"):
        assert trace.read(tmp_path / name) == (
            [trace.Job(0, 20, 1, 3), trace.Job(400, 10, 1, 3)],
            1,
        )
    (tmp_path / "cut.gz").write_bytes(gzip.compress(text.encode())[:-9])
    with pytest.raises(GlidepoolError, match="cannot read"):
        trace.read(tmp_path / "cut.gz")


def test_bad_input_is_named(tmp_path):
    assert (
        "line 3: not a job" in simulate(tmp_path, swf([(0, 1, 1, 1)]) + "1,2,3\n", status=1).stderr
    )
    assert "holds no job" in simulate(tmp_path, "; only a header\n", status=1).stderr
    assert "--cores" in simulate(tmp_path, swf([(0, 1, 64, 1)]), status=1).stderr
    assert (
        "did you mean 'dirac'"
        in simulate(tmp_path, swf([(0, 1, 1, 1)]), "--policy", "DIRAC", status=1).stderr
    )
