"""Our books and metrics, held against Slurm's record and Prometheus's own tool."""

import json
import re
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from support import until
from support.lab import check, site

RULES = Path(__file__).parents[2] / "deploy/alerts.yml"


def test_the_classes_sum_to_slurms_own_record(lab, cluster, keys_for):
    slurm = site(**keys_for("slurm"), cores=8, max_cores=24, linger="20 s")
    lab.up(slurm, check("disk", "test $GLIDEPOOL_NODE != n1 || { sleep 5; false; }"))
    lab.pool.wait(
        lab.submit("sleep 30; test $1 != 0", 8, "request_cpus = 2\n+GlidepoolRerun = false"),
        timeout=200,
    )
    until(lambda: len(lab.rows(state="ended")) == len(lab.rows()), 120)
    tags = {row["tag"] for row in lab.rows() if row["started"]}
    records = until(
        lambda: (
            len(found := [job for job in cluster.completed() if job["Name"] in tags]) == len(tags)
            and found
        )
    )
    lives = [
        (datetime.fromisoformat(job["EndTime"]) - datetime.fromisoformat(job["StartTime"]), job)
        for job in records
    ]
    total = {name: hours * 3600 for name, hours in lab.json("report")["total"].items()}
    theirs = sum(life.total_seconds() * int(job["ProcCnt"]) for life, job in lives)
    print(total, theirs)
    assert total.pop("allocated") == pytest.approx(sum(total.values()), abs=0.1)
    assert sum(total.values()) == pytest.approx(theirs, rel=0.05)
    assert (
        total["useful"] >= 7 * 60,
        total["failed"] >= 60,
        total["checks"] >= 40,
        total["lost"],
    ) == (True, True, True, 0)


def test_the_rules_fire_for_a_vo_that_starves_and_for_pilots_that_turn_over(tmp_path):
    series = {
        'glidepool_vo_starved_seconds{vo="small"}': "700+60x30",
        'glidepool_site_fruitless_pilots{site="s"}': "0+1x30",
    }
    firing = 'count(ALERTS{alertstate="firing", alertname=~"GlidepoolVOStarved|GlidepoolPilotsTurnOver"}) or vector(0)'
    moments = [
        {"expr": firing, "eval_time": at, "exp_samples": [{"value": n}]}
        for at, n in (("4m", 0), ("20m", 2))
    ]
    case = {"input_series": [{"series": name, "values": values} for name, values in series.items()]}
    (tmp_path / "t.json").write_text(
        json.dumps(
            {
                "rule_files": [str(RULES)],
                "tests": [case | {"interval": "1m", "promql_expr_test": moments}],
            }
        )
    )
    subprocess.run(["promtool", "test", "rules", tmp_path / "t.json"], check=True)


def test_promtool_accepts_the_metrics_and_the_rules(lab, keys_for):
    lab.up(site(), site("ce", **keys_for("arc with token"), max_cores=0))
    lab.run()
    metrics = lab.pool.metrics()
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    assert set(re.findall(r"glidepool_\w+", RULES.read_text())) <= set(
        re.findall(r"# TYPE (\w+)", metrics)
    )
    assert re.search(
        r'glidepool_credential_expiry_timestamp_seconds\{site="ce",vo="everybody"\} \d', metrics
    )
